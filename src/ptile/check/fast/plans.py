"""What the judge asks of Python: the bytes of a step with given shapes, and where undefined bytes go in it.

The observer's own code gives the answers, and each is worked out once.
"""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ptile.check.accesses import MemoryAccess, Picks, PreparedAccess, Visit
from ptile.check.byte_maps import Footprint, Offsets, Pattern, scattered
from ptile.check.fast import structs
from ptile.check.fast.judge import PLAN_BUCKETS
from ptile.check.fast.recording import MODES, Doubt, LoggingPrograms, LogSource
from ptile.check.fifos import ring_of
from ptile.check.handover import arrangement_of
from ptile.check.overlaps import check_overlaps
from ptile.check.report import Findings
from ptile.check.undefined import Mask, Undefined
from ptile.ir.access import Access
from ptile.ir.arrays import HostArray
from ptile.ir.expr import Expr
from ptile.ir.formulas import Formula
from ptile.ir.indexed_steps import Indexed
from ptile.ir.program import Program
from ptile.ir.steps import ExpandedCall, Map, Read, Scratch
from ptile.ir.tensor import ArrayParam
from ptile.machine.enums import Pipe, TileType
from ptile.machine.targets import CACHE_LINE
from ptile.native.subset import Arena
from ptile.passes.tile_families import owners
from ptile.reference.core import CoreState
from ptile.runtime.buffers import aligned_zeros
from ptile.runtime.scheduler import CoreId

MOST_KEPT = 20_000  # plans and answers of one kernel


def runs_of(pattern: Pattern) -> Offsets:
    return np.stack([pattern.starts, pattern.stops], axis=1).ravel()


class StepPlan(NamedTuple):
    """The bytes that a step touches when it has certain shapes.

    `touches` has the accesses that have any bytes, as if their bases were 0. `arena` holds the judge's copy.
    """

    source: LogSource
    touches: list[MemoryAccess]
    picks: Picks | None
    address: int
    arena: Arena


