"""The compiled judge's data. The terms are the observer's: see `check.pipes` and `check.races`."""

from __future__ import annotations

from ptile.native.heap import Heap
from ptile.native.subset import Array, Struct, Tail

# Modes of access, which also number a segment's lists of uses
READ, WRITE, ADD, LINE = range(4)
MODES = 4

# Kinds of record
BEGIN, END, ITEM, WORK, SET, WAIT, SHAKE, COLLIDE, GET, RELEASE, BARRIER, DRAIN, FLUSH_LINE, FLUSH_ALL, FENCE = range(
    15
)

# When a source of a vector instruction must be examined for being overwritten before it is read
NEVER, UNLESS_IN_PLACE, IF_OVERLAPPING = range(3)


class RecordSite(Struct):
    """A place in a program that writes records. A record is the number of its source, and then `length` values.

    The first record of an instruction `opens` a visit. `place` numbers the instruction's line. For an `Order`,
    `first_flag` is the flag with id 0, and `second_pipe` is the flag's destination.
    """

    kind: int
    length: int
    opens: int
    pipe: int
    second_pipe: int
    first_flag: int
    ids: int
    key_length: int  # the values that choose the plan. -1 for a step whose plan depends on data, and is given each time
    place: int
    phased: int
    final: int
    cached: int
    ring: int  # of a push or a pop, counted from 1


class Plan(Struct):
    """The accesses of a step that has certain shapes."""

    next: Plan
    source: RecordSite
    parts: Array[Part]
    part_count: int
    key: Tail[int]


class Part(Struct):
    """One access of a plan: `run_count` pairs of a start and a stop, from `lead` bytes past the record's base.

    `fingerprint` stands for its shape if it is a long vector access. `tile_family` counts from 1, and `pitches` is null
    or the four numbers of its arrangement.
    """

    space: int
    mode: int
    base_at: int
    lead: int
    span: int
    runs: Array[int]
    run_count: int
    fingerprint: int
    tile_family: int
    renews: int  # whether its tile takes the bytes over, so that none loses them to it
    pitches: Array[int]
    is_scratch: int
    is_hidden: int
    in_accumulator: int
    in_ring: int
    overtaking: int


class Use(Struct):
    """An access that some bytes remember. `owner` is the slot of its pipe, and `mark` stands for its very bytes."""

    next: Use
    slot: int
    tick: int
    owner: int
    during: int  # the visit
    mark: int
    hidden: int
    publishes: int


class Writers(Struct):
    """The families of tiles that have written some bytes: those of `parent`, and `member`."""

    next: Writers
    parent: Writers
    member: int
    children: Writers


class Segment(Struct):
    """Adjacent bytes of one page that have the same history and contents."""

    next: Segment
    start: int
    stop: int
    undefined: int
    writers: Writers
    family: int
    arrangement: Array[int]
    serial: int
    author: int  # the first slot of the core that wrote them
    written_at: int  # the place of that instruction
    item: int
    uses: Tail[Use]


class Shadow(Struct):
    """A memory. Each page has a list of segments once it is touched, and `recent` is where the last search ended."""

    pages: Array[Segment]
    page_count: int
    size: int
    starts_undefined: int
    recent: Segment


class PipeState(Struct):
    """A pipe of one core, with its vector clock.

    `published` is its clock after its last `Final` instruction, which had the tick `published_at`.
    """

    own_slot: int
    write_slot: int
    ticks: int
    issued_after: int  # the core's `scalar_changes` when S last handed it work
    in_order: int
    published: Array[int]
    published_at: int
    clock: Tail[int]


class Flag(Struct):
    """A flag between two pipes, or a buffer token, whose `state` is 1 more than the pipe that holds it."""

    state: int
    sent: Tail[int]


class CacheLine(Struct):
    """A line in the scalar unit's cache."""

    next: CacheLine
    memory: Shadow
    first_byte: int
    dirty: int
    fetched: Tail[int]


class JudgedCore(Struct):
    """What the judge knows of one core.

    `first` is its block's first slot among all blocks', and `number` its place in the block.
    """

    number: int
    first: int
    spaces: Array[Shadow]
    pipes: Array[PipeState]
    flags: Array[Flag]
    flags_in_use: int
    scalar_changes: int
    visit: int
    items: Array[int]  # pushed or popped, by ring
    current_item: int
    lines: Array[CacheLine]
    line_count: int


class Tally(Struct):
    """How many visits to a place read a tile whose bytes the place `writer` had replaced."""

    next: Tally
    writer: int
    times: int
    last_visit: int


class Judge(Struct):
    """One launch. A clock has `slots` ticks for its block, and then the number of the last meeting that it knows."""

    heap: Heap
    sources: Array[RecordSite]
    plans: Array[Plan]
    conflicts: Array[int]  # for each mode, a bit for each mode that it must be ordered with
    origins: Array[int]
    buffer_count: int  # the spaces that come first, which are on the chip
    flag_count: int
    ring_count: int
    slots: int
    in_order_pipes: int  # a bit for each
    meetings: int
    far: Array[Array[int]]  # the latest meetings' clocks over all blocks
    letter: Array[int]  # the clock of a signal, on its way to or from Python
    record: Array[int]  # the next to be read
    given_plan: Plan
    asked_about: Plan
    question: Array[int]  # the undefined bytes that a step reads: its part, a start and a stop, for each run
    question_length: int
    overlaps: int
    answer: Array[Array[int]]  # for each part, null or the number and bounds of the runs that it leaves undefined
    serials: int
    model_use: Use
    tallies: Array[Tally]
    no_writers: Writers
    spare_uses: Use
    spare_segments: Segment
    spare_lines: CacheLine


STRUCTS = (
    Heap,
    RecordSite,
    Plan,
    Part,
    Use,
    Writers,
    Segment,
    Shadow,
    PipeState,
    Flag,
    CacheLine,
    JudgedCore,
    Tally,
    Judge,
)
