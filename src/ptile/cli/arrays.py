"""Arrays from files and generators, and a summary of one.

A format that NumPy lacks is held as its bits. Importing ml_dtypes takes longer than a whole run, so bf16 does without.
"""

import io
import json
from collections.abc import Callable
from functools import lru_cache
from math import prod
from pathlib import Path
from typing import Any, get_args

import numpy as np

from ptile.errors import PtileError
from ptile.ir.arrays import Array, HostArray, Role
from ptile.machine.dtypes import DType, bf16, f8e5m2, f8e8m0, from_numpy

Shape = tuple[int, ...]

MAX_BYTES = 16 << 30
_CHUNK = 1 << 20  # elements, so that a large array needs no wider copy of itself
_MOST_KEPT = 1 << 23  # elements
_LARGEST_INTEGER = 100
_E5M2 = b"'descr': '<f1'"  # in the header that numpy.save gives f8e5m2, and that numpy.load rejects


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
    "workspace": None,
    "output": None,
}


class _Elements:
    """What one generator gives. A shorter array is the start of a longer one."""

    def __init__(self, name: str, dtype: DType, seed: int) -> None:
        generator = GENERATORS[name]
        assert generator
        self._values, self._dtype, self._made = generator(seed, dtype), dtype, np.zeros(0, dtype.storage)

    def first(self, count: int) -> Array:
        if count > (known := len(self._made)):
            made = np.empty(count, self._dtype.storage)
            made[:known] = self._made
            with np.errstate(over="ignore"):
                for start in range(known, count, _CHUNK):
                    made[start : start + _CHUNK] = _encoded(
                        self._values(start, min(_CHUNK, count - start)), self._dtype
                    )
            self._made = made
        return self._made[:count]


_kept_elements = lru_cache(maxsize=8)(_Elements)  # a search asks for thousands of sizes


def generated(name: str, dtype: DType, shape: Shape, seed: int) -> HostArray:
    if prod(max(extent, 1) for extent in shape) * dtype.bits > 8 * MAX_BYTES:
        raise PtileError("limit", f"the array would take more than {MAX_BYTES >> 30} GiB", "use a smaller shape")
    if GENERATORS[name] is None:
        array = np.zeros(shape, dtype.storage)
    elif prod(shape) <= _MOST_KEPT:
        array = _kept_elements(name, dtype, seed).first(prod(shape)).reshape(shape).copy()
    else:
        array = _Elements(name, dtype, seed).first(prod(shape)).reshape(shape)
    host = HostArray(array, dtype)
    host.role = next((role for role in get_args(Role) if role == name), None)
    return host


def literal(text: str, dtype: DType | None) -> HostArray:
    """From nested lists of numbers, such as `[[1, 2], [3, 4]]`."""
    if dtype is None:
        raise PtileError("syntax", "the list does not say its dtype", "add it, as in [3,5,8]:i32")
    try:
        numbers = np.array(json.loads(text))
        if numbers.dtype.kind not in "biuf":
            raise ValueError
    except (ValueError, RecursionError):
        raise PtileError("syntax", "this is not a list of numbers", "write [3,5,8] or [[1,2],[3,4]]") from None
    if not dtype.is_float and not all(n % 1 == 0 and dtype.lowest <= n <= dtype.highest for n in numbers.flat):
        raise PtileError("operand", f"the list has a number that is no value of {dtype}", "use a wider dtype")
    with np.errstate(over="ignore"):
        return HostArray(_encoded(numbers, dtype), dtype)


def _load(path: Path) -> tuple[Array, DType | None]:
    """The array in a file, and its dtype unless it has raw items. NumPy saves bf16 and most fp8 as those."""
    try:
        if path.suffix.lower() != ".npy":
            return np.fromfile(path, "V1"), None
        with path.open("rb") as file:
            if _E5M2 in file.peek()[:32]:
                return np.load(io.BytesIO(file.read().replace(_E5M2, b"'descr': '|V1'", 1))), f8e5m2
            array = np.load(file, allow_pickle=False)
        if not isinstance(array, np.ndarray) or array.dtype.names:
            raise ValueError("it is an archive, or has records")
    except (OSError, ValueError, EOFError) as error:
        reason = getattr(error, "strerror", None) or "it does not hold one array of numbers, as numpy.save writes"
        raise PtileError("syntax", f"{path} cannot be read: {reason}", "check the path and the file") from None
    array = np.asarray(array, array.dtype.newbyteorder("="), order="C")
    return array, None if array.dtype.kind == "V" else from_numpy(array.dtype)


def _is_raw(dtype: DType) -> bool:
    """Whether a .npy file has it as raw items."""
    return bool(dtype.numpy_name) and not hasattr(np, dtype.numpy_name)


def _keeps_values(array: Array, own: DType, wanted: DType) -> bool:
    """Whether the bits mean the same in both types. MLIR's integers have no sign, and hif8 and fp4 have only codes."""
    if own.is_integer and wanted.is_integer and own.bits == wanted.bits:
        return wanted.lowest <= int(array.min(initial=0)) and int(array.max(initial=0)) <= wanted.highest
    return own is wanted or (not wanted.numpy_name and array.dtype == wanted.storage)


def from_file(path: Path, dtype: DType | None, shape: Shape | None, expected: DType | None) -> HostArray:
    """A copy, so the file never changes. `dtype` is what the user says, and `expected` what the kernel does.

    Only raw items and unsigned integers carry the bits of another type, and the latter only if the user says so.
    """
    (array, own), is_npy = _load(path), path.suffix.lower() == ".npy"
    if own is None and dtype is None and is_npy and expected and not _is_raw(expected):
        expected = None
    wanted = dtype or expected or own
    if wanted is None:
        raise PtileError("operand", f"{path} does not say its dtype", f"add it, as in {path}:bf16:64x128")
    if own and not _keeps_values(array, own, wanted) and not (dtype and own.kind == "unsigned"):
        has_bits = own.kind == "unsigned" and own.bits == wanted.bits
        fix = f"convert it with astype before it is saved{f', or give {path}:{wanted} to take its bits' * has_bits}"
        raise PtileError("operand", f"{path} holds {own}, not {wanted}", fix)
    try:
        if is_npy and wanted.storage.itemsize != array.itemsize:
            raise ValueError
        array = array.view(wanted.storage)
        return HostArray(array if shape is None else array.reshape(shape), wanted)
    except ValueError:
        amount = f"{'x'.join(map(str, shape)) if shape else 'whole'} elements of {wanted}"
        raise PtileError("operand", f"the {array.nbytes} bytes of {path} are not {amount}", "check both") from None


def saved(host: HostArray) -> bytes:
    """A .npy file. As with `numpy.save`, bf16 and fp8 are raw items, to be read with `.view(dtype)`."""
    np.save(data := io.BytesIO(), host.array.view(f"V{host.array.itemsize}") if _is_raw(host.dtype) else host.array)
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
