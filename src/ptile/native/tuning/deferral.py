"""The pass `defer`: undoes software pipelining, by filling a tile again just before it is read.

A double-buffered kernel loads a tile in one trip and reads it in a later one. Which load a read sees then depends on
counters and addresses in ways that no proof covers in general, so the code finds out as it runs. It keeps a
`TileLedger` of which formula over the arguments each tile holds, and strikes out an entry when its tile or its source
is written. Before the read, it looks the tile up and writes that formula to it once more. That changes no byte. But now
the read has a known source in its own trip, and the earlier write has no reader, so the other passes remove both
writes.

That the entry will be there is a guess. Before each launch, `native.rehearsal` runs the scalar code alone to test every
guess, and the kernel is compiled again without one that fails. So the pass needs control flow and addresses that do not
depend on what the kernel computes.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any, NamedTuple

from ptile.ir import steps
from ptile.ir.access import Access, Axis
from ptile.ir.analysis import assignments, steps_in, targets_of, variables_in, with_sources
from ptile.ir.expr import Value, Var, all_of, kind_of, product, same
from ptile.ir.formulas import Formula, load
from ptile.ir.program import Assign, Call, Program, walk
from ptile.ir.steps import ExpandedCall
from ptile.ir.tensor import ArrayParam
from ptile.native.tuning.assumptions import Setting, Sharing
from ptile.native.tuning.flow import COMPUTING, FlowEvent, VisibleRead
from ptile.native.tuning.forward import moved, operations
from ptile.native.tuning.regions import Region
from ptile.native.tuning.steps import Expect, Forget, Idle, Recall, Remember, TileLedger, identical, repeats

_MOST_LOADS = 4
_MOST_READS = 64  # that are deferred in one round; each costs the driver a look-up

Read = tuple[FlowEvent, Region]


def can_rehearse(program: Program, events: Sequence[FlowEvent], sharing: Sharing) -> bool:
    """Whether no branch, loop or address depends on memory that the kernel writes, or on a poll."""

    def is_repeatable(event: FlowEvent) -> bool:
        return isinstance(event.step, steps.Read | Recall) and all(sharing.is_steady(r.access) for r in event.reads)

    unsteady = {var for event in events if event.step and not is_repeatable(event) for var in event.assigns}
    return not unsteady or unsteady.isdisjoint(_steering(program))


def guesses_follow_data(program: Program, setting: Setting) -> bool:
    """Whether a scalar that is read from memory may decide if a guess holds.

    It cannot through an address in an array that is only read or only written, as the ledger never compares those.
    """
    every = list(steps_in(program))
    read, written = ({a.space for step in every for a in getattr(step, side)} for side in ("reads", "writes"))
    shared = {*setting.overlapping, *setting.twins, *setting.twins.values()}
    one_way = {space for space in read ^ written if isinstance(space, ArrayParam)} - shared
    return not _steering(program, one_way).isdisjoint(var for step in every for var in targets_of(step))


def _steering(program: Program, ignored: Collection[object] = ()) -> set[Var]:
    """The variables that branches, loops and accesses depend on, apart from the addresses in the `ignored` arrays."""
    control = [stmt for stmt in walk(program.body) if not isinstance(stmt, Assign | ExpandedCall)]
    accesses = (access for step in steps_in(program) for access in (*step.reads, *step.writes))
    parts = [(access.rows, access.cols) if access.space in ignored else access for access in accesses]
    deciding, values = (var for node in (*control, *parts) for var in variables_in(node)), assignments(program)
    return with_sources(deciding, values)


def _geometry(axis: Axis) -> tuple[Value, ...]:
    return *axis.strides, *axis.sizes, axis.start


def _with_geometry(axis: Axis, values: Iterator[Any]) -> Axis:
    strides, sizes = (tuple(next(values) for _ in part) for part in (axis.strides, axis.sizes))
    return replace(axis, strides=strides, sizes=sizes, start=next(values))


def _is_rectangle(access: Access) -> bool:
    """Whether its rows are runs of whole bytes, with one distance between them."""
    return (
        access.dtype.bits >= 8
        and not access.rows.sizes
        and same((access.rows.start, *_geometry(access.cols)), (0, 1, 0))
    )


def _form(event: FlowEvent, sharing: Sharing) -> Hashable | None:
    """For a map that fills a tile from the arguments alone: what it has in common with others that differ in values."""
    step = event.step
    if type(step) is not steps.Map or event.lost or not sharing.is_private(event.writes[0]):
        return None
    dst, loads = step.dst, step.reads
    layout = tuple(map(_geometry, (dst.rows, dst.cols)))
    if dst.dtype.bits < 8 or not all(isinstance(n, int) for part in layout for n in part):
        return None
    if (
        not all(n > 0 for axis in (dst.rows, dst.cols) for n in (*axis.strides, *axis.sizes))
        or dst.rows.start
        or dst.cols.start
    ):
        return None
    if not 0 < len(loads) <= _MOST_LOADS or not all(isinstance(access.space, ArrayParam) for access in loads):
        return None
    changing = [access for access in loads if not sharing.is_steady(access)]
    if len(changing) > 1 or not all(_is_rectangle(access) and sharing.sees_every_write(access) for access in changing):
        return None
    numbers = {node: number for number, node in enumerate(step.value.nodes)}
    if any(node.op in ("row", "col") for node in numbers):
        return None

    def detail(node: Formula) -> Hashable:
        if node.op != "load":
            return None if node.op == "scalar" else repr(node.data)
        axes = node.data.rows, node.data.cols
        kinds = ((len(a.strides), a.usually_dense, same(a.strides[0], 1), repeats(a)) for a in axes)
        return node.data in changing and node.data.space, *kinds

    formula = tuple((node.op, node.dtype, tuple(numbers[arg] for arg in node.args), detail(node)) for node in numbers)
    return dst.space, dst.dtype.bits, layout, formula


def _values(step: Any) -> list[Value | Access]:
    """What may differ between maps of one form. An access stands for its address."""
    values: list[Value | Access] = [*step.dst.shape]
    for node in step.value.nodes:
        if node.op == "load":
            values += [node.data, *_geometry(node.data.rows), *_geometry(node.data.cols)]
        elif node.op == "scalar":
            values.append(node.data)
    return values


def _with_values(step: steps.Map, given: Sequence[Any]) -> Formula:
    """The map's formula, with these in place of its `_values`."""
    values = iter(given[2:])

    def rebuilt(node: Formula) -> Formula:
        if node.op != "load":
            return replace(node, data=next(values)) if node.op == "scalar" else node
        base, rows, cols = next(values), _with_geometry(node.data.rows, values), _with_geometry(node.data.cols, values)
        return load(replace(node.data, base=base, rows=rows, cols=cols))

    return step.value.rewritten(rebuilt)


