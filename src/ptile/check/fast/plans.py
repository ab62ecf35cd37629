"""What the judge asks of Python: the bytes of a step with given shapes, and where undefined bytes go in it.

The observer's own code gives the answers, and each is worked out once.
"""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Container, Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from ptile.check.accesses import MemoryAccess, Picks, PreparedAccess, Visit
from ptile.check.byte_maps import Footprint, Offsets, Pattern, scattered
from ptile.check.fast import structs
from ptile.check.fast.contents import QUESTION_HEAD
from ptile.check.fast.recording import MODES, Doubt, LogSource
from ptile.check.fast.records import CheckLogging
from ptile.check.fast.templates import StepTemplate
from ptile.check.handover import Arrangement, arrangement_of
from ptile.check.overlaps import check_overlaps
from ptile.check.pipes import NUMBERS
from ptile.check.report import Findings
from ptile.check.scalar_cache import lines_round
from ptile.check.undefined import Mask, Undefined
from ptile.ir.access import Access
from ptile.ir.arrays import HostArray
from ptile.ir.expr import Expr, Var
from ptile.ir.formulas import Formula
from ptile.ir.indexed_steps import Indexed, Pack
from ptile.ir.program import Program
from ptile.ir.ranks import Communication
from ptile.ir.steps import Map, Mode, Read, Step
from ptile.ir.tensor import ArrayParam
from ptile.machine.enums import Pipe, TileType
from ptile.native.subset import Arena, view, words_at
from ptile.passes.tile_families import owners
from ptile.reference.core import CoreState
from ptile.reference.memory import ConcreteAxis
from ptile.runtime.buffers import aligned_zeros
from ptile.runtime.scheduler import CoreId

MOST_KEPT = 50_000  # plans and answers of one kernel
_ONE_BYTE = Pattern(np.array([0]), np.array([8]))


def runs_of(pattern: Pattern) -> Offsets:
    return np.stack([pattern.starts, pattern.stops], axis=1).ravel()


class LoggedStep(NamedTuple):
    """A record of work. `live` is the core that wrote it, if that has stopped before the step."""

    source: LogSource
    template: StepTemplate
    values: Sequence[int]
    arrays: Mapping[ArrayParam, HostArray]
    live: CoreState | None

    def core(self) -> CoreState:
        """A core in which the template has the record's values. Unless it is live, its buffers have no bytes."""
        variables = dict(zip(self.template.variables, self.values))
        if self.live:
            return CoreState(ChainMap(variables, self.live.variables), self.live.buffers, self.arrays)
        buffers: Any = defaultdict(lambda: aligned_zeros(0))
        return CoreState(variables, buffers, self.arrays)


class StepPlan(NamedTuple):
    """The bytes that a step touches when it has certain shapes.

    `touches` has the accesses that have any bytes, as if their bases were 0, by the address of their parts. `arena`
    holds the judge's copy. Only a plan that is made for one answer has `picks`.
    """

    touches: dict[int, MemoryAccess]
    arrangements: dict[int, Arrangement | None]
    picks: Picks | None
    address: int
    arena: Arena

    def touch(self, address: int) -> MemoryAccess:
        """The access of one of its parts, or of a part that the judge has made from one."""
        part = view(structs.Part, address)
        if not part.model:
            return self.touches[address]
        edges = 8 * np.array(words_at(part.runs, 2 * part.run_count))
        return replace(self.touches[part.model], footprint=Footprint(part.lead, Pattern(edges[::2], edges[1::2])))

    def arrangement(self, address: int) -> Arrangement | None:
        return self.arrangements[view(structs.Part, address).model or address]


class StepAnswer(NamedTuple):
    """Python's side of a `structs.Answer`. `outputs` has the undefined elements that reach global memory, by part.

    If it `needs_values`, it holds more undefined than the observer might.
    """

    address: int
    outputs: dict[int, Mask]
    needs_values: bool
    arena: Arena


