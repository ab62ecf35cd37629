"""Kernels in the shapes that people ship, each beside its peer on one thread. Name some rows to run only those."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import fold_kernels as folds
import numpy as np
import shape_kernels as kernels
import table_kernels as tables
from threadpoolctl import threadpool_limits

import ptile as pt
from ptile.demos.workloads import best_times, random

CPP = Path(__file__).with_suffix(".cpp")
ELEVEN = CPP.with_stem("eleven_widths")
TARGETS = {"C": None, "F": "generic"}  # a device loads no row-major tile from a column-major array


class Pair(NamedTuple):
    """A job and its peer. `agree` says, once both have run, whether they gave the same."""

    ours: Callable[[], object]
    peer: Callable[[], object]
    agree: Callable[[], Any]


def launch(kernel, *arguments, **options):
    return partial(kernel.run, *arguments, threads=1, **options)


@cache
def matrix(rows=4096, cols=4096, dtype=np.float32, seed=0):
    return random((rows, cols), dtype, seed)


def through_pto(kernel, arrays, *constants):
    """The kernel as it is read back from `.pto`, and the sizes and strides that it then takes."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.pto")
        path.write_text(kernel.emit("pto", *arrays, *constants))
        return pt.load(path), [n for array in arrays for n in (*array.shape, array.shape[1])]


def buffered(kernel, *constants, size=4096, source="py", in_place=False):
    """Both forms write the same array, so that neither has better memory."""
    x, out = matrix(size, size), np.zeros((size, size), np.float32)
    if source == "cpp":
        kernel, constants = pt.load(CPP, kernel), x.shape
    elif source == "pto":
        kernel, constants = through_pto(kernel, (out, x), *constants)
    arrays = out, out if in_place else x
    ours, peer = launch(kernel, *arrays, *constants), launch(kernels.plain, *arrays)

    def is_right(job):
        out[...] = x
        job()
        return np.array_equal(out, 2 * x + 1)

    return Pair(ours, peer, lambda: is_right(ours) and is_right(peer))


def buffered_product(ahead, source="py"):
    a, b, (c, want) = matrix(1024, 1024, np.float16), matrix(1024, 1024, np.float16, 1), np.zeros((2, 1024, 1024), "f")
    kernel, constants = kernels.product, ((128, 64, 128), ahead)
    if source == "cpp":
        kernel, constants = pt.load(CPP, "product"), (1024, 1024, 1024)
    elif source == "pto":
        kernel, constants = through_pto(kernel, (c, a, b), *constants)
    return Pair(launch(kernel, c, a, b, *constants), launch(kernels.product, want, a, b), lambda: (c == want).all())


def narrow(kernel, rows, cols, blocks, shape=(4096, 4096), dtype=np.float32, order="C"):
    """NumPy is given one pass, though the kernel does two operations. For f16 that is a pass over integers."""
    x = np.asarray(matrix(*shape, dtype), order=order)
    out, spare = np.zeros_like(x), np.zeros_like(x)
    ours = launch(kernel, out, x, rows, cols, blocks=blocks, target=TARGETS[order])
    kind = np.int16 if dtype is np.float16 else dtype
    return Pair(ours, partial(np.add, x.view(kind), 1, out=spare.view(kind)), lambda: np.array_equal(out, 2 * x + 1))


def two_outputs(rows, cols, order="C"):
    x, y = (np.asarray(matrix(seed=seed), order=order) for seed in (0, 1))
    *outs, sums, products = (np.zeros_like(x) for _ in range(4))
    ours = launch(kernels.two_outputs, *outs, x, y, rows, cols, blocks=8, target=TARGETS[order])
    return Pair(ours, lambda: np.multiply(np.add(x, y, sums), x, products), lambda: np.array_equal(outs[1], products))


def folded(axis, rows, cols, fold="sum", shape=(4096, 4096), dtype=np.float32, order="C"):
    x, kernel = np.asarray(matrix(*shape, dtype), order=order), kernels.along_rows if axis else kernels.down_columns
    peer = partial(getattr(np, fold), x, axis, keepdims=True)
    run = launch(kernel, out := np.zeros_like(peer()), x, rows, cols, fold, blocks=8, target=TARGETS[order])
    return Pair(run, peer, lambda: np.allclose(out, peer(), atol=0.01))


