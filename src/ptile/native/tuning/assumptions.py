"""What a program's code may take for granted about the memory that it runs on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ptile.ir import steps
from ptile.ir.access import Access, Axis
from ptile.ir.analysis import variables_in
from ptile.ir.expr import Value, Var, evaluated
from ptile.ir.formulas import Formula
from ptile.ir.program import Program
from ptile.ir.tensor import ArrayParam
from ptile.machine.enums import TileType
from ptile.machine.targets import SECOND_VEC
from ptile.native.tuning.flow import FlowEvent
from ptile.native.tuning.regions import Region
from ptile.native.tuning.switches import Passes
from ptile.runtime.scheduler import needs_scheduler

_VECTOR_SPACES = (TileType.Vec, SECOND_VEC)  # a vector core calls either of them `Vec`


@dataclass(frozen=True)
class Setting:
    """The facts about a launch's arrays that code is specialised for. Each new setting is compiled once, so it has
    only those `sizes` with which a part of an array just fills a tile.

    `unit_strides` are the strides that are 1. An `overlapping` array may share bytes with another, where one of the two
    is written, or with itself. `twins` gives, for an argument that repeats another exactly, that other one.
    `equals` gives the same for integers that say where their elements lie.
    """

    passes: Passes = frozenset()
    unit_strides: frozenset[Var] = frozenset()
    overlapping: frozenset[ArrayParam] = frozenset()
    twins: Mapping[ArrayParam, ArrayParam] = field(default_factory=dict)
    equals: Mapping[Var, Var] = field(default_factory=dict)
    sizes: Mapping[Var, int] = field(default_factory=dict)

    def specialised(self, access: Access) -> Access:
        """The access, with what is known of its strides and sizes."""
        if self.sizes:
            access = replace(access, rows=self._sized(access.rows), cols=self._sized(access.cols))
        if not isinstance(access.space, ArrayParam):
            return access
        array = self.twins.get(access.space, access.space)
        renamed: dict[Value, Value] = dict(zip(access.space.strides, array.strides))

        def axis(old: Axis) -> Axis:
            strides = tuple(1 if isinstance(s, Var) and s in self.unit_strides else s for s in old.strides)
            sparse = isinstance(strides[0], Var) and strides[0] in renamed
            strides = tuple(renamed.get(s, self.equals.get(s, s)) if isinstance(s, Var) else s for s in strides)
            return replace(old, strides=strides, usually_dense=old.usually_dense and not sparse)

        return replace(access, space=array, rows=axis(access.rows), cols=axis(access.cols))

    def _sized(self, axis: Axis) -> Axis:
        def known(value: Value) -> Value:
            return evaluated(self.sizes.get, value) if self.sizes.keys() >= set(variables_in(value)) else value

        return replace(axis, count=known(axis.count), start=known(axis.start))


class Sharing:
    """Answers aliasing questions for one core's program: whether another core or another argument can touch the same
    bytes.
    """

    def __init__(self, program: Program, cores: Mapping[Program, Sequence[FlowEvent]], setting: Setting) -> None:
        self._overlapping, self._core = setting.overlapping, program.core
        events = [event for own in cores.values() for event in own]
        self._read = {region.space for event in events for region in event.reads}
        self._written = {region.space for event in events for region in event.writes}
        others = [event for core, own in cores.items() if core is not program for event in own]
        on_chip = (r for event in others for r in event.reads + event.writes if not isinstance(r.space, ArrayParam))
        self._foreign = list({(region.space, region.spans): region for region in on_chip}.values())
        self._alone = not needs_scheduler(tuple(cores))

    def is_private(self, region: Region) -> bool:
        """Whether it is on-chip memory that no other core reaches."""
        if isinstance(region.space, ArrayParam):
            return False
        if self._core and (self._core == "vector") != (region.space in _VECTOR_SPACES):
            return False
        spaces = _VECTOR_SPACES if region.space in _VECTOR_SPACES else (region.space,)
        return not any(other.space in spaces and region.shares_addresses(other) for other in self._foreign)

    def is_steady(self, access: Access) -> bool:
        """Whether it is an argument that stays as it is during the launch."""
        space = access.space
        return isinstance(space, ArrayParam) and space not in self._written and space not in self._overlapping

    def sees_every_write(self, access: Access) -> bool:
        """Whether its array changes, while a block runs, only by that block's writes to this very argument."""
        return self._alone and access.space not in self._overlapping

    def is_write_only(self, access: Access) -> bool:
        space = access.space
        return isinstance(space, ArrayParam) and space not in self._read and space not in self._overlapping

    def may_meet(self, a: Region, b: Region) -> bool:
        if isinstance(a.space, ArrayParam):
            return a.space is b.space or (a.space in self._overlapping and b.space in self._overlapping)
        return a.may_meet(b)

    def may_overlap_itself(self, event: FlowEvent) -> bool:
        """Whether it may write a byte twice.

        A view with strides of its own may, and comes with an `AvoidGaps`. But a `tstore` refuses that unless it adds.
        """
        assert event.issue is not None
        is_refused = event.issue.call.op == "tstore" and isinstance(event.step, steps.Map) and not event.step.atomic
        own_strides = not is_refused and any(isinstance(step, steps.AvoidGaps) for step in event.issue.steps)
        return any(
            isinstance(r.space, ArrayParam) and (own_strides or r.space in self._overlapping) for r in event.writes
        )

    def allows_in_place(self, event: FlowEvent, formula: Formula) -> bool:
        """Whether the event may compute the formula, given that this reads the very elements that the event writes."""
        step = event.step
        if not isinstance(step, steps.Map) or self.may_overlap_itself(event):
            return False
        in_argument = [a for a in formula.loads() if isinstance(a.space, ArrayParam) and a.space is step.dst.space]
        return all(map(step.dst.same_elements, in_argument))