def _is_transposed(read: Access, written: Access) -> bool | None:
    """Whether a read takes a tile's elements as they were written, or as their transpose. None if it does neither."""
    for transposed, access in ((False, read), (True, read.T)):
        pairs = (access.rows, written.rows), (access.cols, written.cols)
        if read.dtype.bits == written.dtype.bits and all(same(_geometry(a)[:-1], _geometry(b)[:-1]) for a, b in pairs):
            return transposed
    return None


class Recipe(NamedTuple):
    """The maps of one form, of which `model` is the first. `varying` are the positions of the values that differ."""

    number: int
    model: FlowEvent
    varying: list[int]


class Deferrer:
    """Finds the reads whose tiles were filled in an earlier trip, and adds the steps that fill them again.

    The instructions in `refused` are those about which a guess has proved wrong.
    """

    def __init__(self, events: Sequence[FlowEvent], sharing: Sharing, refused: Collection[Call]) -> None:
        self._events, self._sharing, self._refused = events, sharing, refused
        inexact = [
            event for event in events if any(use.origin is None and _is_working(use.reader) for use in event.uses)
        ]
        self._forms = {event: form for event in inexact if (form := _form(event, sharing))}
        self._fills: dict[Read, list[FlowEvent]] = {}
        for event in self._forms:
            for use in event.uses:
                if use.origin is None and _is_working(use.reader):
                    self._fills.setdefault((use.reader, use.region), []).append(event)
        self.reads = [read for group in self._groups() for read in self._worth_deferring(group)][:_MOST_READS]

    def _groups(self) -> Iterator[list[Read]]:
        """The reads that are linked by the fills that they see. Those fills go only if all of a group are deferred."""
        left = dict(self._fills)
        while left:
            group, seen = [], set[FlowEvent]()
            pending = [next(iter(left))]
            while pending:
                if fills := left.pop(read := pending.pop(), None):
                    group.append(read)
                    pending += [(use.reader, use.region) for fill in set(fills) - seen for use in fill.uses]
                    seen.update(fills)
            yield sorted(group, key=lambda read: read[0].position)

    def _worth_deferring(self, group: list[Read]) -> list[Read]:
        """The reads that need a fill of their own, or none if any of them looks like a bad guess."""
        chosen: list[Read] = []
        for reader, region in group:
            if not any(_follows(reader, first) and region.same_as(other) for first, other in chosen[-_MOST_LOADS:]):
                if not self._looks_pipelined(reader, region):
                    return []
                chosen.append((reader, region))
        # A tile that one inner loop fills and another reads is staged on purpose, as in a transposition.
        pairs = ((reader, fill) for reader, region in chosen for fill in self._fills[reader, region])
        return chosen if any(fill.loops and _follows(reader, fill) for reader, fill in pairs) else []

    def _looks_pipelined(self, reader: FlowEvent, region: Region) -> bool:
        fills, depth = self._fills[reader, region], len(reader.loops)
        model = fills[0].step
        assert reader.issue is not None and isinstance(model, steps.Map)
        if not isinstance(reader.step, COMPUTING) or reader.issue.call in self._refused or region.repeats:
            return False
        if len({self._forms[fill] for fill in fills}) > 1 or _is_transposed(region.access, model.dst) is None:
            return False
        others = [seen for seen in reader.sees[region] if seen.event not in fills]
        for seen in reader.sees[region]:  # earlier in this trip, only a load under a condition may write this very tile
            is_fresh = not seen.stale and seen.event.loops[:depth] == reader.loops and seen.region.base == region.base
            if is_fresh and (seen.certain or seen.event not in fills or operations(model.value)):
                return False
        if any(fill.loops[:depth] == reader.loops for fill in fills):
            return True
        # In an inner loop, a tile that is also written is an accumulator, and one that is computed is worth keeping.
        return any(fill.loops for fill in fills) and not others and not operations(model.value) and _only_copies(reader)

    def run(self) -> None:
        changing = {var for event in self._events for var in event.assigns}
        alike: dict[Hashable, dict[FlowEvent, list[Any]]] = defaultdict(dict)
        for fill in (fill for read in self.reads for fill in self._fills[read]):
            alike[self._forms[fill]][fill] = _values(fill.step)
        recipes = {}
        for number, (form, fills) in enumerate(alike.items(), 1):
            fixed = [
                not isinstance(first, Access) and all(same(first, other) for other in others)
                and changing.isdisjoint(variables_in(first))
                for first, *others in zip(*fills.values())
            ]  # fmt: skip
            recipes[form] = Recipe(number, next(iter(fills)), [k for k, is_fixed in enumerate(fixed) if not is_fixed])
        ledger = TileLedger(max(len(recipe.varying) for recipe in recipes.values()))
        noted = {fill: (recipes[form], values) for form, fills in alike.items() for fill, values in fills.items()}
        self._note_writes(ledger, noted)
        for reader, region in self.reads:
            self._fill_again(ledger, recipes[self._forms[self._fills[reader, region][0]]], reader, region)

    def _note_writes(self, ledger: TileLedger, noted: dict[FlowEvent, tuple[Recipe, list[Any]]]) -> None:
        sharing = self._sharing
        tiles = {(region.space, region.spans): region for fill in noted for region in fill.writes}.values()
        sources = {fill: next((r for r in fill.reads if not sharing.is_steady(r.access)), None) for fill in noted}
        arrays = {region.space for region in sources.values() if region}
        padding = None
        for event, following in zip_longest(self._events, self._events[1:]):
            if event in noted:
                (recipe, values), source = noted[event], sources[event]
                given, padded = tuple(values[k] for k in recipe.varying), _with_padding(event, following)
                area, padding = (padded, following) if padded else (event.writes[0].access, None)
                event.after.append(Remember(ledger, recipe.number, area, given, source.access if source else None))
                continue
            for region in () if event is padding else event.writes:
                if region.space in arrays:
                    event.after.append(Forget(ledger, region.access, not _is_rectangle(region.access)))
                elif any(region.may_meet(tile) for tile in tiles):
                    event.after.append(Forget(ledger, region.access, not region.grows))

    def _fill_again(self, ledger: TileLedger, recipe: Recipe, reader: FlowEvent, region: Region) -> None:
        model, wanted = recipe.model.step, region.access
        assert isinstance(model, steps.Map) and reader.issue is not None
        values: list[Any] = _values(model)
        arrays = tuple(values[k].space if isinstance(values[k], Access) else None for k in recipe.varying)
        for k in recipe.varying:
            values[k] = Var("recalled", "int" if isinstance(values[k], Access) else kind_of(values[k]))
        found, offset = Var("recipe"), Var("offset")
        transposed = bool(_is_transposed(wanted, model.dst))
        part = wanted.T if transposed else wanted
        is_whole = _is_whole_tile(region, recipe.model.writes[0])
        (row, col), rest = ((0, 0), offset) if is_whole else _position(offset, model.dst)
        row, col = row + part.rows.start, col + part.cols.start
        inside = row >= 0, col >= 0, row + part.rows.count <= values[0], col + part.cols.count <= values[1]
        holds = all_of(found == recipe.number, rest == 0, *inside)
        formula = moved(_with_values(model, values), VisibleRead(reader, region, (row, col), transposed))
        targets = (found, offset, *(values[k] for k in recipe.varying))
        reader.before += [Recall(ledger, wanted, targets, arrays), Expect(holds, reader.issue.call)]
        reader.before.append(steps.Map(replace(wanted), formula))
        for source in formula.loads():
            if not self._sharing.is_steady(source):
                self._store_in_place(reader, source)

    def _store_in_place(self, reader: FlowEvent, source: Access) -> None:
        """Guesses that the trip's next store to the array goes where the tile came from, so that the two can fuse."""
        assert reader.issue is not None
        for event in self._events[reader.position :]:
            if event.loops != reader.loops:
                return
            if type(step := event.step) is steps.Map and step.dst.space is source.space:
                if _is_rectangle(step.dst) and _is_rectangle(source) and not step.atomic:
                    same_place = all_of(
                        step.dst.base == source.base, step.dst.rows.strides[0] == source.rows.strides[0]
                    )
                    event.before.append(Expect(same_place, reader.issue.call))
                    rows = replace(step.dst.rows, strides=source.rows.strides)
                    event.step = replace(step, dst=replace(step.dst, base=source.base, rows=rows))
                return


