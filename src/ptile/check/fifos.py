"""What has gone through the FIFOs of one block: which bytes each item filled, and whether the slots came back."""

from collections import Counter
from collections.abc import Mapping

from ptile.check.accesses import MemoryAccess, Site, Visit
from ptile.check.report import Finding, Findings
from ptile.ir.fifo import Fifo
from ptile.ir.steps import Signal
from ptile.runtime.scheduler import CoreId

Ring = tuple[Fifo, bool]  # a FIFO, and whether this is its direction from the cube core


def ring_of(site: Site) -> Ring:
    assert site.fifo is not None
    return site.fifo.identity, (site.program.core == "cube") == (site.name == "tpush")


class FifoLedger:
    """Counts the items and credits of each FIFO, so that a pop can be paired with the pushes of its item."""

    def __init__(self) -> None:
        self._items: Counter[tuple[Ring, CoreId]] = Counter()  # that each core has pushed or popped
        self._credits: Counter[tuple[Ring, CoreId]] = Counter()
        self._last_push: dict[Ring, Visit] = {}
        self._writes: dict[tuple[Ring, int], list[MemoryAccess]] = {}  # of the items that are under way

    def count(self, visit: Visit) -> None:
        """Gives a push or a pop the number of its item."""
        ring = ring_of(visit.site)
        if visit.site.name == "close_fifo":  # a C++ kernel's `TPipe` takes its last credits itself
            self._last_push.pop((ring[0], not ring[1]), None)
        if visit.site.name not in ("tpush", "tpop"):
            return
        visit.item = self._items[ring, visit.core]
        self._items[ring, visit.core] += 1
        if visit.site.name == "tpop":  # no core is still at an item whose slot has been filled twice since
            self._writes.pop((ring, visit.item - 2 * ring[0].slot_num - 1), None)
            return
        self._last_push[ring] = visit
        if "tile" in visit.site.arguments:
            self._writes.setdefault((ring, visit.item), [])

    def writes_of(self, visit: Visit) -> list[MemoryAccess] | None:
        """The accesses that filled the item of a push or a pop. None if the kernel filled it through a view."""
        return self._writes.get((ring_of(visit.site), visit.item))

    def signalled(self, visit: Visit, step: Signal) -> None:
        self._credits[ring_of(visit.site), visit.core] += step.credit

    def report_missing_credits(self, cores: list[CoreId], findings: Findings) -> None:
        for ring, push in self._last_push.items():
            require_credits(push, {core: self._credits[ring, core] for core in cores}, findings)


def require_credits(push: Visit, credits: Mapping[CoreId, int], findings: Findings) -> None:
    """As its kernel ends, A2A3's producer waits for a credit for each whole period of items up to its last push."""
    due = (push.item + 1) // ring_of(push.site)[0].period
    given = min(count for core, count in credits.items() if core.kind != push.core.kind)
    if given < due:
        message = f"{push.core} waits at its end for {due} credits of a FIFO, and the consumer gives {given}"
        fix = "pop every item that is pushed, and call tfree for each that is popped as a view"
        finding = Finding("deadlock", message, [push.label(f"item {push.item} is pushed")], fix)
        findings.add(("credits", push.site.key), lambda: finding)