class Plans:
    """The `StepPlan`s of one kernel, kept for all its launches.

    `table` is the judge's hash table, and `sources` its `RecordSite`s.
    """

    def __init__(self, logging: LoggingPrograms, program: Program, lowered: Sequence[Program]) -> None:
        self._logging, self._arena = logging, Arena()
        self._owners = owners(program, lowered)
        self.table = self._arena.words(np.zeros(PLAN_BUCKETS))
        self._addresses = [self._arena.new(structs.RecordSite, **source.fields) for source in logging.sources]
        self.sources = self._arena.words(self._addresses)
        self._kept: dict[int, StepPlan] = {}
        self._answers: dict[Hashable, int] = {}
        self._pitches: dict[tuple[int, ...], int] = {}
        pushes = [s.site for s in logging.sources if s.site and s.site.fifo and s.site.name == "tpush"]
        self._pushed_rings = set(map(ring_of, pushes))

    @property
    def is_full(self) -> bool:
        return len(self._kept) + len(self._answers) >= MOST_KEPT

    def __getitem__(self, address: int) -> StepPlan:
        return self._kept[address]

    def make(
        self, number: int, values: Sequence[int], arrays: Mapping[ArrayParam, HostArray], picks: Picks | None
    ) -> StepPlan:
        """The plan for a record. One that has `picks` serves only once."""
        if self.is_full:
            raise Doubt("the launch has too many different shapes")
        source, arena = self._logging.sources[number], Arena()
        assert source.template
        core = _core_of(source, values, arrays)
        touches = _touches(source, core, picks)
        parts = [arena.new(structs.Part, **self._part(source, touch, touches, core, arena)) for touch in touches]
        known = {"source": self._addresses[number], "parts": arena.words(parts), "part_count": len(parts)}
        address = arena.new(structs.Plan, values[: source.template.key_length], **known)
        plan = StepPlan(source, touches, picks, address, arena)
        if picks is None:
            self._kept[address] = plan
        return plan

    def _part(
        self, source: LogSource, touch: MemoryAccess, touches: list[MemoryAccess], core: CoreState, arena: Arena
    ) -> dict[str, int]:
        site, (lead, pattern), template = touch.visit.site, touch.footprint, source.template
        assert template
        target, runs = site.program.target, [0, CACHE_LINE] if touch.mode == "line" else runs_of(pattern)
        is_long = touch.pipe == Pipe.V and pattern.size >= target.long_vector
        overtaking, owner = structs.NEVER, None if touch.tile is None else self._owners[touch.tile]
        if touch is not touches[-1] and type(template.step) is Map and touch.pipe == Pipe.V and target.is_device:
            overtaking = structs.UNLESS_IN_PLACE if pattern is touches[-1].footprint.pattern else structs.IF_OVERLAPPING
        return {
            "space": self._logging.spaces[touch.access.space],
            "mode": MODES[touch.mode],
            "base_at": template.position(touch.access.base),
            "lead": lead,
            "span": pattern.span,
            "runs": arena.words(runs),
            "run_count": len(runs) // 2,
            "fingerprint": int.from_bytes(hashlib.sha256(bytes(np.array(runs))).digest()[:7]) if is_long else 0,
            "tile_family": 0 if owner is None else owner + 1,
            "renews": owner is None and touch.tile is not None,
            "pitches": self._arrangement(touch, core),
            "is_scratch": touch.scratch,
            "is_hidden": touch.is_hidden_scratch,
            "in_accumulator": touch.access.space == TileType.Acc,
            "in_ring": touch.is_global and site.fifo is not None and ring_of(site) in self._pushed_rings,
            "overtaking": overtaking,
        }

    def _arrangement(self, touch: MemoryAccess, core: CoreState) -> int:
        if (arrangement := arrangement_of(touch, core)) is None:
            return 0
        numbers = *arrangement.pitches, arrangement.bits
        return self._pitches.get(numbers) or self._pitches.setdefault(numbers, self._arena.words(numbers))

    def answer(
        self,
        plan: StepPlan,
        values: Sequence[int],
        question: bytes,
        overlaps: bool,
        arrays: Mapping[ArrayParam, HostArray],
        all_computed: bool,
    ) -> int:
        """The address of the judge's `answer`. `all_computed` is whether the observer would know every value."""
        template = plan.source.template
        assert template
        bases = values[template.key_length : template.bases_end]
        distances = tuple(base - bases[0] for base in bases) if overlaps else ()
        key = plan.address, question, distances, tuple(values[template.bases_end :]), all_computed
        if plan.picks is None and key in self._answers:
            return self._answers[key]
        core = _core_of(plan.source, values, arrays)
        if overlaps:
            _refuse_overtaking(plan, core)
        computed = all_computed or plan.source.step in self._logging.relevant
        spoilt = _spoilt(plan, core, np.frombuffer(question, np.int64).reshape(-1, 3), computed)
        address = plan.arena.words([plan.arena.words([len(runs) // 2, *runs]) for runs in spoilt])
        if plan.picks is None:
            if self.is_full:
                raise Doubt("the launch has too many different shapes")
            self._answers[key] = address
        return address


def _core_of(source: LogSource, values: Sequence[int], arrays: Mapping[ArrayParam, HostArray]) -> CoreState:
    """A core in which the template has the values of a record. Its buffers have no bytes."""
    assert source.template
    buffers: Any = defaultdict(lambda: aligned_zeros(0))
    return CoreState(dict(zip(source.template.variables, values)), buffers, arrays)


def _touches(source: LogSource, core: CoreState, picks: Picks | None) -> list[MemoryAccess]:
    assert source.template and source.site and isinstance(source.site.stmt, ExpandedCall)
    step, visit = source.template.step, Visit(source.site, CoreId(0, source.site.program.core), [])
    touches = []
    for (access, mode), tile in zip(source.template.operands, source.template.tiles):
        if pattern := PreparedAccess(access, mode, step).pattern(core, picks):
            number, footprint = None if tile is None else core.value(tile), Footprint(pattern.first, pattern)
            touches.append(MemoryAccess(visit, access, mode, isinstance(step, Scratch), number, None, 0, footprint))
        elif mode != "read" and not isinstance(step, Indexed) and len(step.writes) == 1:
            return []
    return touches


def _refuse_overtaking(plan: StepPlan, core: CoreState) -> None:
    step, findings, placed = plan.source.template and plan.source.template.step, Findings(), []
    assert isinstance(step, Map)
    for touch in plan.touches:
        footprint = touch.footprint._replace(start=touch.footprint.start + core.value(touch.access.base))
        memory = touch.access.space if touch.access.space != plan.touches[-1].access.space else None
        placed.append(MemoryAccess(touch.visit, touch.access, touch.mode, False, touch.tile, memory, 0, footprint))
    check_overlaps(core, step, placed, findings)
    if findings.by_key:
        raise Doubt("an instruction overwrites its source")


class _WithoutValues(Undefined):
    """Where the observer would look at values to see what is chosen, either choice counts."""

    def _select(self, condition: Formula, shape: tuple[int, int], unsure: Mask, a: Mask, b: Mask) -> Mask:
        scalars = [node.data for node in condition.nodes if node.op == "scalar" and isinstance(node.data, Expr)]
        if self.computed if any(condition.loads()) else not all(scalar in self.core.variables for scalar in scalars):
            return unsure | a | b
        return super()._select(condition, shape, unsure, a, b)


def _spoilt(plan: StepPlan, core: CoreState, question: Offsets, computed: bool) -> list[Sequence[int]]:
    """For each access, the runs of bytes that it leaves undefined."""
    assert plan.source.template
    step, loads = plan.source.template.step, {}
    for k in np.unique(question[:, 0]).tolist():
        starts, stops = question[question[:, 0] == k, 1:].T + plan.touches[k].footprint.start
        offsets, chosen = _elements(plan, core, access := plan.touches[k].access)
        first, end = offsets * access.dtype.bits >> 3, (offsets + 1) * access.dtype.bits + 7 >> 3
        loads[access] = chosen & (np.searchsorted(stops, first, "right") < np.searchsorted(starts, end))
    spoilt: list[Sequence[int]] = [() for _ in plan.touches]
    if not loads:
        return spoilt
    undefined = _WithoutValues(core, loads, (), computed)
    masks = undefined.results(step)
    if undefined.in_index(step) or (isinstance(step, Read) and masks[0].any()):
        raise Doubt("undefined bytes may reach an index or a scalar")
    for k, touch in enumerate(plan.touches):
        if touch.mode in ("write", "add"):
            offsets, chosen = _elements(plan, core, touch.access)
            if pattern := scattered(touch.access.dtype.bits, offsets[masks[step.writes.index(touch.access)] & chosen]):
                if touch.is_global and not touch.visit.site.is_push:
                    raise Doubt("undefined bytes may reach global memory")
                spoilt[k] = (runs_of(pattern) + pattern.first - touch.footprint.start).tolist()
    return spoilt


def _elements(plan: StepPlan, core: CoreState, access: Access) -> tuple[Offsets, Mask]:
    """The offset of the element at each position of an access, and the positions that have one."""
    step = plan.source.template and plan.source.template.step
    if plan.picks and isinstance(step, Indexed) and access is step.table:
        offsets = np.zeros(plan.picks.chosen.shape, np.int64)
        offsets[plan.picks.chosen] = plan.picks.offsets
        return offsets, plan.picks.chosen
    return core.place(access).offsets(), np.ones((1, 1), np.bool_)
