"""Arrays from files and generators, and a summary of one.

A format that NumPy lacks is held as its bits. Importing ml_dtypes takes longer than a whole run, so bf16 does without.
"""

import io
from collections.abc import Callable
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptile.errors import PtileError
from ptile.ir.arrays import HostArray
from ptile.machine.dtypes import DType, bf16, f8e8m0, from_numpy

Array = NDArray[Any]
Shape = tuple[int, ...]

MAX_BYTES = 16 << 30
_CHUNK = 1 << 20  # elements, so that a large array needs no wider copy of itself
_LARGEST_INTEGER = 100


def _encoded(values: Array, dtype: DType) -> Array:
    if dtype is not bf16:
        return values.astype(dtype.array).view(dtype.storage)
    bits = values.astype(np.float32).view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)


def _decoded(stored: Array, dtype: DType) -> Array:
    values = (stored.astype(np.uint32) << 16).view(np.float32) if dtype is bf16 else stored.view(dtype.array)
    return values.astype(np.float64)


def _random(seed: int, dtype: DType, signed: bool) -> Callable[[int, int], Array]:
    rng = np.random.default_rng(seed)
    if dtype.is_float:
        return lambda _, count: (rng.standard_normal if signed else rng.random)(count, np.float32)
    low, high = max(dtype.lowest, -_LARGEST_INTEGER * signed), 1 if dtype.kind == "bool" else _LARGEST_INTEGER
    return lambda _, count: rng.integers(low, high, count, endpoint=True)


GENERATORS: dict[str, Callable[[int, DType], Callable[[int, int], Any]] | None] = {
    "randn": lambda seed, dtype: _random(seed, dtype, signed=True),
    "rand": lambda seed, dtype: _random(seed, dtype, signed=False),
    "zeros": None,
    "ones": lambda *_: lambda _, count: np.ones(count, np.float32),
    "arange": lambda *_: lambda start, count: np.arange(start, start + count),
}


def generated(name: str, dtype: DType, shape: Shape, seed: int) -> HostArray:
    if prod(max(extent, 1) for extent in shape) * dtype.bits > 8 * MAX_BYTES:
        raise PtileError("limit", f"the array would take more than {MAX_BYTES >> 30} GiB", "use a smaller shape")
    array, generator = np.zeros(shape, dtype.storage), GENERATORS[name]
    if generator:
        values, flat = generator(seed, dtype), array.reshape(-1)
        with np.errstate(over="ignore"):
            for start in range(0, flat.size, _CHUNK):
                flat[start : start + _CHUNK] = _encoded(values(start, min(_CHUNK, flat.size - start)), dtype)
    return HostArray(array, dtype)


def from_file(path: Path, dtype: DType | None, shape: Shape | None, expected: DType | None) -> HostArray:
    """A copy, so the file never changes. `dtype` is what the user says, and `expected` what the kernel does."""
    try:
        array = np.load(path, allow_pickle=False) if path.suffix.lower() == ".npy" else np.fromfile(path, "V1")
        if not isinstance(array, np.ndarray):
            raise ValueError("it is an archive of arrays")
    except (OSError, ValueError, EOFError) as error:
        reason = getattr(error, "strerror", None) or "it does not hold one array of numbers, as numpy.save writes"
        raise PtileError("syntax", f"{path} cannot be read: {reason}", "check the path and the file") from None
    untyped = array.dtype.kind == "V"  # raw bytes; NumPy also saves bf16 and fp8 so
    dtype = dtype or (expected if untyped else None)
    if untyped and dtype is None:
        raise PtileError("operand", f"{path} does not say its dtype", f"add it, as in {path}:f16:64x128")
    array = np.asarray(array, array.dtype.newbyteorder("="), order="C")
    dtype = dtype or from_numpy(array.dtype)
    try:
        if path.suffix.lower() == ".npy" and dtype.storage.itemsize != array.itemsize:
            raise ValueError
        array = array.view(dtype.storage)
        return HostArray(array if shape is None else array.reshape(shape), dtype)
    except ValueError:
        wanted = f"{'x'.join(map(str, shape)) if shape else 'whole'} elements of {dtype}"
        raise PtileError("operand", f"the {array.nbytes} bytes of {path} are not {wanted}", "check both") from None


def saved(host: HostArray) -> bytes:
    """A .npy file. As with `numpy.save`, bf16 and fp8 are raw items, to be read with `.view(dtype)`."""
    raw = host.dtype.numpy_name and not hasattr(np, host.dtype.numpy_name)
    np.save(data := io.BytesIO(), host.array.view(f"V{host.array.itemsize}") if raw else host.array)
    return data.getvalue()


def summary(host: HostArray) -> str:
    """Its dtype, its shape and the range of its values."""
    flat, parts = host.array.reshape(-1), []
    for start in range(0, flat.size, _CHUNK):
        stored = flat[start : start + _CHUNK]
        if host.dtype is not f8e8m0 and not stored.view(np.uint8).max():  # as most of a cache is
            parts.append((stored.size, 0.0, 0.0, 0.0))
            continue
        chunk = _decoded(stored, host.dtype)
        finite = chunk[np.isfinite(chunk)]
        parts.append((finite.size, finite.sum(), finite.min(initial=np.inf), finite.max(initial=-np.inf)))
    counts, sums, lows, highs = zip(*parts) if parts else ((),) * 4
    text, count = f"{host.dtype} {'x'.join(map(str, host.shape))}", sum(counts)
    if count:
        text += f", min {min(lows):.6g}, mean {sum(sums) / count:.6g}, max {max(highs):.6g}"
    return text + f", {flat.size - count} not finite" * (count < flat.size)
