"""The compiled judge's data. Where a struct stands for a class of the observer, its docstring names that class."""

from __future__ import annotations

from typing import Any

from ptile.native.heap import Heap
from ptile.native.memos import Memo
from ptile.native.subset import Array, Struct, Tail

# Modes of access, which also number a segment's lists of uses
READ, WRITE, ADD, LINE = range(4)
MODES = 4
ALL_BITS = 0xFF
RECENT_PAGES = 37
STRIPS = 4093

# Kinds of record
BEGIN, END, PASS, TRIP, ITEM, CLOSE, ASSIGN, STEER, WORK, FLUSH_LINE, FLUSH_ALL = range(11)
SIGNAL, AWAIT, SET, WAIT, SHAKE, COLLIDE, GET, RELEASE, BARRIER, DRAIN, FENCE = range(11, 22)

PEER, PARTNERS, PAIR, KIND, ALL = range(5)  # audiences of a signal

# When a source of a vector instruction must be examined for being overwritten before it is read
NEVER, UNLESS_IN_PLACE, IF_OVERLAPPING = range(3)

# Whether both vector cores may write the same bytes with a step: no, as far as values show that, or as it is a push
NO_TWIN, TWIN_IF_COMPUTED, TWIN = range(3)
ASSUMED = 2  # that such a write changes nothing, where the observer would know

LOAD, STORE = 1, 2  # transfers
FAR, SIGNAL_WORD = 1, 2  # steps of communication. The second only defines its bytes, and does not race.

# How an indexed step picks from its table: by a row and a column, by whole rows, or each row's elements in turn
BY_ELEMENT, BY_ROW, IN_TURN = range(3)

# How closely a launch is judged: not at all, until anything might be found, or exactly as the observer would
BLIND, COARSE, EXACT = range(3)

# What happens where a logging program stops
DONE, READ_ON, CHECK_BUDGET, MAKE_WAY, END_TURN, SERVE = range(6)


# What Python lays out


class RecordSite(Struct):
    """A place in a program that writes records. A record is its `number`, and then `length` values.

    The first record of an instruction `opens` a visit when the launch is judged at least that closely. `place` numbers
    the instruction's line. For an `Order`, `first_flag` is the flag with id 0, and `second_pipe` is its destination.
    """

    number: int
    kind: int
    length: int
    opens: int
    place: int
    pipe: int
    second_pipe: int
    first_flag: int
    ids: int
    key_length: int  # the values that choose the plan
    bases_end: int
    picks: int  # how closely a launch must be judged for this step's bytes to depend on data, if they ever do
    is_watched: int  # whether the program stops before the step, so that Python can see its values
    is_relevant: int  # whether the observer computes the step even without values
    twin: int
    transfer: int
    communication: int
    is_polled: int  # whether a guide needs the step's deeds
    phased: int
    final: int
    ring: int  # of an instruction on a FIFO, counted from 1
    is_push: int
    has_tile: int
    slot_count: int
    audience: int
    credit: int
    from_peer: int
    depth: int  # of a loop
    sets: int  # the variable that it sets, counted from 1, if that may be undefined
    scalars: Array[int]  # how many such variables it uses, and their numbers


class Plan(Struct):
    """The accesses of a step that has certain shapes. If it picks elements, it has its own shape and its table's."""

    parts: Array[Part]
    part_count: int
    picking: int
    pick_rows: int
    pick_cols: int
    table_rows: int
    table_cols: int


class Part(Struct):
    """One access of a plan: `run_count` pairs of a start and a stop, from `lead` bytes past the record's base.

    `fingerprint` stands for its shape. It is 0 if the part `is_superset` of the elements that a gather picks.
    `tile_family` counts from 1, and `pitches` is null or the four numbers of its arrangement.

    A part with axes is only the `model` of those that `picks` makes. An axis is its length, its start, how many sizes
    it has, and then its strides with the sizes between them. It is indexed `by_position` unless it is the table's.
    """

    space: int
    mode: int
    base_at: int
    hop_at: int  # where the record has the distance to its rank, unless that is 0
    lead: int
    span: int
    runs: Array[int]
    run_count: int
    fingerprint: int
    through_cache: int
    is_poll: int
    is_long: int
    outlasts: int
    tile_family: int
    renews: int  # whether its tile takes the bytes over, so that none loses them to it
    pitches: Array[int]
    is_scratch: int
    is_hidden: int
    in_accumulator: int
    in_ring: int
    bits: int  # of an element
    overtaking: int
    is_superset: int
    row_axis: Array[int]
    col_axis: Array[int]
    by_position: int
    model: Part


class Answer(Struct):
    """Where a step's undefined inputs go.

    For each part, `spoilt` has null or the number of some runs, and for each its start, stop and undefined bits.
    """

    to_index: int
    to_scalar: int
    to_output: int  # a bit for each part
    overtakes: int
    spoilt: Tail[Array[int]]


