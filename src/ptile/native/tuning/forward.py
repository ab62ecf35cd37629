"""The passes `drop`, `forward` and `fuse`: dead-store elimination, copy propagation and fusion, for tiles.

A write to a tile is needless if nothing reads it, or if each reader can compute the values itself. A reader can do so
if it sees no other write, and if the formula's sources and variables do not change between the two. The formula moves
with its roundings, so the result keeps its bits. Only tiles that no other core can reach are considered.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain

from ptile.ir import steps
from ptile.ir.access import Access
from ptile.ir.analysis import variables_in
from ptile.ir.expr import constant, minimum, same
from ptile.ir.formulas import Formula, const, load
from ptile.ir.tensor import ArrayParam
from ptile.machine.dtypes import bf16
from ptile.machine.enums import Pipe
from ptile.native.tuning.assumptions import Sharing
from ptile.native.tuning.flow import COMPUTING, FlowEvent, VisibleRead
from ptile.native.tuning.regions import Region
from ptile.native.tuning.steps import NARROW_ROW, Idle, Skipped, is_dense, repeats, with_formulas, without_repeats
from ptile.native.tuning.switches import Pass, Passes

_LONGEST = 192  # operations in a fused formula; beyond this it runs out of registers and compiles slowly
_MOST_LOADS = 10
_CHEAP = 3  # operations that cost less to repeat than to store and load, as widening and centring a row do
_TINY = 256  # bytes of a tile for which a call costs more than a short formula
_MOST_READERS = 4
_FURTHEST = 500  # events from a write to its reader, so that the cost of the pass stays linear
_WEIGHTS = {"exp": 20, "log": 30, "bitcast": 0}
_TO_BF16 = 5  # the weight of rounding
_SHORT = 8  # operations in a formula that has registers to spare for its numbers
_MOST_FIXED = 16  # sets of numbers that a program's routines are compiled for


def operations(formula: Formula) -> int:
    """About how many vector instructions it takes for each vector."""
    varying: set[Formula] = set()
    for node in formula.nodes:
        if node.op in ("load", "row", "col") or not varying.isdisjoint(node.args):
            varying.add(node)
    work = (node for node in varying if node.args)
    return sum(_TO_BF16 if (node.op, node.dtype) == ("convert", bf16) else _WEIGHTS.get(node.op, 1) for node in work)


def fix_numbers(events: list[FlowEvent]) -> None:
    """Makes constants of the numbers in long formulas.

    Elsewhere a number is a parameter, so that one routine serves for all its values. So it is in all but the first few
    long formulas that differ in their numbers, of which an unrolled loop may have thousands.
    """

    def fixed(node: Formula) -> Formula:
        number = constant(node.data) if node.op == "scalar" else None
        return node if number is None else const(number, node.dtype)

    alike: dict[tuple[str, ...], list[FlowEvent]] = defaultdict(list)
    for event in events:
        if isinstance(event.step, steps.Map | steps.Reduce) and operations(event.step.value) > _SHORT:
            scalars = (node for node in event.step.value.nodes if node.op == "scalar")
            alike[tuple(repr(constant(node.data)) for node in scalars)].append(event)
    for event in chain(*list(alike.values())[:_MOST_FIXED]):
        event.step = with_formulas(event.step, fixed)


def as_map(step: steps.Step) -> steps.Step:
    """A fold down the columns of a tile that has one row, as a map, which can be fused. Other steps are unchanged."""
    if type(step) is not steps.Reduce or step.axis or not same(step.dst.rows.count, minimum(step.length, 1)):
        return step
    if not any(a.tile and a.tile.spec.rows == 1 and not (repeats(a.rows) or a.cols.sizes) for a in step.reads):
        return step  # a row that is repeated says nothing of how many are folded
    total = steps.FOLDS[step.fold](steps.neutral(step.fold, step.value.dtype), step.value)
    result = step.result.rewritten(lambda node: total if node.op == "total" else node)
    return steps.Map(step.dst.sized(step.length, step.dst.cols.count), result)


def is_skipped(use: VisibleRead) -> bool:
    return isinstance(use.reader.step, Skipped)


def _skip(event: FlowEvent) -> None:
    assert event.step is not None
    event.step, event.reads, event.writes = Skipped(event.step), [], []


def _is_removable(event: FlowEvent, sharing: Sharing) -> bool:
    return isinstance(event.step, COMPUTING) and not event.lost and all(map(sharing.is_private, event.writes))


def drop_unread(events: list[FlowEvent], sharing: Sharing) -> None:
    """Skips the writes that nothing reads. It goes backwards, so that a whole chain of dead writes falls in
    one pass.
    """
    for event in reversed(events):
        if all(map(is_skipped, event.uses)) and _is_removable(event, sharing):
            _skip(event)


class Forwarder:
    """Substitutes the formula of a write into its readers, and skips the write.

    Writes are taken in source order, so a chain of operations gathers into its last one.
    """

    def __init__(self, events: list[FlowEvent], sharing: Sharing, passes: Passes) -> None:
        self.events, self.sharing, self.passes = events, sharing, passes

    def run(self) -> bool:
        """Whether another round may find more, because a formula's readers have been joined."""
        for event in self.events:  # from here on, a reader that is skipped has only handed its reads on
            event.uses = [use for use in event.uses if not is_skipped(use)]
        self._sinks = self._find_sinks()
        shared: list[FlowEvent] = []
        for event in self.events:
            if isinstance(event.step, COMPUTING):  # all that will move into it has done so by now
                event.step = without_repeats(event.step)
            step, uses = event.step, event.uses
            if type(step) is not steps.Map or not uses or step.dst.dtype.bits == 4:
                continue
            exact = all(use.origin and isinstance(use.reader.step, (*COMPUTING, steps.Read)) for use in uses)
            if not exact or not _is_removable(event, self.sharing):
                continue
            if not self._pays(event, step.value, uses):
                shared.append(event)
                continue
            formulas = [moved(step.value, use) for use in uses]
            if all(self._fits(event, use, new) and self._is_safe(event, use, new) for use, new in zip(uses, formulas)):
                for use, formula in zip(uses, formulas):
                    _substitute(use, formula, event.reads)
                _skip(event)
        return any(sum(not is_skipped(use) for use in event.uses) <= 1 < len(event.uses) for event in shared)

    def _find_sinks(self) -> dict[FlowEvent, FlowEvent]:
        """For each map whose values reach only one later map, by however many ways, that later one.

        Such a formula may be copied into all its readers, as the copies meet again there and are computed once.
        """
        sinks: dict[FlowEvent, FlowEvent] = {}
        sizes: Counter[FlowEvent] = Counter()
        for event in reversed(self.events):
            if type(event.step) is not steps.Map:
                continue
            sizes[event] = operations(event.step.value)
            ends = {sinks.get(use.reader, use.reader) for use in event.uses}
            whole = all(_is_whole(use) and not use.region.repeats for use in event.uses)
            if not whole or len(ends) != 1 or (sink := ends.pop()) not in sizes or sink.loops != event.loops:
                continue
            if sizes[sink] + sizes[event] <= _LONGEST and _is_removable(event, self.sharing):
                sinks[event] = sink
                sizes[sink] += sizes[event]
        return sinks

    def _pays(self, event: FlowEvent, formula: Formula, uses: list[VisibleRead]) -> bool:
        cost, loads = operations(formula), list(formula.loads())
        if (Pass.FUSE if cost else Pass.FORWARD) not in self.passes:
            return False
        if any(use.region.repeats for use in uses):  # a narrow tile's bias would keep its calls from merging
            is_copy = not cost and len(loads) == 1 and _is_plain(loads[0]) and self.sharing.is_steady(loads[0])
            return (
                is_copy and event.writes[0].extent < NARROW_ROW and all(type(u.reader.step) is steps.Map for u in uses)
            )
        if any(node.op in ("row", "col") for node in formula.nodes) and not all(map(_is_whole, uses)):
            return False
        readers = {use.reader for use in uses}
        looped = any(len(reader.loops) > len(event.loops) for reader in readers)
        if len(readers) == 1 and not looped and (len(uses) == 1 or all(map(_is_whole, uses))):
            return True
        if event in self._sinks and all(map(_is_plain, loads)):
            return True
        if cost or len(loads) > 1:
            rows = [access for access in loads if not repeats(access.cols)]
            cheap = cost <= _SHORT if event.writes[0].extent <= _TINY else cost <= _CHEAP and len(rows) <= 1
            is_plain = bool(loads) and all(map(_is_plain, loads))
            return cheap and is_plain and len(uses) <= _MOST_READERS and not looped
        # A copy that is used several times is worth keeping if it puts the elements in order, unless a matmul would
        # put them in its own order anyway.
        return all(_is_plain(access) for access in loads) or all(map(_feeds_matmul, readers))

    def _fits(self, event: FlowEvent, use: VisibleRead, formula: Formula) -> bool:
        """Whether the reader still runs well with the formula in it, and writes in the same order."""
        step, loads = use.reader.step, list(formula.loads())
        assert step is not None
        if len(loads) + len(step.reads) > _MOST_LOADS or (isinstance(step, steps.Map) and step.atomic):
            return False
        if isinstance(step, steps.Read):  # it then looks its scalar up in a table
            return formula.op == "load" and self.sharing.is_steady(formula.data)
        if isinstance(step, steps.Matmul):
            return True
        assert isinstance(step, steps.Map | steps.Reduce)
        if event not in self._sinks and (cost := operations(formula)) and cost + operations(step.value) > _LONGEST:
            return False
        if isinstance(step, steps.Reduce):
            others = [access for access in step.reads if access is not use.region.access]
            return all(_is_plain(a) and not a.cols.sizes for a in loads) or are_column_major(loads + others)
        old = use.region.access
        if self.sharing.may_overlap_itself(use.reader) and not _is_plain(old if is_dense(step.dst.cols) else old.T):
            return False  # a transposing store takes its rows in another order
        if not isinstance(step.dst.space, ArrayParam) and not (operations(formula) and operations(step.value)):
            return True
        if same(step.dst.shape, (1, 1)):
            return True
        last = self._sinks.get(use.reader, use.reader).step  # the formula will end there, if it suits its direction
        assert isinstance(last, steps.Map)
        return _suits(step.dst, loads) or _suits(last.dst, loads)

    def _is_safe(self, event: FlowEvent, use: VisibleRead, formula: Formula) -> bool:
        """Whether the sources and variables of the event are at the reader as they were at the event."""
        reader, sharing = use.reader, self.sharing
        inner = reader.loops[len(event.loops) :]
        stop = inner[0].end if inner else reader.position
        if stop - event.position > _FURTHEST:
            return False
        assert isinstance(event.step, steps.Map)
        variables = frozenset(variables_in(event.step.value))
        sources = [region for region in event.reads if not sharing.is_steady(region.access)]
        exposed = not all(map(sharing.is_private, sources))
        for between in self.events[event.position + 1 : stop]:
            if not variables.isdisjoint(between.assigns) or (exposed and not self._is_unseen(between)):
                return False
            if isinstance(between.step, steps.Await) and between.step.pipe is not Pipe.S:
                return False  # a core that passes this wait goes on in code without passes, and needs its tiles
            if any(sharing.may_meet(written, source) for written in between.writes for source in sources):
                return False
        in_place = _is_whole(use) and sharing.allows_in_place(reader, formula)
        pairs = [(written, source) for written in reader.writes for source in sources]
        return all((in_place and a.same_as(b)) or not sharing.may_meet(a, b) for a, b in pairs)

    def _is_unseen(self, event: FlowEvent) -> bool:
        """Whether it cannot tell another core to go on, or wait for one. Every loop may be doing that."""
        if event.step is None:
            return not event.is_edge
        return isinstance(event.step, (*COMPUTING, Idle)) and all(map(self.sharing.is_private, event.writes))


