"""ptile beside NumPy, OpenBLAS, torch and transformers, on one thread and on all.

    python benchmarks/peers.py                       # every row
    python benchmarks/peers.py --headline            # the rows that have a ratio to reach
    python benchmarks/peers.py --threads 1 gelu sin  # the rows that have one of these words

A ratio is the peer's time over ptile's, so above 1 is faster. It needs the `test` extra, and downloads distilgpt2.
"""

import argparse
import runpy
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch.nn import functional

import ptile as pt
from ptile import kernels, tileop
from ptile.demos import workloads
from ptile.demos.workloads import random
from ptile.native.cpu import host
from ptile.native.pool import cores
from ptile.runtime.processor import model_name

BLOCKS, TOKENS = 64, 32
SETTLING = 0.15  # seconds for which a library's threads may spin after its work, and take a core from the next job


class Race(NamedTuple):
    """ptile's job, which takes `threads`; the peers' jobs; and a test of ptile's result, once all of them have run."""

    job: Callable
    peers: dict[str, Callable]
    is_right: Callable[[], bool]


def tensor(array):
    """The same memory."""
    if array.dtype == pt.bf16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def close(got, want, tolerance):
    """The tolerance is relative to the largest value."""
    got, want = np.asarray(got).astype(np.float64), torch.as_tensor(want).double().numpy()
    return got.shape == want.shape and np.abs(got - want).max() <= tolerance * np.abs(want).max()


def against_torch(job, peer, tolerance):
    return Race(job, {"torch": peer}, lambda: close(job(), peer(), tolerance))


# The kernels of examples/, as they are written


def example(work, **peers):
    job = partial(work.run, blocks=BLOCKS, target="a5")  # A2A3 has no bf16 arithmetic
    return Race(job, {"NumPy": work.peer, **peers}, work.agrees)


def example_add(dtype):
    work = workloads.add_scalar_workload(dtype=dtype)
    x = work.run.args[1]
    return example(work, torch=partial(torch.add, tensor(x), 1.5, out=tensor(np.empty_like(x))))


def example_softmax():
    work = workloads.softmax_workload()
    x = work.run.args[1]
    return example(work, torch=partial(torch.softmax, tensor(x), 1, out=tensor(np.empty_like(x))))


def f32_products(a, b):
    """Both peers are given f32 copies, made beforehand."""
    a, b, out = a.astype(np.float32), b.astype(np.float32), np.empty(a.shape, np.float32)
    return {
        "OpenBLAS": partial(np.matmul, a, b, out=out),
        "torch": partial(torch.mm, tensor(a), tensor(b), out=tensor(out)),
    }


def example_gemm(size):
    work = workloads.gemm_workload(size)
    job, peers = partial(work.run, blocks=BLOCKS), f32_products(*work.peer.args)
    return Race(job, peers, lambda: close(work.result, peers["OpenBLAS"](), work.tolerance))


# The transformer operations of `ptile.kernels`


def matmul(size, dtype):
    a, b = ((random((size, size), seed=seed) * 20).clip(-127, 127).astype(dtype) for seed in (0, 1))
    out, peers = np.empty(a.shape, np.int32 if dtype == pt.i8 else np.float32), f32_products(a, b)
    return Race(partial(kernels.matmul, a, b, out=out), peers, lambda: close(out, peers["OpenBLAS"](), 1e-5))


def softmax():
    x = random((4096, 1024))
    peer = partial(torch.softmax, tensor(x), 1, out=tensor(np.empty_like(x)))
    return against_torch(partial(kernels.softmax, x, out=np.empty_like(x)), peer, 1e-5)


def norm(name):
    """The copy is torch's, as that uses every thread."""
    x, weight = random((4096, 4096), pt.bf16), random((4096,), pt.bf16, 1)
    job = partial(getattr(kernels, name), x, weight, eps=1e-6, out=np.empty_like(x))
    race = against_torch(job, partial(getattr(functional, name), tensor(x), (4096,), tensor(weight), eps=1e-6), 2**-7)
    return race._replace(peers={"a copy": partial(tensor(np.empty_like(x)).copy_, tensor(x)), **race.peers})


def activation(name, **options):
    x = random((4096, 1024))
    peer = partial(getattr(torch.ops.aten, name).out, tensor(x), out=tensor(np.empty_like(x)), **options)
    return against_torch(partial(getattr(kernels, name), x, out=np.empty_like(x), **options), peer, 1e-6)


def topk():
    x = random((64, 50257))
    return against_torch(lambda **options: kernels.topk(x, 40, **options)[0], lambda: torch.topk(tensor(x), 40)[0], 0)


def attention():
    q, k, v = random((3, 1, 8, 2048, 64))
    peer = partial(functional.scaled_dot_product_attention, *map(tensor, (q, k, v)), is_causal=True)
    return against_torch(partial(kernels.attention, q, k, v, causal=True, out=np.empty_like(q)), peer, 1e-5)