class Plans:
    """The plans and answers of one kernel, kept for all its launches. `sources` has its `RecordSite`s."""

    def __init__(self, logging: CheckLogging, program: Program, lowered: Sequence[Program]) -> None:
        self._logging, self._arena = logging, Arena()
        self._owners = owners(program, lowered)
        self.sources = self._arena.words([self._arena.new(structs.RecordSite, **s.fields) for s in logging.sources])
        self._plans: dict[Hashable, StepPlan] = {}
        self._answers: dict[Hashable, StepAnswer] = {}
        self._pitches: dict[tuple[int, ...], int] = {}

    @property
    def is_full(self) -> bool:
        return len(self._plans) + len(self._answers) >= MOST_KEPT

    def _require_room(self) -> None:
        if self.is_full:
            raise Doubt("the launch has too many different shapes")

    def plan(self, record: LoggedStep, is_picking: bool) -> StepPlan:
        """Unless the judge `is_picking` the elements of a gather, this takes its whole table."""
        key = is_picking, record.source.fields["number"], *record.values[: record.template.key_length]
        if key not in self._plans:
            self._require_room()
            self._plans.setdefault(key, self._made(record, is_picking))  # another thread may have been quicker
        return self._plans[key]

    def _made(self, record: LoggedStep, is_picking: bool) -> StepPlan:
        core, step, arena, touches, arrangements = record.core(), record.template.step, Arena(), {}, {}
        found = self._touches(record, core, is_picking)
        for touch in found:
            arrangement = arrangement_of(touch, core)
            fields = self._part(record, touch, found[-1], arena) | {"pitches": self._numbers(arrangement)}
            if is_picking and _depends_on_picks(step, touch.access, touch.mode):
                axes = [arena.words(_axis_words(core.line(axis))) for axis in (touch.access.rows, touch.access.cols)]
                fields |= {"row_axis": axes[0], "col_axis": axes[1], "by_position": not fields["is_superset"]}
            touches[part := arena.new(structs.Part, **fields)], arrangements[part] = touch, arrangement
        picking = _picking(record.template, core) if is_picking else {}
        address = arena.new(structs.Plan, parts=arena.words(list(touches)), part_count=len(touches), **picking)
        return StepPlan(touches, arrangements, None, address, arena)

    def _touches(self, record: LoggedStep, core: CoreState, is_picking: bool) -> list[MemoryAccess]:
        assert record.source.issue
        site, step, touches = self._logging.sites[record.source.issue], record.template.step, []
        visit = Visit(site, CoreId(0, site.program.core), [])
        for (access, mode), tile in zip(record.template.operands, record.template.tiles):
            operand, is_model = PreparedAccess(access, mode, step), is_picking and _depends_on_picks(step, access, mode)
            if pattern := _ONE_BYTE if is_model else operand.pattern(core, None):
                number, footprint = None if tile is None else core.value(tile), Footprint(pattern.first, pattern)
                if mode == "line":
                    footprint = Footprint(pattern.first, lines_round(footprint).pattern)
                touches.append(MemoryAccess(visit, access, mode, operand.scratch, number, None, 0, footprint))
                touches[-1].own_pipe = Pipe.S if operand.cached else None
                if isinstance(step, Communication):
                    touches[-1].own_pipe, touches[-1].scratch = step.pipe, isinstance(access.space, str)
            elif mode != "read" and not isinstance(step, Indexed | Communication) and len(step.writes) == 1:
                return []
        return touches

    def _part(self, record: LoggedStep, touch: MemoryAccess, last: MemoryAccess, arena: Arena) -> dict[str, int]:
        """The judge fills in the rest."""
        site, (lead, pattern), step = touch.visit.site, touch.footprint, record.template.step
        target, runs, hops = site.program.target, runs_of(pattern), record.template.hops
        overtaking, owner = structs.NEVER, None if touch.tile is None else self._owners[touch.tile]
        streams = type(step) is Map and record.source.fields["pipe"] == NUMBERS[Pipe.V] and target.is_device
        if streams and touch is not last:
            overtaking = structs.UNLESS_IN_PLACE if pattern is last.footprint.pattern else structs.IF_OVERLAPPING
        return {
            "space": self._logging.spaces[touch.access.space],
            "mode": MODES[touch.mode],
            "base_at": record.template.position(touch.access.base),
            "hop_at": record.template.position(hops[touch.access]) if touch.access in hops else 0,
            "lead": lead,
            "runs": arena.words(runs),
            "run_count": len(runs) // 2,
            "is_superset": isinstance(step, Indexed) and touch.access is step.table,
            "through_cache": touch.own_pipe is not None and not isinstance(step, Communication),
            "is_poll": touch.access.space in self._logging.polled.get(record.source.step or step, ()),
            "tile_family": 0 if owner is None else owner + 1,
            "renews": owner is None and touch.tile is not None,
            "is_scratch": touch.scratch,
            "is_hidden": touch.is_hidden_scratch,
            "in_accumulator": touch.access.space == TileType.Acc,
            "in_ring": touch.is_global and site.fifo is not None,
            "bits": touch.access.dtype.bits,
            "overtaking": overtaking,
        }

    def _numbers(self, arrangement: Arrangement | None) -> int:
        if arrangement is None:
            return 0
        numbers = *arrangement.pitches, arrangement.bits
        return self._pitches.get(numbers) or self._pitches.setdefault(numbers, self._arena.words(numbers))

    def answer(self, record: LoggedStep, plan: StepPlan, question: Offsets, all_computed: bool) -> StepAnswer:
        """`all_computed` is whether the observer would know every value."""
        template, values, overlaps = record.template, record.values, bool(question[3])
        if plan.picks or record.source.fields["is_watched"]:
            return self._answered(record, plan, question, all_computed)
        bases = values[template.key_length : template.bases_end] if overlaps else ()
        key = question.tobytes(), *(base - bases[0] for base in bases), *values[template.bases_end :], all_computed
        if key not in self._answers:
            self._require_room()
            self._answers.setdefault(key, self._answered(record._replace(live=None), plan, question, all_computed))
        return self._answers[key]

    def _answered(self, record: LoggedStep, plan: StepPlan, question: Offsets, all_computed: bool) -> StepAnswer:
        assert record.source.step
        core, step, arena, runs = record.core(), record.template.step, Arena(), question[QUESTION_HEAD:].reshape(-1, 4)
        loads = {}
        for part in np.unique(runs[:, 0]).tolist():
            touch = plan.touches[part]
            offsets, chosen = _elements(record, plan, core, touch.access)
            loads[touch.access] = chosen & _undefined_elements(touch, offsets, runs[runs[:, 0] == part, 1:])
        scalars = self._logging.undefined_scalars(record.source.step, int(question[2]))
        computed = all_computed or record.source.step in self._logging.relevant
        undefined = _Guessing(core, loads, scalars, computed, bool(record.source.fields["is_watched"]))
        masks = undefined.results(step) if loads or scalars else []
        spoilt, outputs = dict.fromkeys(plan.touches, 0), {}
        for part, touch in plan.touches.items() if masks else ():
            if touch.mode in ("write", "add"):
                offsets, chosen = _elements(record, plan, core, touch.access)
                mask = masks[step.writes.index(touch.access)] & chosen
                if mask.any():
                    spoilt[part] = arena.words(_spoilt_runs(touch, offsets[mask]))
                    if touch.is_global and not touch.visit.site.is_push:
                        outputs[part] = mask
        address = arena.new(
            structs.Answer,
            list(spoilt.values()),
            to_index=bool(masks) and undefined.in_index(step),
            to_scalar=isinstance(step, Read) and bool(masks and masks[0].any()),
            to_output=sum(1 << k for k, part in enumerate(plan.touches) if part in outputs),
            overtakes=bool(question[3]) and report_overlaps(record, _placed(plan, core), Findings()),
        )
        return StepAnswer(address, outputs, undefined.has_guessed, arena)