def atomic_sums(axis, rows, cols):
    x, kernel = matrix(), kernels.atomic_row_sums if axis else kernels.atomic_sums
    peer = partial(np.sum, x, axis, keepdims=True)
    run = launch(kernel, out := np.zeros_like(peer()), x, rows, cols, blocks=8)
    return Pair(lambda: (out.fill(0), run()), peer, lambda: np.allclose(out, peer(), atol=0.01))


def whole(fold, way, blocks=8, order="C"):
    """The sum or the maximum of a whole array, or with "dot" the sum of the products of two."""
    x, y, out = np.asarray(matrix(), order=order), matrix(seed=1), np.zeros((blocks, 1), np.float32)
    peer = partial(np.vdot, x, y) if fold == "dot" else getattr(x, fold)
    fold, multiplies = "max" if fold == "max" else "sum", fold == "dot"
    run = launch(folds.whole, out, x, y, fold, way, multiplies, blocks=blocks, target=TARGETS[order])
    return Pair(run, peer, lambda: np.isclose(getattr(out, fold)(), peer(), rtol=1e-4))


def of_tiles(x, fold):
    return fold(fold(x.reshape(64, 64, 4096), 1).reshape(64, 256, 16), 2)


def tile_sums(peer):
    run = launch(folds.tile_sums, out := np.zeros_like(peer(x := matrix())), x, blocks=8)
    return Pair(lambda: (out.fill(0), run()), partial(peer, x), lambda: np.allclose(out, peer(x), 1e-4, 0.01))


def both_sums(order):
    x, (out, want) = np.asarray(matrix(), order=order), np.zeros((2, 2, 4096), np.float32)
    run = launch(folds.both_sums, out[1, :, None], out[:1], x, blocks=8, target=TARGETS[order])

    def peer():
        return [x.sum(axis, out=want[axis]) for axis in (0, 1)]

    return Pair(lambda: (out.fill(0), run()), peer, lambda: np.allclose(out, want, atol=0.01))


def rewritten(kernel, peer):
    """For a kernel that gives an array like its argument."""
    x, (out, want) = matrix(), np.zeros((2, 4096, 4096), np.float32)
    return Pair(launch(kernel, out, x, blocks=8), partial(peer, want, x), lambda: np.allclose(out, want, atol=1e-4))


def scaled_tiles(out, x):
    np.divide(x.reshape(64, 64, 4096), of_tiles(x, np.max).repeat(16, 1)[:, None], out.reshape(64, 64, 4096))


def standardised(out, x):
    np.subtract(x, x.mean(1, keepdims=True), out)
    out /= np.sqrt(np.einsum("ij,ij->i", out, out) / x.shape[1])[:, None]


def with_table(run, peer, table, out, want, changes=True):
    """Two entries of the table change places before each of our launches, so that no plan serves twice."""
    rng = np.random.default_rng(0)

    def ours():
        if changes:
            i, j = rng.integers(table.size, size=2)
            table.flat[i], table.flat[j] = table.flat[j], table.flat[i]
        run()

    def agree():
        out[...] = want[...] = 0
        run(), peer()
        return np.allclose(out, want, atol=1e-3)

    return Pair(ours, peer, agree)


def by_bands(kernel, rows, cols, width, blocks=8, changes=True):
    """For a table with an entry for each band of a matrix of that width. With no kernel, the gather in C++."""
    x = matrix().reshape(-1, width)
    out, want, count, constants = np.zeros_like(x), np.zeros_like(x), len(x) // rows, (rows, cols)
    table, bands = np.random.default_rng(0).permutation(count).astype(np.int32), x.reshape(count, -1)
    peer = partial(np.take, bands, table, 0, results := want.reshape(count, -1), "clip")
    if kernel is tables.scatter:
        peer = partial(results.__setitem__, table, bands)
    elif kernel is tables.scale:
        peer = partial(np.multiply, bands, (table := random((count,)))[:, None], results)
    elif kernel is None:
        kernel, constants = pt.load(CPP, f"gather_{rows}x{cols}"), x.shape
    return with_table(launch(kernel, out, x, table, *constants, blocks=blocks), peer, table, out, want, changes)


