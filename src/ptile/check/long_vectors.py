"""When one of A2A3's vector instructions needs no barrier after another, because of their length.

The vector pipe overlaps the end of one instruction with the start of the next. PTOAS leaves the barrier out only where
an instruction reads all the adjacent bytes that a long one wrote: the first of them are ready by the time that the last
are begun. Such a reader cannot end before its source has, so whatever comes after it follows that source.
"""

from ptile.check.accesses import MemoryAccess, Visit
from ptile.machine.targets import Target


class VectorOverlap:
    """What is known of one core's vector pipe without a barrier, as ticks of that pipe.

    Work up to `outlasted` is very probably complete, since a far longer instruction has run after it, and before the
    present one.
    """

    def __init__(self, target: Target) -> None:
        self._target = target
        self._visit: Visit | None = None
        self.outlasted = self._outlasting = self._before = 0

    def begin(self, touches: list[MemoryAccess], tick: int) -> None:
        """A step starts, at this tick."""
        last = touches[-1]
        if last.visit is not self._visit:
            self._visit, self._before, self.outlasted = last.visit, tick - 1, self._outlasting
        if last.mode == "write" and not last.scratch and last.footprint.pattern.size >= self._target.outlasting_vector:
            self._outlasting = self._before

    def outlasts(self, old: MemoryAccess, new: MemoryAccess) -> bool:
        """Whether two accesses of the same long run of bytes have a far longer instruction between them."""
        return old.tick <= self.outlasted and self._is_long(old) and old.footprint.same_as(new.footprint)

    def _is_long(self, touch: MemoryAccess) -> bool:
        pattern = touch.footprint.pattern
        return pattern.span == pattern.size >= self._target.long_vector

    def excuses(self, old: MemoryAccess, new: MemoryAccess, touches: list[MemoryAccess]) -> bool:
        """Whether `new`, which is one of a step's `touches`, may follow `old` on this pipe without a barrier."""
        if 0 < old.visit.chained_at <= self._before:
            return True
        written = old.footprint
        if (
            not self._is_long(old)
            or old.mode != "write"
            or old.scratch
            or new.scratch
            or not written.same_as(new.footprint)
        ):
            return False
        if not any(touch.mode == "read" and written.same_as(touch.footprint) for touch in touches):
            return False
        old.visit.chained_at = old.visit.chained_at or self._before + 1
        return True