def decode():
    """Both sides start from one token, so every step is a step of decoding."""
    from transformers import AutoModelForCausalLM

    script = runpy.run_path(str(Path(__file__).parent.parent / "examples" / "generate.py"))
    model, prompt = script["GPT2"](dtype=np.float16), [464]
    theirs = AutoModelForCausalLM.from_pretrained(script["DEFAULT_MODEL"], dtype=torch.float32)
    tokens = {}

    def job(threads):
        model.options["threads"] = threads
        tokens["ours"] = list(model.generate(prompt, TOKENS))

    @torch.inference_mode()
    def peer():
        given = torch.tensor([prompt])
        text = theirs.generate(given, attention_mask=given >= 0, max_new_tokens=TOKENS, pad_token_id=0)
        tokens["theirs"] = text[0, 1:].tolist()

    return Race(job, {"transformers": peer}, lambda: tokens["ours"] == tokens["theirs"])


# TileOps


@pt.kernel(sync="auto")
def apply(out, x, operation: pt.Const):
    part = pt.TileTensor(x.dtype, (16, 256))
    for band in range(pt.block_idx() * 256, x.shape[0], pt.block_num() * 256):
        for row in range(band, band + 256, 16):
            tileop.load(part, x, (row, 0))
            operation(part, part)
            tileop.store(out, part, (row, 0))


def function(name, dtype, spread=10):
    x = random((4096, 256), dtype) * spread
    out, other, exact = np.zeros_like(x), np.zeros_like(x), getattr(np, name)(x.astype(float))
    peers = {
        "NumPy": partial(getattr(np, name), x, out=other),
        "torch": partial(getattr(torch, name), tensor(x), out=tensor(other)),
    }
    job = partial(apply.run, out, x, getattr(tileop, name), blocks=16)
    return Race(job, peers, lambda: np.allclose(out, exact, rtol=4 * np.finfo(dtype).eps, atol=1e-7))


def cache_update():
    cache, values = np.zeros((2048, 128, 8, 128), pt.bf16), random((4096, 8, 128), pt.bf16)
    index, slots = np.random.default_rng(0).permutation(2048 * 128)[:4096], cache.reshape(-1, 8, 128)
    job = partial(kernels.update_kv_cache, cache, values, index)
    job()
    is_right = np.array_equal(slots[index], values) and np.count_nonzero(cache) == np.count_nonzero(values)
    in_torch = partial(tensor(slots).index_copy_, 0, tensor(index), tensor(values))
    return Race(job, {"NumPy": partial(slots.__setitem__, index, values), "torch": in_torch}, lambda: is_right)


def permute(shape, axes, dtype):
    x = random(shape, dtype)
    out, other = (np.zeros(x.transpose(axes).shape, dtype) for _ in range(2))
    in_torch = partial(tensor(other).copy_, tensor(x).permute(axes))
    peers = {"NumPy": partial(np.copyto, other, x.transpose(axes)), "torch": in_torch}
    return Race(partial(kernels.permute, x, axes, out=out), peers, lambda: np.array_equal(out, x.transpose(axes)))


def division(operation, name, scalar, size):
    x = np.random.default_rng(0).integers(-(2**31), 2**31, size, np.int32)
    out, other = np.zeros_like(x), np.zeros_like(x)
    in_torch = partial(getattr(torch, name), tensor(x), torch.tensor(scalar, dtype=torch.int32), out=tensor(other))
    peers = {"NumPy": partial(getattr(np, name), x, scalar, out=other), "torch": in_torch}
    return Race(partial(operation, x, scalar, out=out), peers, lambda: np.array_equal(out, peers["NumPy"]()))


class Row(NamedTuple):
    """A line of the table. `goals` are the ratios to reach, on one thread and on more, over the faster of `rivals`."""

    name: str
    make: Callable[[], Race]
    rivals: tuple[str, ...] = ()
    goals: tuple[float, ...] = ()