def paged(rows, cols):
    """Each sum takes sixteen pages of 128 columns."""
    x = matrix().reshape(-1, rows, 128)
    pages, taken = np.random.default_rng(0).permutation(len(x)).astype(np.int32).reshape(-1, 16), np.empty_like(x)
    out, want = np.zeros((2, len(pages), 128), np.float32)

    def peer():
        np.take(x, pages.ravel(), 0, taken, "clip").reshape(len(pages), -1, 128).sum(1, out=want)

    run = launch(tables.paged_sums, out, x.reshape(-1, 128), pages, rows, cols, blocks=8)
    return with_table(run, peer, pages, out, want)


def with_lengths(rows, cols, blocks):
    x = matrix().reshape(-1, 512, 128)
    out, want, lengths = np.zeros_like(x), np.zeros_like(x), np.random.default_rng(0).integers(300, 513, len(x), "i4")

    def peer():
        for i, length in enumerate(lengths):
            np.add(x[i, :length], 1, want[i, :length])

    return with_table(
        launch(tables.up_to_lengths, out, x, lengths, rows, cols, blocks=blocks), peer, lengths, out, want
    )


def beside_matmul(make, a, b):
    """`make` is given the output, and gives the job. NumPy has f32 copies of the operands."""
    c, want = np.zeros((2, *a.shape[:-1], b.shape[-1]), np.float32)
    peer = partial(np.matmul, a.astype(np.float32), b.astype(np.float32), out=want)
    return Pair(make(c), peer, lambda: np.allclose(c, want, atol=0.01))


def small_products(tile, ahead=0, blocks=1, dtype=np.float16, depth=1024, source="py"):
    a, b = matrix(1024, depth, dtype), matrix(depth, 1024, dtype, 1)

    def make(c):
        kernel, constants = kernels.product, (tuple(np.broadcast_to(tile, 3).tolist()), ahead)
        if source == "pto":
            kernel, constants = through_pto(kernel, (c, a, b), *constants)
        return launch(kernel, c, a, b, *constants, blocks=blocks)

    return beside_matmul(make, a, b)


def ragged_products(ahead=0, flipped=False):
    a, b = matrix(1000, 1000, np.float16), matrix(1000, 1000, np.float16, 1)
    return beside_matmul(lambda c: launch(kernels.ragged_product, c, a, b, ahead, flipped), a, b.T if flipped else b)


def batch(side, dtype=np.float16):
    a, b = (matrix(2048, 2048, dtype, seed).reshape(-1, side, side) for seed in (0, 1))
    return beside_matmul(lambda c: launch(kernels.batched, c, a, b, side, blocks=8), a, b)


def top(rows, cols, k):
    import torch

    torch.set_num_threads(1)
    x = matrix(rows, cols)
    ours, peer = partial(pt.kernels.topk, x, k, threads=1), partial(torch.topk, torch.from_numpy(x), k)
    return Pair(ours, peer, lambda: np.array_equal(ours()[0], peer()[0].numpy()))


def unrolled(kernel, shape, *constants):
    x, (out, want) = matrix(*shape), np.zeros((2, *shape), np.float32)
    ours, peer = launch(kernel, out, x, *constants, True), launch(kernel, want, x, *constants, False)
    return Pair(ours, peer, lambda: np.array_equal(out, want))