class Shadow(Struct):
    """A memory. Each page has a list of segments once it is touched.

    `recent` has where the last search ended, for each remainder of a page's number, as a tile's rows lie far apart.
    The judge's `strips` shorten the searches within a page. Those of this memory count for as long as its `era` lasts.

    A page that nothing has touched for long may be folded instead: see `shadow.fold`.

    The `blanks` are pairs of a byte and the bits that begin undefined from there on. The first byte is 0.
    """

    pages: Array[Segment]
    page_count: int
    size: int
    blanks: Array[int]
    blank_count: int
    starts_undefined: int
    followed: int
    era: int
    copies: Array[Shadow]  # those of this rank and the following ones. Earlier ranks have negative indices.
    recent: Tail[Segment]


class Runner(Struct):
    """A core's logging program, which has stopped at `site`. `cursor` and `steps` point into its `frame`."""

    code: int
    frame: int
    stops: Array[int]
    site: int
    cursor: Array[int]
    steps: Array[int]
    is_running: int
    awaiting: RecordSite
    awaited_id: int
    berth: Berth
    core_number: int
    judged: JudgedCore
    spaces: Array[Shadow]
    visits: Array[int]  # by place
    items: Array[int]  # pushed or popped, by ring
    credits: Array[int]
    taints: Array[Taint]  # by variable
    lines: Array[CachedLine]  # a hash table, which uses `bucket_count` of its `bucket_room`
    line_count: int
    bucket_count: int
    bucket_room: int


class Berth(Struct):
    """The runners and the buffers of a block that is under way. They serve one block after another."""

    next_berth: Berth
    next_idle: Berth
    runners: Array[Runner]
    buffers: Array[Shadow]
    running: int
    spins: int
    signals_seen: int
    is_parked: int
    first_block: int  # of its rank, among those of all ranks


# What the judge keeps for the whole launch


class Writers(Struct):
    """The families of tiles that have written some bytes: those of `parent`, and `member`."""

    sibling: Writers
    parent: Writers
    member: int
    children: Writers


# What the collector frees


class Pool(Struct):
    """The cells of one kind. `links` has a bit for each of their `words` that points to a cell."""

    words: int
    links: int
    slab_cells: int
    slabs: Array[Any]
    spare: Array[Any]


class Cell(Struct):
    """The header of an object that the collector manages.

    `pool` is null while the cell is free, and odd while it is marked.
    """

    pool: int


class Link(Cell):
    """An element of a list, which holds a cell or a number."""

    next: Link
    held: Any
    value: int


class Chain(Cell):
    """A queue. A core has one with a `label` for each flag, and it holds sets, or else waits if it is `wanted`."""

    next: Chain
    oldest: Link
    newest: Link
    met: Stamp  # for the signals of a meeting, their joint clock
    count: int
    label: int
    wanted: int
    since: int


class FarClock(Cell):
    """The ticks of all blocks. It is known to be nowhere behind the one whose `ordinal` it `covers`."""

    ordinal: int
    covers: int
    far_ticks: Tail[int]


class Stamp(Cell):
    """The compiled form of a `Token`, or a vector clock by itself.

    `entry` is its set, its wait or its signal, whichever came first.
    """

    far: FarClock
    entry: Noted
    waiters: Chain
    is_sent: int
    first_slot: int
    ticks: Tail[int]


class Trip(Cell):
    """The variable of a loop that lies `level` deep."""

    outer: Trip
    level: int
    index: int


class Occasion(Cell):
    """The compiled form of a `Visit`: one execution of a statement."""

    core: JudgedCore
    source: RecordSite
    serial: int
    trip: Trip
    earlier: int
    item: int
    chained_at: int


class Noted(Cell):
    """The compiled form of a `JournalEntry`. Work has the number of its pipe as its `flag`."""

    occasion: Occasion
    source: RecordSite
    partner: Noted
    signals: Chain
    flag: int
    time: int


class Taint(Cell):
    """The compiled form of an `Origin`: the first read of some undefined bytes."""

    reading: Deed
    spoiler: Deed


class PickedPart(Cell):
    """Owns a part that serves only one step, and that is freed with it."""

    own_part: Array[int]


class Deed(Cell):
    """The compiled form of a `MemoryAccess`, together with its `Record` and its `Content`.

    `owner` is the slot of its pipe among all blocks'.
    """

    occasion: Occasion
    source: RecordSite
    serial: int
    agent: JudgedCore
    following: Deed  # in its step
    plan: Plan
    part: Part
    picked: PickedPart
    memory: Shadow
    first: int
    slot: int
    tick: int
    owner: int
    published: Stamp
    taint: Taint
    changes_nothing: int
    is_cached: int
    polls: int
    seen_at: Link  # each value is a tick times `far_slots`, plus a slot


class Segment(Cell):
    """Adjacent bytes of one page that have the same history and contents. Lists of uses share their tails."""

    next: Segment
    start: int
    stop: int
    undefined: int  # bits of each byte
    writers: Writers
    write: Deed
    uses: Tail[Link]


