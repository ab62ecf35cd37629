"""Each demo kernel with its input, and the same job in NumPy."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptile.demos.add_scalar import add_scalar
from ptile.demos.gemm import gemm
from ptile.demos.mask_scatter import mask_scatter
from ptile.demos.softmax import softmax
from ptile.demos.strided_store import strided_store


@dataclass(frozen=True)
class Workload:
    """A demo kernel with its arguments, and the same job in NumPy.

    `run` takes the options of `Kernel.run` and writes `result`; `peer` writes `expected`.

    `tolerance` is relative to the largest expected value.
    """

    name: str
    run: Callable[..., None]
    peer: Callable[[], object]
    result: NDArray[Any]
    expected: NDArray[Any]
    tolerance: float = 0

    def agrees(self) -> bool:
        """After both have run."""
        if not self.tolerance:
            return bool(np.array_equal(self.result, self.expected))
        return bool(np.abs(self.result - self.expected).max() <= self.tolerance * np.abs(self.expected).max())


def best_times(*jobs: Callable[[], object], repeats: int = 7) -> list[float]:
    """The shortest time of each job, in seconds. They take turns, so that a busy machine slows all alike."""
    best = [float("inf")] * len(jobs)
    for _ in range(repeats):
        for position, job in enumerate(jobs):
            start = time.perf_counter()
            job()
            best[position] = min(best[position], time.perf_counter() - start)
    return best


def random(shape: tuple[int, ...], dtype: Any = np.float32, seed: int = 0) -> NDArray[Any]:
    return np.random.default_rng(seed).standard_normal(shape, np.float32).astype(dtype, copy=False)


def gemm_workload(size: int = 1024, dtype: Any = np.float16) -> Workload:
    """NumPy is given f32 copies, made beforehand, so that its time is that of its BLAS alone."""
    a, b = random((size, size), dtype), random((size, size), dtype, seed=1)
    c, expected = np.zeros((2, size, size), np.float32)
    peer = partial(np.matmul, a.astype(np.float32), b.astype(np.float32), out=expected)
    return Workload(f"GEMM {size}^3 {a.dtype}", partial(gemm.run, c, a, b), peer, c, expected, 1e-5)


def softmax_workload(rows: int = 4096, cols: int = 1024) -> Workload:
    x = random((rows, cols))
    out, expected = np.zeros((2, rows, cols), np.float32)

    def peer() -> None:
        np.exp(np.subtract(x, x.max(1, keepdims=True), out=expected), out=expected)
        np.divide(expected, expected.sum(1, keepdims=True), out=expected)

    return Workload(f"softmax {rows}x{cols} float32", partial(softmax.run, out, x, cols), peer, out, expected, 1e-5)


def add_scalar_workload(size: int = 4096, dtype: Any = np.float16) -> Workload:
    x = random((size, size), dtype)
    out, expected = np.zeros_like(x), np.zeros_like(x)
    peer = partial(np.add, x, x.dtype.type(1.5), out=expected)
    return Workload(f"add-scalar {size}x{size} {x.dtype}", partial(add_scalar.run, out, x, 1.5), peer, out, expected)


def strided_store_workload(pieces: int = 512) -> Workload:
    shape = (2, 2, 4, 4, 64)
    x = random((pieces * 64, 64))
    whole = np.zeros((2, 2 * pieces, 3, 5, 6, 80), np.float32)
    out, expected = whole[:, :, :2, 1:, 1:5, 8:72]
    peer = partial(np.copyto, expected, x.reshape(expected.shape))
    return Workload("5-D strided store float32", partial(strided_store.run, out, x, shape), peer, *whole)


def mask_scatter_workload(count: int = 1024) -> Workload:
    x = random((count, 16, 64))
    out, expected = np.ones((2, count, 32, 128), np.float32)

    def peer() -> None:
        expected.fill(0)
        expected[:, 1::2, :64] = x

    run = partial(mask_scatter.run, out, x, "P1010", (16, 64), (32, 128))
    return Workload("mask scatter P1010 float32", run, peer, out, expected)


WORKLOADS = gemm_workload, softmax_workload, add_scalar_workload, strided_store_workload, mask_scatter_workload