def _depends_on_picks(step: Step, access: Access, mode: Mode) -> bool:
    """Whether it is a table, or what a scatter stores."""
    return isinstance(step, Indexed) and (access is step.table or (mode == "read" and access not in step.index_reads))


def _axis_words(axis: ConcreteAxis) -> list[int]:
    return [axis.length, axis.start, len(axis.sizes), *chain(*zip(axis.strides, axis.sizes)), axis.strides[-1]]


def _picking(template: StepTemplate, core: CoreState) -> dict[str, int]:
    step = template.step
    assert isinstance(step, Indexed)
    way = structs.IN_TURN if isinstance(step, Pack) else structs.BY_ELEMENT if step.indices[1:] else structs.BY_ROW
    sizes = (max(core.value(size), 0) for size in (*template.shape, *step.table.shape))
    return {"picking": way, **dict(zip(("pick_rows", "pick_cols", "table_rows", "table_cols"), sizes))}


def _undefined_elements(touch: MemoryAccess, offsets: Offsets, runs: Offsets) -> Mask:
    """Which of the elements at these offsets have a bit in one of the runs of a question."""
    bits, (starts, stops) = touch.access.dtype.bits, runs[:, 1:].T + touch.footprint.start
    first, end = offsets * bits >> 3, (offsets + 1) * bits + 7 >> 3
    run = np.searchsorted(stops, first, "right")
    meets = run < np.searchsorted(starts, end)
    if bits < 8:
        meets &= np.append(runs[:, 0], 0)[run] >> (offsets * bits & 7) & (1 << bits) - 1 != 0
    return np.asarray(meets)