PLAIN, NUMPY, TORCH, ROLLED = ("the plain form", 0.95), ("NumPy", 0.8), ("torch", 0.7), ("the rolled form", 0.9)
ROWS = {
    "buffered-two": (partial(buffered, kernels.ring, 2), PLAIN),
    "buffered-three": (partial(buffered, kernels.ring, 3), PLAIN),
    "buffered-addresses": (partial(buffered, kernels.ping_pong), PLAIN),
    "buffered-stages": (partial(buffered, kernels.three_stages), PLAIN),
    "buffered-in-place": (partial(buffered, kernels.ring, 2, in_place=True), PLAIN),
    "buffered-cached": (partial(buffered, kernels.ring, 2, size=1024), PLAIN),
    "buffered-cpp": (partial(buffered, "ping_pong", source="cpp"), PLAIN),
    "buffered-pto": (partial(buffered, kernels.ring, 2, source="pto"), PLAIN),
    "buffered-cpp-in-place": (partial(buffered, "ping_pong", source="cpp", in_place=True), PLAIN),
    "buffered-pto-in-place": (partial(buffered, kernels.ring, 2, source="pto", in_place=True), PLAIN),
    "plain-pto-in-place": (partial(buffered, kernels.plain, source="pto", in_place=True), PLAIN),
    "gemm-two": (partial(buffered_product, 1), PLAIN),
    "gemm-three": (partial(buffered_product, 2), PLAIN),
    "gemm-cpp": (partial(buffered_product, 1, "cpp"), PLAIN),
    "gemm-pto": (partial(buffered_product, 1, "pto"), PLAIN),
    "narrow-64x16": (partial(narrow, kernels.plain, 64, 16, 1), NUMPY),
    "narrow-64x16-in-turn": (partial(narrow, kernels.plain, 64, 16, 8), NUMPY),
    "narrow-64x128-in-turn": (partial(narrow, kernels.plain, 64, 128, 8), NUMPY),
    "narrow-16x16-in-turn": (partial(narrow, kernels.plain, 16, 16, 8), NUMPY),
    "narrow-1x256-in-turn": (partial(narrow, kernels.plain, 1, 256, 8), NUMPY),
    "narrow-strips": (partial(narrow, kernels.strips, 64, 16, 8), NUMPY),
    "narrow-cached": (partial(narrow, kernels.plain, 64, 16, 8, (1024, 1024)), NUMPY),
    "narrow-stacked": (partial(narrow, kernels.plain, 16, 16, 8, (1 << 20, 16)), NUMPY),
    "narrow-ragged": (partial(narrow, kernels.ragged, 64, 16, 8, (4001, 4099)), NUMPY),
    "narrow-f16": (partial(narrow, kernels.plain, 64, 16, 8, dtype=np.float16), NUMPY),
    "narrow-column-major": (partial(narrow, kernels.plain, 64, 16, 8, order="F"), NUMPY),
    "narrow-two-outputs": (partial(two_outputs, 64, 16), NUMPY),
    "tiny-1x16": (partial(narrow, kernels.plain, 1, 16, 1), NUMPY),
    "tiny-1x16-in-turn": (partial(narrow, kernels.plain, 1, 16, 8), NUMPY),
    "tiny-2x8-in-turn": (partial(narrow, kernels.plain, 2, 8, 8), NUMPY),
    "tiny-two-outputs": (partial(two_outputs, 1, 16), NUMPY),
    "table-rows-128": (partial(by_bands, tables.gather, 1, 128, 128), NUMPY),
    "table-rows-64": (partial(by_bands, tables.gather, 1, 64, 64), NUMPY),
    "table-rows-16": (partial(by_bands, tables.gather, 1, 16, 16), NUMPY),
    "table-rows-one-block": (partial(by_bands, tables.gather, 1, 128, 128, 1), NUMPY),
    "table-rows-staged": (partial(by_bands, tables.gather_staged, 1, 128, 128), NUMPY),
    "table-rows-buffered": (partial(by_bands, tables.gather_ahead, 1, 128, 128), NUMPY),
    "table-rows-cpp": (partial(by_bands, None, 1, 128, 128), NUMPY),
    "table-64x16": (partial(by_bands, tables.gather, 64, 16, 4096), NUMPY),
    "table-16x16": (partial(by_bands, tables.gather, 16, 16, 128), NUMPY),
    "table-16x16-one-block": (partial(by_bands, tables.gather, 16, 16, 128, 1), NUMPY),
    "table-16x16-buffered": (partial(by_bands, tables.gather_ahead, 16, 16, 128), NUMPY),
    "table-16x16-cpp": (partial(by_bands, None, 16, 16, 128), NUMPY),
    "table-1x64": (partial(by_bands, tables.gather, 1, 64, 4096), NUMPY),
    "table-1x64-unchanged": (partial(by_bands, tables.gather, 1, 64, 4096, changes=False), NUMPY),
    "table-1x16-unchanged": (partial(by_bands, tables.gather, 1, 16, 128, changes=False), NUMPY),
    "table-scatter-rows": (partial(by_bands, tables.scatter, 1, 128, 128), NUMPY),
    "table-scatter-16x16": (partial(by_bands, tables.scatter, 16, 16, 128), NUMPY),
    "table-scale-rows": (partial(by_bands, tables.scale, 1, 128, 128), NUMPY),
    "table-scale-16x16": (partial(by_bands, tables.scale, 16, 16, 128), NUMPY),
    "table-sums-rows": (partial(paged, 1, 128), NUMPY),
    "table-sums-pages": (partial(paged, 16, 128), NUMPY),
    "table-sums-16x16": (partial(paged, 16, 16), NUMPY),
    "table-lengths-rows": (partial(with_lengths, 1, 128, 8), NUMPY),
    "table-lengths-16x16": (partial(with_lengths, 16, 16, 8), NUMPY),
    "table-lengths-one-block": (partial(with_lengths, 16, 16, 1), NUMPY),
    "sums-64x128": (partial(folded, 0, 64, 128), NUMPY),
    "sums-64x64": (partial(folded, 0, 64, 64), NUMPY),
    "sums-64x16": (partial(folded, 0, 64, 16), NUMPY),
    "sums-16x16": (partial(folded, 0, 16, 16), NUMPY),
    "sums-1x64": (partial(folded, 0, 1, 64), NUMPY),
    "sums-cached": (partial(folded, 0, 64, 64, shape=(1024, 1024)), NUMPY),
    "sums-ragged": (partial(folded, 0, 64, 16, shape=(4001, 4099)), NUMPY),
    "sums-atomic": (partial(atomic_sums, 0, 64, 16), NUMPY),
    "maxima-64x16": (partial(folded, 0, 64, 16, "max"), NUMPY),
    "maxima-f16": (partial(folded, 0, 64, 16, "max", dtype=np.float16), NUMPY),
    "row-sums-64x16": (partial(folded, 1, 64, 16), NUMPY),
    "row-sums-64x64": (partial(folded, 1, 64, 64), NUMPY),
    "row-sums-64x128": (partial(folded, 1, 64, 128), NUMPY),
    "row-sums-atomic": (partial(atomic_sums, 1, 64, 16), NUMPY),
    "row-sums-short": (partial(folded, 1, 64, 16, shape=(65536, 256)), NUMPY),
    "row-maxima-64x16": (partial(folded, 1, 64, 16, "max"), NUMPY),
    "row-maxima-64x64": (partial(folded, 1, 64, 64, "max"), NUMPY),
    **{
        f"whole-{fold}-{way}": (partial(whole, fold, way), NUMPY)
        for fold in ("sum", "max", "dot")
        for way in ("columns", "rows", "tile")
    },
    "whole-max-tile-alone": (partial(whole, "max", "tile", 1), NUMPY),
    "whole-max-tile-48": (partial(whole, "max", "tile", 48), NUMPY),
    "whole-sum-atomic": (partial(tile_sums, partial(np.sum, keepdims=True)), NUMPY),
    "tile-sums": (partial(tile_sums, partial(of_tiles, fold=np.sum)), NUMPY),
    "tile-scales": (partial(rewritten, folds.scaled_tiles, scaled_tiles), NUMPY),
    "both-sums": (partial(both_sums, "C"), NUMPY),
    "three-passes": (partial(rewritten, folds.standardised, standardised), NUMPY),
    "fortran-sums": (partial(folded, 0, 64, 16, order="F"), NUMPY),
    "fortran-row-sums": (partial(folded, 1, 64, 16, order="F"), NUMPY),
    "fortran-row-sums-64x64": (partial(folded, 1, 64, 64, order="F"), NUMPY),
    "fortran-both-sums": (partial(both_sums, "F"), NUMPY),
    "fortran-whole-sum": (partial(whole, "sum", "columns", order="F"), NUMPY),
    "fortran-two-outputs": (partial(two_outputs, 64, 16, "F"), NUMPY),
    "cubes-16": (partial(small_products, 16), NUMPY),
    "cubes-16-f32": (partial(small_products, 16, dtype=np.float32), NUMPY),
    "cubes-16-in-turn": (partial(small_products, 16, blocks=8), NUMPY),
    "cubes-16-ahead": (partial(small_products, 16, 1), NUMPY),
    "cubes-16-ahead-pto": (partial(small_products, 16, 1, source="pto"), NUMPY),
    "cubes-16-ragged": (ragged_products, NUMPY),
    "cubes-16-ragged-ahead": (partial(ragged_products, 1), NUMPY),
    "cubes-16-transposed": (partial(ragged_products, flipped=True), NUMPY),
    "cubes-16-shallow": (partial(small_products, 16, depth=128), NUMPY),
    "cubes-32": (partial(small_products, 32), NUMPY),
    "cubes-64": (partial(small_products, 64), NUMPY),
    "slabs-16x64x16": (partial(small_products, (16, 64, 16)), NUMPY),
    "slabs-32x16x32": (partial(small_products, (32, 16, 32)), NUMPY),
    "slabs-128x16x16": (partial(small_products, (128, 16, 16)), NUMPY),
    "batch-16": (partial(batch, 16), NUMPY),
    "batch-16-f32": (partial(batch, 16, np.float32), NUMPY),
    "batch-32-f32": (partial(batch, 32, np.float32), NUMPY),
    "batch-64-f32": (partial(batch, 64, np.float32), NUMPY),
    "top-1000-of-50257": (partial(top, 16, 50257, 1000), TORCH),
    "top-1000-of-4096": (partial(top, 128, 4096, 1000), TORCH),
    "top-8-of-256": (partial(top, 4096, 256, 8), TORCH),
    "top-40-of-256": (partial(top, 4096, 256, 40), TORCH),
    "top-40-of-50257": (partial(top, 64, 50257, 40), TORCH),
    "steps-elementwise": (partial(unrolled, kernels.in_steps, (2560, 4096), 64, 128, 40, 32), ROLLED),
    "steps-softmax": (partial(unrolled, kernels.softmax_in_steps, (5760, 512), 720), ROLLED),
}
EDITS = ("edit-py", "edit-cpp", "edit-pto")