def _is_whole(use: VisibleRead) -> bool:
    return same(use.origin, (0, 0)) and not use.transposed


def _is_plain(access: Access) -> bool:
    """Whether vectors along its rows are simple loads."""
    cols = access.cols
    return access.dtype.bits >= 8 and (same(cols.strides[0], 1) or repeats(cols) or same(cols.count, 1))


def are_column_major(accesses: Sequence[Access]) -> bool:
    """Whether vectors down their columns are simple loads, and for some of them those along the rows are not."""
    if any(access.dtype.bits < 8 or access.rows.sizes or access.cols.sizes for access in accesses):
        return False
    varying = [access for access in accesses if not repeats(access.rows)]
    return all(same(access.rows.strides, (1,)) for access in varying) and not all(map(_is_plain, varying))


def _suits(dst: Access, loads: list[Access]) -> bool:
    """Whether these are simple loads for vectors that lie as those of `dst` do."""
    if not is_dense(dst.cols) or same(dst.cols.count, 1):
        return is_dense(dst.rows) and all(_is_plain(access.T) for access in loads)
    return all(map(_is_plain, loads))


def _feeds_matmul(event: FlowEvent) -> bool:
    if isinstance(event.step, steps.Map):
        return bool(event.uses) and all(isinstance(use.reader.step, steps.Matmul) for use in event.uses)
    return isinstance(event.step, steps.Matmul)


def moved(formula: Formula, use: VisibleRead) -> Formula:
    """The formula over the window that the reader takes."""
    assert use.origin is not None
    (row, col), wanted = use.origin, use.region.access
    shape = [1 if repeats(axis) and use.region.repeats else axis.count for axis in (wanted.rows, wanted.cols)]
    rows, cols = shape[::-1] if use.transposed else shape

    def move(node: Formula) -> Formula:
        if node.op != "load":
            return node
        part = node.data.sized(rows, cols) if same((row, col), (0, 0)) else node.data.window(row, col, rows, cols)
        part = part.T if use.transposed else part
        part = part.repeat_row(wanted.rows.count) if repeats(wanted.rows) and use.region.repeats else part
        return load(part.repeat_col(wanted.cols.count) if repeats(wanted.cols) and use.region.repeats else part)

    return formula.rewritten(move).bitcast(wanted.dtype)


def _substitute(use: VisibleRead, formula: Formula, sources: list[Region]) -> None:
    reader, old = use.reader, use.region.access
    reader.step = with_formulas(reader.step, lambda node: formula if node.op == "load" and node.data is old else node)
    reader.reads = list(dict.fromkeys([region for region in reader.reads if region is not use.region] + sources))