def _spoilt_runs(touch: MemoryAccess, offsets: Offsets) -> Offsets:
    """The elements at these offsets, as `structs.Answer` has them."""
    bits = touch.access.dtype.bits
    pattern = scattered(bits, offsets)
    assert pattern
    starts, stops, masks = pattern.starts, pattern.stops, np.full(len(pattern.starts), structs.ALL_BITS)
    if bits < 8:
        of_bytes = np.zeros(pattern.span, np.int64)
        np.bitwise_or.at(of_bytes, (offsets * bits >> 3) - pattern.first, (1 << bits) - 1 << (offsets * bits & 7))
        edges = np.flatnonzero(np.diff(of_bytes, prepend=0, append=0))
        starts, stops, masks = (
            each[of_bytes[edges[:-1]] != 0] for each in (edges[:-1], edges[1:], of_bytes[edges[:-1]])
        )
    shift = pattern.first - touch.footprint.start
    return np.append(len(starts), np.stack([starts + shift, stops + shift, masks], axis=1))


def _placed(plan: StepPlan, core: CoreState) -> list[MemoryAccess]:
    def placed(touch: MemoryAccess) -> MemoryAccess:
        start, pattern = touch.footprint
        footprint = Footprint(start + core.value(touch.access.base), pattern)
        return replace(touch, memory=touch.access.space, footprint=footprint)

    return list(map(placed, plan.touches.values()))


def report_overlaps(record: LoggedStep, touches: list[MemoryAccess], findings: Findings) -> bool:
    assert isinstance(record.template.step, Map)
    check_overlaps(record.core(), record.template.step, touches, findings)
    return bool(findings.by_key)


class _Guessing(Undefined):
    """A propagation of undefined elements that works without values.

    Where the observer would look at values to see what is chosen, and they are not at hand, either choice counts.
    """

    def __init__(
        self, core: CoreState, loads: Mapping[Access, Mask], variables: Container[Var], computed: bool, is_live: bool
    ) -> None:
        super().__init__(core, loads, variables, computed)
        self._is_live, self.has_guessed = is_live, False

    def _select(self, condition: Formula, shape: tuple[int, int], unsure: Mask, a: Mask, b: Mask) -> Mask:
        scalars = [node.data for node in condition.nodes if node.op == "scalar" and isinstance(node.data, Expr)]
        looks = self.computed if any(condition.loads()) else not all(each in self.core.variables for each in scalars)
        if self._is_live or not looks:
            return super()._select(condition, shape, unsure, a, b)
        self.has_guessed |= bool(((a ^ b) & ~unsure).any())
        return unsure | a | b


def _elements(record: LoggedStep, plan: StepPlan, core: CoreState, access: Access) -> tuple[Offsets, Mask]:
    """The offset of the element at each position of an access, and the positions that have one."""
    step = record.template.step
    if plan.picks and isinstance(step, Indexed) and access is step.table:
        offsets = np.zeros(plan.picks.chosen.shape, np.int64)
        offsets[plan.picks.chosen] = plan.picks.offsets
        return offsets, plan.picks.chosen
    return core.place(access).offsets(), np.ones((1, 1), np.bool_)
