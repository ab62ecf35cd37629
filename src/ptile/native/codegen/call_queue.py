"""Prefetching for a program that looks its addresses up in tables, where no predictor can guess them.

The driver runs ahead of its work. A call is not made at once: its operands are prefetched, and it waits in a queue
while the driver finds the next few. Of a large operand only the start is prefetched, and its call first empties the
queue. Calls are made in their own order, and all are made before the code stops.
"""

from collections.abc import Iterator

from ptile.ir.access import Access
from ptile.ir.tensor import ArrayParam
from ptile.native.codegen.entry import EntryFunction
from ptile.native.codegen.forms import Callee, Maker
from ptile.native.codegen.llvm import Int, LlvmFunction
from ptile.native.codegen.routine import Extent, Routine
from ptile.runtime.buffers import HOST_CACHE_LINE

_LENGTH = 16  # calls; they must take about as long as memory does to answer
_START = 1024  # bytes of a large operand
_UNROLLED = 4  # trips


class CallQueue:
    """Writes the routines that keep the queue, which is a ring in the frame.

    It starts with the position of the oldest call. For each position there is then the address of the routine that
    makes the call, or 0. The arguments lie in a second ring, of which each callee has its own. One more word says
    whether a large call is waiting.
    """

    def __init__(self, entry: EntryFunction, make: Maker) -> None:
        self._module, self._layout, self._make = entry.code.module, entry.layout, make
        self._first, self._is_long = entry.layout.reserve(1 + _LENGTH), entry.layout.reserve(1)
        self._flushing = self._write_flush()
        self.flush = f"call fastcc void {self._flushing}(ptr %frame)"

    def add(self, code: LlvmFunction, frame: str, callee: Callee, values: list[str]) -> None:
        name = self._module.shared((self, callee.name, callee.is_atomic), lambda: self._write_add(callee))
        code.invoke(name, ("ptr", frame), *zip(callee.kinds, values, strict=True))

    def end_block(self, code: LlvmFunction) -> None:
        """Makes a large call that is still waiting. Otherwise the thread would take the next block first, although
        another may be idle.
        """
        with code.when(code.compare("ne", code.word("%frame", self._is_long), 0)):
            code.do(self.flush)

    def _replace_oldest(self, code: Routine, frame: str, maker: str) -> str:
        """Makes the oldest call, and gives its position to a new one."""
        position, ring = code.word(frame, self._first), code.offset(frame, self._first + 1, "i64")
        oldest = code.word(ring, position, "ptr")
        with code.when(code.op(f"icmp ne ptr {oldest}, null")):
            code.invoke(oldest, ("ptr", frame), ("i64", position))
        code.set_word(ring, position, maker, "ptr")
        code.set_word(frame, self._first, code.divmod(code.add(position, 1), _LENGTH)[1])
        return position

    def _write_flush(self) -> str:
        code = Routine(self._module)
        frame = code.parameter("ptr", 0)
        with code.loop(0, _LENGTH):
            self._replace_oldest(code, frame, "null")
        code.set_word(frame, self._is_long, 0)
        return code.finish()

    def _write_add(self, callee: Callee) -> str:
        """The routine that takes the frame and a call's arguments. Its `maker` takes the frame and a position."""
        count = len(callee.kinds)
        first = self._layout.reserve(_LENGTH * count)

        def arguments(code: Routine, frame: str, position: str) -> str:
            return code.offset(frame, code.add(code.mul(position, count), first), "i64")

        maker = Routine(self._module)
        frame, position = maker.parameter("ptr", 0), maker.parameter("i64", 0)
        kept = arguments(maker, frame, position)
        self._make(maker, frame, callee, [maker.word(kept, k, kind) for k, kind in enumerate(callee.kinds)])

        code = Routine(self._module)
        frame, *values = [code.parameter(*each) for each in (("ptr", 0), *callee.parameters)]
        given = [(kind, source, value) for (kind, source), value in zip(callee.parameters, values)]
        operands = [(a, value) for _, a, value in given if isinstance(a, Access) and isinstance(a.space, ArrayParam)]
        streams = next((value for kind, flag, value in given if kind == "i1" and flag is callee.hints.streams), None)
        extents = [Extent.of(code, access) for access, _ in operands]
        is_small = code.all(["true", *(extent.is_small for extent in extents)])
        for (access, address), extent in zip(operands, extents):
            _prefetch(code, extent, address, streams if access is callee.step.writes[0] else None)
        with code.when(code.op(f"xor i1 {is_small}, true")):
            code.invoke(self._flushing, ("ptr", frame))
            code.set_word(frame, self._is_long, 1)
        kept = arguments(code, frame, self._replace_oldest(code, frame, maker.finish()))
        for k, (kind, value) in enumerate(zip(callee.kinds, values)):
            code.set_word(kept, k, value, kind)
        assert len(code.parameters) == 1 + count  # the callee takes the sizes of its operands too
        return code.finish()


def _prefetch(code: Routine, extent: Extent, address: str, is_streamed: str | None) -> None:
    """Of a run that is streamed, only the lines at its ends pass through the cache."""
    runs, length = extent.runs, extent.length
    if extent.is_small != "true":
        runs = code.select(extent.is_small, runs, 1)
        length = code.select(extent.is_small, length, code.minimum(length, _START))
    for run in _counting(code, runs, 1):
        start = code.offset(address, code.mul(run, extent.pitch))
        for line in _counting(code, code.select(is_streamed, 1, length) if is_streamed else length, HOST_CACHE_LINE):
            code.prefetch(code.offset(start, line))
        code.prefetch(code.offset(start, code.sub(length, 1)))


def _counting(code: Routine, stop: Int, step: int) -> Iterator[Int]:
    """A loop, which is unrolled if it is known to be short."""
    if isinstance(stop, int) and stop <= _UNROLLED * step:
        yield from range(0, stop, step)
    else:
        with code.loop(0, stop, step) as loop:
            yield loop.index