TORCH, BLAS, COPY = ("torch",), ("OpenBLAS", "torch"), ("a copy",)
ROWS = [
    Row("example add-scalar 4096x4096 f32", partial(example_add, pt.f32), TORCH, (1.1,)),
    *(Row(f"example add-scalar 4096x4096 {t}", partial(example_add, getattr(pt, t))) for t in ("f16", "bf16")),
    Row("example softmax 4096x1024 f32", example_softmax, TORCH, (1.6,)),
    *(Row(f"example GEMM {n}^3 f16", partial(example_gemm, n)) for n in (1024, 2048)),
    Row("example 5-D strided store", lambda: example(workloads.strided_store_workload())),
    Row("example mask scatter", lambda: example(workloads.mask_scatter_workload())),
    *(
        Row(f"matmul {n}^3 {t}", partial(matmul, n, getattr(pt, t)), BLAS, (1.0, 0.95))
        for n in (1024, 2048)
        for t in ("f16", "bf16", "f32")
    ),
    Row("matmul 1024^3 i8", partial(matmul, 1024, pt.i8)),
    Row("softmax 4096x1024 f32", softmax, TORCH, (1.6,)),
    Row("RMS norm 4096x4096 bf16", partial(norm, "rms_norm"), COPY, (0.85,)),
    Row("layer norm 4096x4096 bf16", partial(norm, "layer_norm"), COPY, (0.75,)),
    Row("GELU 4096x1024 f32", partial(activation, "gelu"), TORCH, (1.0,)),
    Row("GELU, GPT-2's form, 4096x1024 f32", partial(activation, "gelu", approximate="tanh")),
    Row("SiLU 4096x1024 f32", partial(activation, "silu")),
    Row("top-40 of 64x50257 f32", topk),
    Row("causal attention 8x2048x64 f32", attention),
    Row(f"distilgpt2 f16, {TOKENS} tokens", decode, ("transformers",), (1.8, 1.8)),
    Row("tanh 4096x256 f32", partial(function, "tanh", np.float32), TORCH, (1.0,)),
    Row("sin 4096x256 f32", partial(function, "sin", np.float32), TORCH, (0.8,)),
    Row("sin 4096x256 f32, huge angles", partial(function, "sin", np.float32, 1e12)),
    *(Row(f"{name} 4096x256 f16", partial(function, name, np.float16)) for name in ("tanh", "sin")),
    Row("4,096 bf16 tokens into a KV cache", cache_update),
    Row("BSND to BNSD 8x2048x32x128 f16", partial(permute, (8, 2048, 32, 128), (0, 2, 1, 3), np.float16)),
    Row("transpose 4096x4096 f32", partial(permute, (4096, 4096), (1, 0), np.float32)),
    *(Row(f"16 Mi i32 // {s}", partial(division, kernels.floor_divs, "floor_divide", s, 16 << 20)) for s in (7, -1000)),
    *(Row(f"gcd of 1 Mi i32 and {s}", partial(division, kernels.gcds, "gcd", s, 1 << 20)) for s in (12, 2**31 - 1)),
]


def best_times(jobs, threads, seconds):
    """The shortest time of each job. They take three turns or more, of one run or more, so that all meet the same load.

    The turns are short unless threads must settle between them, as the load of a shared host changes within a second.
    """
    best, turn = [float("inf")] * len(jobs), seconds / (3 if threads > 1 else 12)
    finish, rounds = time.perf_counter() + seconds * len(jobs), 0
    while (rounds := rounds + 1) <= 3 or time.perf_counter() < finish:
        for position, job in enumerate(jobs):
            time.sleep(SETTLING * (threads > 1))
            end = time.perf_counter() + turn
            while (start := time.perf_counter()) < end:
                job()
                best[position] = min(best[position], time.perf_counter() - start)
    return best


def compare(row, counts, seconds, rivals_only):
    """Prints a line for each number of threads, and says whether ptile's result is right."""
    race = row.make()
    peers = {name: job for name, job in race.peers.items() if name in row.rivals or not rivals_only}
    for threads in counts:
        torch.set_num_threads(threads)
        with threadpool_limits(threads):
            ours, *theirs = best_times([partial(race.job, threads=threads), *peers.values()], threads, seconds)
        ratios = {name: their / ours for name, their in zip(peers, theirs)}
        line = ", ".join(f"{ratio:.2f}x {name}" for name, ratio in ratios.items())
        for goal in row.goals[threads > 1 :][:1]:
            line += f"  ({'reaches' if min(ratios[name] for name in row.rivals) >= goal else 'MISSES'} {goal})"
        print(f"{row.name:35}{threads:3} {'thread ' if threads == 1 else 'threads'}{ours * 1e3:9.2f} ms  {line}")
    if rivals_only:
        for name in race.peers.keys() - peers.keys():  # one of them may hold the expected result
            race.peers[name]()
    if not (is_right := race.is_right()):
        print(f"{row.name}: WRONG RESULT")
    return is_right


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--headline", action="store_true", help="only the rows and the peers that have a goal")
    parser.add_argument("--threads", type=int, help="by default, one and then all")
    parser.add_argument("--seconds", type=float, default=0.6, help="for which each job is repeated")
    options = parser.parse_args()
    rows = [row for row in ROWS if any(word.lower() in row.name.lower() for word in options.words or [""])]
    if not (rows := [row for row in rows if row.goals or not options.headline]):
        parser.error("no row matches; there are:\n  " + "\n  ".join(row.name for row in ROWS))
    print(f"{model_name()} ({host().name}): {cores()} cores, {host().vector_bytes * 8}-bit vectors, {host().caches}")
    print(f"NumPy {np.__version__}, torch {torch.__version__}")
    counts = [options.threads] if options.threads else sorted({1, cores()})
    results = [compare(row, counts, options.seconds, options.headline) for row in rows]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
