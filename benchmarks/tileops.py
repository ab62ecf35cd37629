"""The cache update, transposes, integer division and real functions on one thread, against NumPy and torch."""

import sys
from functools import partial

import numpy as np
import torch

import ptile as pt
from ptile import kernels, tileop
from ptile.demos.workloads import best_times, random

TARGET = 1.0


def cache_update():
    cache = torch.zeros(2048, 128, 8, 128, dtype=torch.bfloat16)
    values = torch.randn(4096, 8, 128).bfloat16()
    index = torch.from_numpy(np.random.default_rng(0).permutation(2048 * 128)[:4096])
    slots = cache.view(-1, 8, 128)
    np_slots, np_values = (x.view(torch.int16).numpy().view(pt.bf16) for x in (slots, values))
    ours = partial(kernels.update_kv_cache, cache, values, index, threads=1)
    ours()
    agrees = torch.equal(slots[index], values) and cache.count_nonzero() == values.count_nonzero()
    peers = partial(np_slots.__setitem__, index.numpy(), np_values), partial(slots.index_copy_, 0, index, values)
    return "KV cache: 4,096 bf16 tokens into 2048x128x8x128", ours, *peers, agrees


def permute(name, shape, axes, dtype):
    x = random(shape, dtype)
    want = np.ascontiguousarray(x.transpose(axes))
    out = np.zeros_like(want)
    ours = partial(kernels.permute, x, axes, out=out, threads=1)
    ours()
    in_torch = partial(torch.from_numpy(out).copy_, torch.from_numpy(x).permute(axes))
    return name, ours, partial(np.copyto, out, x.transpose(axes)), in_torch, np.array_equal(out, want)


def division(operation, in_numpy, in_torch, scalar, size):
    x = np.random.default_rng(0).integers(-(2**31), 2**31, size, np.int32)
    out = np.zeros_like(x)
    ours = partial(operation, x, scalar, out=out, threads=1)
    ours()
    agrees = np.array_equal(out, in_numpy(x, scalar))
    operands = torch.from_numpy(x), torch.tensor(scalar, dtype=torch.int32)
    peers = partial(in_numpy, x, scalar, out=out), partial(in_torch, *operands, out=torch.from_numpy(out))
    return f"{operation.__name__} of {size >> 20} Mi i32 by {scalar}", ours, *peers, agrees


@pt.kernel(sync="auto")
def apply(out, x, operation: pt.Const):
    part = pt.TileTensor(x.dtype, (16, 256))
    for row in range(0, x.shape[0], 16):
        tileop.load(part, x, (row, 0))
        operation(part, part)
        tileop.store(out, part, (row, 0))


def function(name, dtype):
    x = random((4096, 256), dtype) * 10
    out = np.zeros_like(x)
    ours = partial(apply.run, out, x, getattr(tileop, name), threads=1)
    ours()
    agrees = np.allclose(out, getattr(np, name)(x.astype(float)), rtol=4 * np.finfo(dtype).eps, atol=1e-7)
    in_torch = partial(getattr(torch, name), torch.from_numpy(x), out=torch.from_numpy(out))
    return f"{name} of 1 Mi {x.dtype}", ours, partial(getattr(np, name), x, out=out), in_torch, agrees


CASES = [
    cache_update,
    partial(permute, "BSND to BNSD 8x2048x32x128 f16", (8, 2048, 32, 128), (0, 2, 1, 3), np.float16),
    partial(permute, "transpose 4096x4096 f32", (4096, 4096), (1, 0), np.float32),
    *(partial(division, kernels.floor_divs, np.floor_divide, torch.floor_divide, s, 16 << 20) for s in (7, -1000)),
    *(partial(division, kernels.gcds, np.gcd, torch.gcd, s, 1 << 20) for s in (12, 360360, 2**31 - 1)),
    *(partial(function, name, dtype) for name in ("sin", "tanh") for dtype in (np.float32, np.float16)),
]


def main():
    torch.set_num_threads(1)
    print(f"{'':50}{'ptile':>10}{'NumPy':>10}{'torch':>10}{'ratio':>8}{'target':>8}")
    right = True
    for case in CASES:
        name, *jobs, agrees = case()
        ours, *peers = times = best_times(*jobs)
        figures = "".join(f"{time * 1e3:7.2f} ms" for time in times)
        target = "" if getattr(case, "func", None) is function else f"{TARGET:7.1f}x"
        print(f"{name:50}{figures}{min(peers) / ours:7.2f}x{target}{'' if agrees else '  WRONG RESULT'}")
        right &= bool(agrees)
    return 0 if right else 1


if __name__ == "__main__":
    sys.exit(main())