def compare(name, repeats):
    """Prints a row, and says whether its results are right."""
    make, (peer, least) = ROWS[name]
    pair, start = make(), time.process_time()
    pair.ours()
    first = time.process_time() - start
    pair.peer()
    own, other = best_times(pair.ours, pair.peer, repeats=repeats)
    is_right = bool(pair.agree())
    verdict = f"{other / own:5.2f}x {peer} (at least {least})" if is_right else "WRONG"
    print(f"{name:23} {own * 1e3:7.2f} ms {verdict}; first launch {first:.2f} s", flush=True)
    return is_right


def processor_time():
    """With that of clang's processes."""
    return time.process_time() + os.times().children_user + os.times().children_system


def edited_launch(path, factor):
    """Prints how long this new process takes to read a kernel with eleven tile widths, compile it and run it."""
    x, out = matrix(256, 2048, np.float16), np.empty((256, 1024), np.float16)
    gates, values = np.hsplit(x.astype(np.float32), 2)
    sizes = {".py": (512, factor), ".cpp": out.shape, ".pto": (512, *out.shape, 1024, *x.shape, 2048)}[path.suffix]
    start, used = time.perf_counter(), processor_time()
    (kernels.eleven_widths if path.suffix == ".py" else pt.load(path)).run(out, x, *sizes, threads=1)
    print(time.perf_counter() - start, processor_time() - used)
    np.testing.assert_allclose(out, gates / (1 + np.exp(factor * gates)) * values, rtol=0.01, atol=0.001)


