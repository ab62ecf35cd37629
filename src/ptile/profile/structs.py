"""The data of the profiler's compiled parts. An event is known by its number, which counts from 1 in a launch."""

from __future__ import annotations

from ptile.check.fast.structs import RecordSite
from ptile.machine.enums import Pipe
from ptile.native.heap import Heap
from ptile.native.memos import Memo
from ptile.native.subset import Array, Struct, Tail

PIPES = len(Pipe)  # ALL has a place for its barriers
TICKS = 1_000_000  # in a cycle. Times are whole ticks.
OPERAND_VALUES = 4  # its first byte, the one past its last, its tile's number, and whether it is empty
WORKS, SETS, WAITS, BARS, EDGE = range(5)  # sorts of event. An edge is the start or the end of a core's run.


class TimedEvent(Struct):
    """One piece of work, or one use of a flag. It follows `previous` on its pipe, is issued after the scalar pipe's
    `gate`, and waits for its `needs`, which are null until its flag is set.

    `label` is the source of its first record, `flag` an id, and `partner` the first event that a wait needs.

    The simulation fills in when it was `ready`, when it could `start`, when its pipe is `free` for the next event, when
    it is `done`, the `cause` of its start, and the event on its pipe so far that is `latest` to be done.
    """

    label: int
    sort: int
    lane: int  # its core's number times `PIPES`, and its pipe's
    flag: int
    partner: int
    previous: int
    gate: int
    needs: Needs
    head: int
    busy: int
    tail: int
    ready: int
    start: int
    free: int
    done: int
    cause: int
    latest: int


class Needs(Struct):
    """The events that some others wait for. `untimed` of them may not be timed yet, and `last` is the one done last."""

    need_count: int
    untimed: int
    last: int
    events: Tail[int]


class Outcome(Struct):
    """The compiled form of a `PricedStep`.

    `uses` has its first and its last event on each core of the first block.
    """

    head_price: int
    busy_price: int
    tail_price: int
    uses: Array[int]
    accumulators: Array[int]  # how many, and then their addresses


class SentFlag(Struct):
    """A set that no wait has taken yet, or the other way round. `known` has its pipe's clock, and then that of S."""

    next: SentFlag
    sender: int
    sent_at: int
    known: Tail[int]


class FlagQueue(Struct):
    """The sets of one flag that no wait has taken, or else the waits that came before their sets."""

    oldest: SentFlag
    newest: SentFlag


class Lessons(Struct):
    """How one pipe learned of another's work. Each entry is a position, the place of a wait, and the `SentFlag`."""

    entries: Array[int]
    count: int
    capacity: int


class RegionUse(Struct):
    """A range of one memory, with the positions at which each pipe last read and wrote it."""

    next: RegionUse
    low: int
    high: int
    positions: Tail[int]


class RegionList(Struct):
    """The `RegionUse`s of one memory. Once there are too many, they are merged into one."""

    first_region: RegionUse
    count: int
    is_merged: int


class Ledger(Struct):
    """All that the compiled profiler knows of one launch.

    `needed` and `totals` have a word for each source and each lane.
    """

    heap: Heap
    sources: Array[RecordSite]
    operands: Array[Array[int]]  # of each source: for each operand its memory, its origin there, and whether it writes
    needed: Array[int]
    memory_count: int
    buffer_count: int
    flag_count: int
    in_order_pipes: int
    outcomes: Array[Memo]
    record: Array[int]  # the next to be read
    unpriced: Memo
    table: Array[int]  # of the events
    event_count: int
    no_needs: Needs
    stuck: int  # a wait that never ends
    totals: Array[int]  # 1 more than the time for which the lane works, if it does
    covered: Array[int]


class Follower(Struct):
    """What is known of one core as its log is read.

    `clocks` has a clock for each pipe, which says up to which event each pipe's work is complete. `barriers` has the
    event and the source of each pipe's latest.
    """

    first_lane: int
    use_at: int  # its place in `Outcome.uses`, or -1
    position: int  # its latest event
    open_work: int  # the event to which the steps of the present instruction add
    lasts: Array[int]  # of each pipe
    clocks: Array[int]
    lessons: Array[int]
    regions: Array[int]
    flags: Array[int]
    barriers: Array[int]
    awaits: Array[int]
    worked: Array[int]
    earlier: Array[int]


STRUCTS = (
    Heap,
    Memo,
    RecordSite,
    TimedEvent,
    Needs,
    Outcome,
    SentFlag,
    FlagQueue,
    Lessons,
    RegionUse,
    RegionList,
    Ledger,
    Follower,
)
