"""The transformer operations of `ptile.kernels`, and decoding distilgpt2, beside NumPy, torch and transformers.

    python benchmarks/transformer.py [WORD ...]     # only the rows that have one of the words

A ratio is the peer's time over ptile's, so above 1 is faster. It needs the `test` extra, and downloads the model.
"""

import os
import runpy
import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch.nn import functional

import ptile as pt
from ptile import kernels
from ptile.demos.workloads import best_times, random

TOKENS = 32

# Each workload returns ptile's job, which takes `threads`; each peer's job with the ratio to reach, if there is one;
# and the result to expect from ptile's job, with a tolerance that is relative to its largest value.


def tensor(array):
    return torch.from_numpy(array.astype(np.float32)).to(getattr(torch, array.dtype.name))


def softmax():
    x = random((4096, 1024))
    out, same = np.empty_like(x), tensor(x)

    def numpy():
        np.exp(np.subtract(x, x.max(1, keepdims=True), out=out), out=out)
        np.divide(out, out.sum(1, keepdims=True), out=out)

    peers = {"NumPy": (numpy, 3), "torch": (partial(torch.softmax, same, 1, out=torch.empty_like(same)), 1)}
    return partial(kernels.softmax, x, out=out), peers, same.softmax(1), 1e-5


def norm(name):
    x, weight = random((4096, 4096), pt.bf16), random((4096,), pt.bf16, 1)
    out, peer = np.empty_like(x), partial(getattr(functional, name), tensor(x), (4096,), tensor(weight), eps=1e-6)
    copy = partial(torch.empty(x.shape, dtype=torch.bfloat16).copy_, tensor(x))  # torch's, as it uses every thread
    peers = {"a copy": (copy, 0.4 if name == "rms_norm" else None), "torch": (peer, None)}
    return partial(getattr(kernels, name), x, weight, eps=1e-6, out=out), peers, peer(), 2**-7


def activation(name, **options):
    x = random((4096, 1024))
    peer = partial(getattr(functional, name), tensor(x), **options)
    return partial(getattr(kernels, name), x, out=np.empty_like(x), **options), {"torch": (peer, None)}, peer(), 1e-6


def topk():
    x = random((64, 50257))
    peer = partial(torch.topk, tensor(x), 40)
    return lambda threads: kernels.topk(x, 40, threads=threads)[0], {"torch": (peer, None)}, peer().values, 0


def gemm(size, dtype):
    a, b = ((random((size, size), seed=seed) * 20).clip(-127, 127).astype(dtype) for seed in (0, 1))
    out = np.empty(a.shape, np.int32 if dtype == pt.i8 else np.float32)
    peer = partial(np.matmul, a.astype(np.float32), b.astype(np.float32), out=np.empty(a.shape, np.float32))
    peers = {"f32 OpenBLAS": (peer, 0.95 if dtype in (pt.f16, pt.bf16) else None)}
    return partial(kernels.matmul, a, b, out=out), peers, peer(), 1e-5


def attention():
    q, k, v = random((3, 1, 8, 2048, 64))
    peer = partial(functional.scaled_dot_product_attention, *map(tensor, (q, k, v)), is_causal=True)
    job = partial(kernels.attention, q, k, v, causal=True, out=np.empty_like(q))
    return job, {"torch": (peer, 0.8)}, peer(), 1e-5


def decode():
    """Both sides start from one token, so every step is a step of decoding."""
    from transformers import AutoModelForCausalLM

    example = runpy.run_path(str(Path(__file__).parent.parent / "examples" / "generate.py"))
    model, prompt = example["GPT2"](dtype=np.float16), [464]
    theirs = AutoModelForCausalLM.from_pretrained(example["DEFAULT_MODEL"], dtype=torch.float32)

    def job(threads):
        model.options["threads"] = threads
        return list(model.generate(prompt, TOKENS))

    @torch.inference_mode()
    def peer():
        given = torch.tensor([prompt])
        return theirs.generate(given, attention_mask=given >= 0, max_new_tokens=TOKENS, pad_token_id=0)[0, 1:]

    return job, {"transformers f32": (peer, 1.2)}, peer(), 0


WORKLOADS = {
    "softmax 4096x1024 f32": softmax,
    "RMS norm 4096x4096 bf16": partial(norm, "rms_norm"),
    "layer norm 4096x4096 bf16": partial(norm, "layer_norm"),
    "GELU 4096x1024 f32": partial(activation, "gelu"),
    "GELU (tanh) 4096x1024 f32": partial(activation, "gelu", approximate="tanh"),
    "SiLU 4096x1024 f32": partial(activation, "silu"),
    "top-40 of 64x50257 f32": topk,
    **{f"GEMM {n}^3 {t}": partial(gemm, n, getattr(pt, t)) for n in (1024, 2048) for t in ("f16", "bf16")},
    **{f"GEMM 1024^3 {t}": partial(gemm, 1024, getattr(pt, t)) for t in ("f32", "i8")},
    "causal attention 8x2048x64 f32": attention,
    f"decode {TOKENS} tokens, distilgpt2 f16": decode,
}


def agrees(got, want, tolerance):
    got, want = np.asarray(got).astype(np.float64), torch.as_tensor(want).double().numpy()
    return got.shape == want.shape and np.abs(got - want).max() <= tolerance * np.abs(want).max()


def main(words):
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    print(f"{'work':35}{'threads':>8}{'ptile ms':>10}  {'peer':17}{'peer ms':>8}{'ratio':>7}{'target':>8}")
    for name, workload in WORKLOADS.items():
        if words and not any(word.lower() in name.lower() for word in words):
            continue
        job, peers, expected, tolerance = workload()
        if not agrees(job(threads=None), expected, tolerance):
            sys.exit(f"{name}: ptile's result differs from its peer's")
        for threads in sorted({1, cores}):
            torch.set_num_threads(threads)
            with threadpool_limits(threads):
                # A library's threads spin for a while after its work, so each job has a run of turns to itself.
                jobs = [partial(job, threads=threads), *(peer for peer, _ in peers.values())]
                rounds = [
                    [best_times(one, repeats=2 if workload is decode else 6)[0] for one in jobs] for _ in range(2)
                ]
            ours, *theirs = np.min(rounds, axis=0)
            for (peer, (_, target)), time in zip(peers.items(), theirs):
                goal = "" if target is None else f"{target:8}" + "  MISSED" * bool(time / ours < target)
                print(f"{name:35}{threads:8}{ours * 1e3:10.1f}  {peer:17}{time * 1e3:8.1f}{time / ours:7.2f}{goal}")


if __name__ == "__main__":
    main(sys.argv[1:])
