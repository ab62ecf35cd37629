"""What the checker keeps about each buffer, and about each stretch of global memory."""

import io
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, redirect_stdout
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptile.check.allocated import AllocatedArray
from ptile.check.byte_maps import LARGEST_CELL, ByteMap, Runs
from ptile.check.contents import Content
from ptile.check.races import History
from ptile.ir.analysis import written_arrays
from ptile.ir.arrays import HostArray
from ptile.ir.program import Program
from ptile.ir.steps import Mode
from ptile.ir.tensor import ArrayParam
from ptile.machine.layouts import round_up
from ptile.machine.targets import CACHE_LINE
from ptile.runtime.buffers import Bytes


class Memory:
    """A buffer, or the global memory of arguments that overlap.

    A buffer starts undefined. Global memory counts as defined, but for the arguments that are marked otherwise, and has
    its contents `followed` only if it has such an argument or once a FIFO's slots lie in it.
    """

    def __init__(self, size: int, on_chip: bool) -> None:
        self.size, self.on_chip, self.followed = size, on_chip, on_chip
        self.starts_undefined = on_chip
        self.marked: list[tuple[HostArray, int]] = []  # the arguments that start undefined, each with its origin
        self.judged: dict[Mode, Runs] = {}  # what the compiled checker gives in place of a `history`

    @cached_property
    def history(self) -> History:
        return History(self.size)

    @cached_property
    def contents(self) -> ByteMap[Content]:
        return ByteMap(self.size)

    @cached_property
    def defined(self) -> Bytes:
        """A bit for each bit of the memory."""
        size = (self.size // LARGEST_CELL + 1) * LARGEST_CELL
        defined = np.zeros(size, np.uint8) if self.on_chip else np.full(size, 0xFF, np.uint8)
        for array, origin in self.marked:
            _elements(defined, array, origin)[...] = 0
        return defined

    def touched(self, mode: Mode) -> Runs:
        """The bytes whose history has an access in this mode."""
        return self.judged[mode] if self.judged else self.history.maps[mode].runs()

    def grow(self, size: int) -> None:
        """Follows a buffer that has grown."""
        if size > self.size:
            old, self.size = self.defined, size
            del self.defined
            self.defined[: len(old)] = old

    def bits_of(self, array: HostArray, origin: int) -> NDArray[Any]:
        """The part of `defined` for each element of an argument whose first element lies at `origin`."""
        return _elements(self.defined, array, origin)


Memories = Mapping[ArrayParam, tuple[Memory, int]]


def _elements(bits: Bytes, array: HostArray, origin: int) -> NDArray[Any]:
    return np.ndarray(array.shape, f"u{array.array.itemsize}", bits, origin, array.array.strides)


def _shares_a_line(array: HostArray, before: HostArray, low: int, high: int) -> bool:
    """Whether an array starts in the last line of the bytes from `low` to `high`, and has the base of `before`."""
    is_near = array.address + array.span[0] < low + round_up(high - low, CACHE_LINE)
    return is_near and array.array.base is not None and array.array.base is before.array.base


def global_memories(arrays: Mapping[ArrayParam, HostArray]) -> dict[ArrayParam, tuple[Memory, int]]:
    """The memory of each argument, and where its first element lies there. Arguments that overlap share one.

    So do slices of one array that share a line of the scalar unit's cache.
    """
    groups: list[tuple[int, int, list[ArrayParam]]] = []
    for param, array in sorted(arrays.items(), key=lambda item: item[1].address + item[1].span[0]):
        low, high = (array.address + end for end in array.span)
        if groups and (low < groups[-1][1] or _shares_a_line(array, arrays[groups[-1][2][-1]], *groups[-1][:2])):
            groups[-1] = groups[-1][0], max(high, groups[-1][1]), [*groups[-1][2], param]
        else:
            groups.append((low, high, [param]))
    placed: dict[ArrayParam, tuple[Memory, int]] = {}
    for low, high, params in groups:
        memory = Memory(high - low, on_chip=False)
        placed |= {param: (memory, arrays[param].address - low) for param in params}
    for param, (memory, origin) in placed.items():
        if arrays[param].role:
            memory.followed = memory.starts_undefined = True
            memory.marked.append((arrays[param], origin))
        if isinstance(array := arrays[param], AllocatedArray):
            allocation, start = array.allocation, origin + array.span[0]
            memory.followed = True
            memory.starts_undefined |= bool(allocation.defined.min(initial=0xFF) != 0xFF)
            memory.defined[start : start + len(allocation.data)] = allocation.defined
            allocation.checked = memory.touched, memory.defined, start
    return placed


def unwritten_arrays(lowered: tuple[Program, ...], memories: Memories) -> frozenset[ArrayParam]:
    """The arguments that no core writes."""
    written = {memories[param][0] for program in lowered for param in written_arrays(program.body)}
    return frozenset(param for param, (memory, _) in memories.items() if memory not in written)


def constant_arrays(lowered: tuple[Program, ...], memories: Memories) -> frozenset[ArrayParam]:
    """The arguments that are all defined and that no core writes, so that nothing can go wrong in reading them."""
    return frozenset(param for param in unwritten_arrays(lowered, memories) if not memories[param][0].followed)


@contextmanager
def restoring(arrays: Iterable[HostArray], only_after: type[Exception] | None = None) -> Iterator[None]:
    """Gives arrays their contents back: in any case, or only after such an exception."""
    spans = (host.bytes if isinstance(host, AllocatedArray) else host.array for host in arrays)
    saved, restores = [(array, array.copy()) for array in spans], only_after is None
    try:
        yield
    except Exception as error:
        restores = restores or isinstance(error, only_after or ())
        raise
    finally:
        for array, original in saved if restores else ():
            array[...] = original


@contextmanager
def printing_on_success(prints: bool) -> Iterator[None]:
    """Holds back what a kernel prints, if it does, and drops it after an exception, as the launch then starts again."""
    printed = io.StringIO()
    with redirect_stdout(printed) if prints else nullcontext():
        yield
    print(printed.getvalue(), end="")