class PipeJob(Cell):
    """Something for the pipe `target` to do."""

    occasion: Occasion
    source: RecordSite
    target: PipeState
    action: int
    subject: Any
    detail: int
    issued_by: Stamp  # the core's `issued_at`


class PipeState(Cell):
    """The compiled form of a `Queue`: one pipe, with its clock and its queued work."""

    core: JudgedCore
    clock: Stamp
    waiting: PipeJob
    pending: Chain
    pipe_number: int
    own_slot: int
    write_slot: int
    last_tick: int
    issued_after: int  # the core's `scalar_changes` when S last handed it work
    in_order: int
    overlap_visit: int  # this and the rest are those of `VectorOverlap`
    outlasted: int
    outlasting: int
    before: int


class CachedLine(Cell):
    """A line in the scalar unit's cache."""

    next: CachedLine
    fetch: Deed
    fetched: Stamp
    stores: Link  # each holds a link with the store's first deed, and with the number of its lines that are not flushed
    line_number: int


class JudgedCore(Cell):
    """The compiled form of a `Watcher`: all that the judge knows of one core.

    `base` is its block's first slot among all blocks'.
    """

    occasion: Occasion
    block: JudgedBlock
    runner: Runner
    trip: Trip
    base: int
    position: int  # in its block
    channels: Chain
    journal: Chain
    used_pipes: Chain
    stand_ins: Link
    in_use: int  # flags and tokens
    scalar_changes: int
    issued_at: Stamp  # while a step of a held pipe runs late, the clock that S had when it issued that
    latest_occasion: Occasion  # meanwhile
    pipes: Tail[PipeState]


class JudgedBlock(Cell):
    """The compiled form of a `BlockChecker`: all that the judge knows of one block.

    `pushes` has the last push into each ring.
    """

    pushes: Link
    block_number: int
    unfinished: int
    blocked: int  # pipes
    unclaimed: int  # counts of cross-core flags
    is_retired: int
    cores: Tail[JudgedCore]


class Judge(Struct):
    """One thread's part in a launch."""

    heap: Heap
    sources: Array[RecordSite]
    seen: Array[int]  # for each source
    closeness: int
    picks_up_to: int  # the steps whose `picks` is at most this have their indices looked at
    computes_all: int
    # The launch
    conflicts: Array[int]  # for each mode, a bit for each mode that it must be ordered with, and then those in order
    origins: Array[int]
    memories: Array[Shadow]  # the global ones
    memory_count: int
    buffer_count: int
    place_count: int
    ring_count: int
    variable_count: int
    core_count: int
    block_count: int  # of one rank
    far_slots: int
    most_blocks: int
    joins_blocks: int
    slots: int  # of a block
    in_order_pipes: int  # a bit for each
    counts_credits: int
    long_vector: int
    outlasting_vector: int
    has_overtaking: int
    budget: int
    # Asking Python
    callback: int
    request: Array[int]
    reply: Any
    memos: Array[Memo]
    question: Array[int]
    question_length: int
    effort: int
    # Reading
    log: Array[int]
    record: Array[int]
    present: RecordSite  # of that record, or of a wait that has just ended
    plan_in_use: int
    cut_short: int  # the end of a record whose step has faulted
    serials: int
    job: PipeJob
    no_writers: Writers
    step_deeds: Deed  # this and the next two serve the step that a pipe is starting
    twin_deed: Deed
    line_in_use: CachedLine
    indices: Array[int]  # this and the next three serve `picks`
    index_room: int  # positions
    sorting: Array[int]
    sorting_room: int
    strips: Array[Any]  # pairs of an era and a segment
    eras: int
    stranger: Deed  # stands for any access of a block that has ended
    # Taking turns
    berths: Berth
    idle: Berth
    parked: int
    signal_count: int
    holds_pipes: int
    ready: Chain
    woken: Chain
    hub: JudgedCore  # its channels gather the signals of all blocks
    # Being guided
    is_guided: int
    result: int
    polled_deeds: Link  # of the latest step, the last first
    # Collecting
    pools: Array[Pool]
    debt: int
    haste: int  # how many times the collector has halved the age at which it forgets an access
    marks: Array[Any]
    mark_count: int
    mark_room: int
    found_runs: Array[int]
    found_count: int
    found_end: int
    styles: Segment  # a list of those that folded pages refer to


# In the order of `Judge.pools`
CELLS: tuple[type[Cell], ...] = tuple(Cell.__subclasses__())
LINK, CHAIN, FAR_CLOCK, STAMP, LOOP_TRIP, OCCASION, ENTRY, TAINT, PICKED = range(9)
DEED, SEGMENT, JOB, PIPE, CACHED_LINE, CORE, BLOCK = range(9, len(CELLS))
STRUCTS: list[type[Struct]] = [Heap, RecordSite, Plan, Part, Answer, Shadow, Runner, Berth, Writers, Memo, Pool, Judge]
STRUCTS += CELLS