def _with_padding(fill: FlowEvent, following: FlowEvent | None) -> Access | None:
    """All that a load writes, if its next step pads the columns or the rows. That leaves the fill's elements alone."""
    if following is None or following.issue is not fill.issue or type(following.step) is not steps.Map:
        return None
    filled, pad = fill.writes[0].access, following.step.dst
    for area in (filled, filled.T):
        if identical(pad, area.window(0, area.cols.count, area.rows.count, pad.cols.count)):
            return area.sized(area.rows.count, area.cols.count + pad.cols.count)
    return None


def _is_working(event: FlowEvent) -> bool:
    return not isinstance(event.step, Idle)


def _follows(later: FlowEvent, earlier: FlowEvent) -> bool:
    return later.loops[: len(earlier.loops)] == earlier.loops


def _only_copies(event: FlowEvent) -> bool:
    step = event.step
    is_move = isinstance(step, steps.Map) and isinstance(step.dst.space, str) and not operations(step.value)
    return is_move or isinstance(step, steps.Matmul)


def _is_whole_tile(read: Region, written: Region) -> bool:
    """Whether a read may be as large as the write, so that it probably starts where that did."""
    sizes = (sorted(region.facts.highest(line.length) for line in region.lines) for region in (read, written))
    return all(own >= other for own, other in zip(*sizes))


def _position(offset: Value, tile: Access) -> tuple[tuple[Value, Value], Value]:
    """The row and column of the fractal, or the element, at so many bytes into a tile; and the bytes left over."""
    axes: Any = tile.rows, tile.cols
    position: list[Value] = [0, 0]
    for k in sorted((0, 1), key=lambda k: -axes[k].strides[-1]):
        count, offset = divmod(offset, axes[k].strides[-1] * tile.dtype.bits // 8)
        position[k] = count * product(axes[k].sizes)
    return (position[0], position[1]), offset