def edits(language):
    """Each process has another constant, which changes the arithmetic of every width."""
    x, times = matrix(256, 2048, np.float16), []
    text = kernels.eleven_widths.emit("pto", x, x, 512, -1.5) if language == "pto" else ELEVEN.read_text()
    with tempfile.TemporaryDirectory() as folder:
        for factor in ("-1.5", "-1.25", "-1.125", "-1.75", "-1.625"):
            (path := Path(folder, f"kernel.{language}")).write_text(text.replace("-1.5", factor))
            command = [sys.executable, __file__, "--edited", path, f"--factor={factor}"]
            output = subprocess.check_output(command, env=os.environ | {"PTILE_CACHE_DIR": folder})
            times.append(tuple(map(float, output.split())))
    (seconds, used), cold = min(times[1:]), times[0][0]
    figures = f"{seconds:.2f} s from an edit to its result (under 1), {used:.2f} s of processor time"
    print(f"{'edit-' + language:23} {figures}; {cold:.2f} s with nothing cached")


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"The rows are: {', '.join([*ROWS, *EDITS])}.")
    parser.add_argument("rows", nargs="*", default=[""], help="a row's name, or the start of several")
    parser.add_argument("--repeats", type=int, default=21)
    parser.add_argument("--edited", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--factor", type=float, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.edited:
        edited_launch(options.edited, options.factor)
        return
    with threadpool_limits(1):
        results = [compare(name, options.repeats) for name in ROWS if name.startswith(tuple(options.rows))]
    for name in EDITS:
        if name.startswith(tuple(options.rows)):
            edits(name.removeprefix("edit-"))
    if not all(results):
        sys.exit(1)


if __name__ == "__main__":
    main()
