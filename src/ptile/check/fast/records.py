"""What a logging program tells the judge of each statement."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple, get_args

from ptile.check.accesses import Site, sites_of
from ptile.check.contents import named_after_roots
from ptile.check.fast import structs
from ptile.check.fast.recording import Doubt, LoggingPrograms, LogSource, Pause, added, require_known
from ptile.check.fast.templates import StepTemplate, operands_in
from ptile.check.fifos import Ring, ring_of
from ptile.check.pipes import NUMBERS
from ptile.check.relevance import relevant_steps
from ptile.check.twin_cores import are_twins
from ptile.check.undefined import control_of
from ptile.ir.access import Access, Axis
from ptile.ir.analysis import assignments, reachable, steps_in, variables_in
from ptile.ir.expr import Expr, Var, all_of, select
from ptile.ir.formulas import Formula, const, where
from ptile.ir.indexed_steps import Gather, Indexed, Lookup, Verify
from ptile.ir.program import Assign, Body, For, Program, Stmt, While, walk
from ptile.ir.ranks import Communication, Notify, Poll
from ptile.ir.steps import Audience, Await, ExpandedCall, Flush, Map, Order, Read, Signal, Step
from ptile.ir.tensor import ArrayParam
from ptile.machine.dtypes import i64
from ptile.machine.enums import Phase, TileType
from ptile.native.subset import WORD, Arena
from ptile.passes.tile_families import families

_NEVER = structs.EXACT + 1
INDICES = "indices"  # the buffer in which a step's indices are left for `picks`
PICKS_UP_TO = Var("picks_up_to")
_MOST_SCALARS = 62  # of one step that may be undefined, as each has a bit in a word


class Variety(NamedTuple):
    """What a kernel's logging programs depend on.

    `groups` gives each argument the first of those that overlap it. If the programs are `watching`, they also compute
    the values that the observer would look at, given whether it computes all `values`. Those that are `guided` compute
    all values too if it does.
    """

    groups: tuple[tuple[ArrayParam, ArrayParam], ...]
    unwritten: frozenset[ArrayParam]
    constant: frozenset[ArrayParam]
    guided: bool = False
    watching: bool = False
    values: bool = False


class CheckLogging(LoggingPrograms):
    """Logs the shapes and the addresses of each step's accesses.

    The observer computes the steps that are `relevant` even without values. `scalars` numbers, from 1, the variables
    that may be undefined. `sites` and `templates` go by the instructions and the steps of the sources.
    """

    def __init__(self, program: Program, lowered: tuple[Program, ...], variety: Variety) -> None:
        require_known(lowered)
        family, groups = families(program), dict(variety.groups)
        named = [replace(each, tiles=named_after_roots(each.tiles, family)) for each in lowered]
        self.sites = {site.stmt: site for each in named for site in sites_of(each, each.body)}
        self.relevant, self._constant = relevant_steps(lowered, groups), variety.constant
        self._has_twins = len(lowered) > 1 and are_twins(lowered)
        wanted = self._steps_that_need_values() if variety.watching else ()
        self.watched = {step for step in wanted if variety.values or step in self.relevant}
        super().__init__(lowered, groups, self.watched)
        reads = [step for step in steps_in(*lowered) if isinstance(step, Read)]
        self._unknown = _derived(lowered, (read for read in reads if read not in self.computed))
        doubtful = (read for read in reads if any(access.space not in self._constant for access in read.reads))
        self.scalars = {variable: k for k, variable in enumerate(_derived(lowered, doubtful), 1)}
        self.templates: dict[Step, StepTemplate] = {}
        self.places: dict[str, int] = {}
        self.rings: dict[Hashable, int] = {}
        self.arena, self.index_room = Arena(), 0
        self._most_positions = max((max(t.spec.nbytes, t.spec.rows * t.spec.cols) for t in program.tiles), default=0)
        self.polled: dict[Step, frozenset[ArrayParam]] = {}  # the steps that a guide follows, and what each polls

    def _steps_that_need_values(self) -> Iterator[Step]:
        """Those that choose between values, and the writes that both vector cores may make."""
        for site in self.sites.values():
            for step in site.stmt.steps if isinstance(site.stmt, ExpandedCall) else ():
                nodes = (node for part in vars(step).values() if isinstance(part, Formula) for node in part.nodes)
                leaves = (leaf for node in nodes if node.op == "select" for leaf in node.args[0].nodes)
                if any(leaf.op == "load" or isinstance(leaf.data, Expr) for leaf in leaves) or self._twin(site, step):
                    yield step

    def _twin(self, site: Site, step: Step) -> int:
        """`Watcher._may_repeat`."""
        if site.program.core != "vector" or type(step) is not Map or step.atomic:
            return structs.NO_TWIN
        is_global = isinstance(step.dst.space, ArrayParam)
        if site.is_push:
            return structs.TWIN * is_global
        return structs.TWIN_IF_COMPUTED * (self._has_twins and (is_global or step.dst.space == TileType.Mat))

    def _body(self, body: Body, owner: Stmt | None) -> Body:
        """Its first record also stands for its statements that are no instructions."""
        first, opening = len(self.sources), []
        if isinstance(owner, For) and (self.scalars or any(isinstance(stmt, ExpandedCall) for stmt in walk(body))):
            depth = len(self.sites[owner].loops)
            opening.append(added(self._log(LogSource({"kind": structs.TRIP, "depth": depth}), owner.var)))
        elif body and not isinstance(body[0], ExpandedCall):
            opening.append(added(self._log(LogSource({"kind": structs.PASS}))))
        logged = (*opening, *super()._body(body, owner))
        if body:
            self.sources[first].covers += [stmt for stmt in body if not isinstance(stmt, ExpandedCall)]
        is_tested = body is owner.head if isinstance(owner, While) else getattr(owner, "until", False) is not False
        return (*logged, *map(added, self._steering(owner))) if owner and is_tested else logged

    def _statement(self, stmt: Stmt) -> Iterator[Stmt]:
        if isinstance(stmt, Assign):
            yield from map(added, self._assigning(zip(stmt.targets, stmt.values)))
        else:
            yield from map(added, self._steering(stmt))
        yield from super()._statement(stmt)

    def _doubtful(self, variables: Iterable[Var]) -> list[int]:
        return [self.scalars[each] for each in dict.fromkeys(variables) if each in self.scalars] if self.scalars else []

    def _listed(self, numbers: list[int]) -> int:
        return self.arena.words([len(numbers), *numbers]) if numbers else 0

    def _place(self, stmt: Stmt) -> int:
        return self.places.setdefault(self.sites[stmt].key, len(self.places))

    def _steering(self, stmt: Stmt) -> Iterator[Step]:
        """For an instruction, this record comes before its checks, and opens its visit."""
        if numbers := self._doubtful(control_of(stmt)):
            known = {"kind": structs.STEER, "scalars": self._listed(numbers), "place": self._place(stmt)}
            yield self._log(LogSource(known | {"opens": structs.COARSE * isinstance(stmt, ExpandedCall)}, steered=stmt))

    def _assigning(self, pairs: Iterable[tuple[Var, object]]) -> Iterator[Step]:
        lists = [(self.scalars[to], self._doubtful(variables_in(value))) for to, value in pairs if to in self.scalars]
        if lists:
            words = [word for target, numbers in lists for word in (target, self._listed(numbers))]
            yield self._log(LogSource({"kind": structs.ASSIGN, "scalars": self.arena.words([len(lists), *words])}))

    def _steps(self, issue: ExpandedCall) -> Iterator[Step]:
        """Each instruction has a record, and the first opens its visit."""
        first = len(self.sources)
        steps = [*self._counting(issue), *super()._steps(issue)]
        if len(self.sources) == first:
            steps.insert(0, self._log(LogSource({"kind": structs.PASS})))
        own, place = self.sources[first:], self._place(issue)
        for source in own:
            source.issue, source.fields["place"] = issue, place
        is_needed = any(source.fields["kind"] in (structs.WORK, structs.ITEM) for source in own)
        if not self._doubtful(control_of(issue)):
            own[0].fields["opens"] = structs.COARSE if is_needed else structs.EXACT * bool(issue.steps)
        own[0].covers.append(issue)
        return iter(steps)

    def _ring(self, ring: Ring) -> int:
        return self.rings.setdefault(ring, len(self.rings) + 1)

    def _fifo_fields(self, site: Site) -> dict[str, int]:
        return {"ring": self._ring(ring_of(site)), "is_push": site.name == "tpush"} if site.fifo else {}

    def _counting(self, issue: ExpandedCall) -> Iterator[Step]:
        site = self.sites[issue]
        if site.fifo and site.name in ("tpush", "tpop") and issue.steps:
            known = {"kind": structs.ITEM, "has_tile": "tile" in issue.call.arguments, "slot_count": site.fifo.slot_num}
            yield self._log(LogSource(known | self._fifo_fields(site)))
        elif site.fifo and site.name == "close_fifo" and issue.steps:
            fifo, direction = ring_of(site)
            yield self._log(LogSource({"kind": structs.CLOSE, "ring": self._ring((fifo, not direction))}))

    def _records(self, issue: ExpandedCall, step: Step) -> Iterator[Step]:
        site = self.sites[issue]
        if isinstance(step, Poll):
            return
        if isinstance(step, Order):
            yield self._log(LogSource(self._order(step), issue, step), step.when, step.id)
        elif isinstance(step, Signal):
            known = {"kind": structs.SIGNAL, "audience": get_args(Audience).index(step.audience), "credit": step.credit}
            known |= {"pipe": NUMBERS[step.pipe]} | self._fifo_fields(site)
            yield self._log(LogSource(known, issue, step), step.when, step.id)
        elif isinstance(step, Await):
            known = {"kind": structs.AWAIT, "pipe": NUMBERS[step.pipe], "from_peer": step.from_peer}
            yield self._log(LogSource(known, issue, step), step.when, step.id)
        elif isinstance(step, Flush):
            if step.array is None:
                yield self._log(LogSource({"kind": structs.FLUSH_ALL}))
            elif step.array not in self._constant:
                yield self._log(LogSource({"kind": structs.FLUSH_LINE}), self.spaces[step.array], step.byte)
        elif self._may_go_wrong(step):
            yield from self._work(site, issue, step)
        elif isinstance(step, Read):
            yield from self._assigning([(step.target, 0)])

    def _may_go_wrong(self, step: Step) -> bool:
        if any(access.space not in self._constant for access, _ in operands_in(step)):
            return True
        return isinstance(step, Read | Verify) and bool(self._doubtful(variables_in(step)))

    def _work(self, site: Site, issue: ExpandedCall, step: Step) -> Iterator[Step]:
        template = self.templates[step] = StepTemplate(step, self._constant, self._unknown)
        picks, scalars = _NEVER, self._doubtful(variables_in(step))
        if isinstance(step, Indexed) and step.table.space not in self._constant:
            picks = structs.EXACT if isinstance(step, Gather) and step.table.tile else structs.COARSE
            yield from self._indexing(step, picks)
        if len(scalars) > _MOST_SCALARS:
            raise Doubt(f"{site.name} uses too many scalars")
        known = {
            "kind": structs.WORK,
            "pipe": NUMBERS[step.pipe if isinstance(step, Communication) else issue.pipe],
            "communication": structs.SIGNAL_WORD
            if isinstance(step, Notify)
            else structs.FAR * isinstance(step, Communication),
            "is_polled": step in self.polled,
            "key_length": template.key_length,
            "bases_end": template.bases_end,
            "picks": picks,
            "is_watched": step in self.watched,
            "is_relevant": step in self.relevant,
            "twin": self._twin(site, step),
            "transfer": {"tload": structs.LOAD, "tstore": structs.STORE}.get(site.name, 0),
            "phased": site.phase is not None,
            "final": site.phase == Phase.Final,
            "sets": self.scalars.get(step.target, 0) if isinstance(step, Read) else 0,
            "scalars": self._listed(scalars),
        }
        yield self._log(LogSource(known | self._fifo_fields(site), issue, step), *template.values)
        if picks != _NEVER or step in self.watched:
            yield Pause(step=step)

    def _indexing(self, step: Indexed, closeness: int) -> Iterator[Step]:
        """Steps that leave the indices for `picks`, if the launch is judged so closely and they fit."""
        self.index_room, (rows, cols) = self._most_positions, step.shape
        is_wanted = all_of(closeness <= PICKS_UP_TO, rows > 0, cols > 0, rows * cols <= self.index_room)
        rows, cols = select(is_wanted, rows, 0), 1 if isinstance(step, Lookup) and step.col is None else cols
        for k, index in enumerate(step.indices):
            dst = Access(INDICES, i64, k * rows * cols * WORD, Axis(rows, (cols,)), Axis(cols, (1,)))
            yield Map(dst, index if isinstance(step, Lookup) else where(index, const(1, i64), 0))

    def undefined_scalars(self, step: Step, bits: int) -> set[Var]:
        """A step has a bit for each of its variables that may be undefined."""
        doubtful = (each for each in dict.fromkeys(variables_in(step)) if each in self.scalars) if bits else ()
        return {variable for k, variable in enumerate(doubtful) if bits >> k & 1}


def _derived(lowered: tuple[Program, ...], reads: Iterable[Read]) -> set[Var]:
    """The variables that these steps set, and those that are computed from them."""
    targets, users = [read.target for read in reads], defaultdict(list)
    sources: list[tuple[Var, list[Any]]] = [
        (step.target, [step.value]) for step in steps_in(*lowered) if isinstance(step, Read)
    ]
    for target, values in chain(assignments(*lowered).items(), sources) if targets else ():
        for variable in variables_in(tuple(values)):
            users[variable].append(target)
    return reachable(targets, users.__getitem__)
