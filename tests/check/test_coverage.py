"""What a verdict covers: instructions that never ran, and arguments that start undefined."""

import numpy as np
import pytest

import ptile as pt
from ptile import comm, kernels, tileop

ROWS = np.ones((20, 64), np.float32)


def kinds(report):
    return [finding.kind for finding in report.findings]


def copy_rows(out, x, rows):
    tile = pt.Tile(pt.f32, (4, 64))
    for r in range(4 * pt.block_idx(), rows, 4 * pt.block_num()):
        pt.tload(tile, x[r : r + 4])
        pt.tstore(out[r : r + 4], tile)


copy = pt.kernel(copy_rows, sync="auto")


def negate(tile):
    pt.tneg(tile, tile)


@pt.kernel(sync="auto")
def branches(out, x, first, second):
    tile = pt.Tile(pt.f32, (20, 64))
    pt.tload(tile, x)
    if first:
        negate(tile)  # first
    if second:
        pt.set_valid(tile, 20, 64)
        negate(tile)  # second
    assert first < 5
    pt.tstore(out, tile)


@pytest.mark.parametrize(
    ("first", "second", "lines"),
    [
        (1, 1, []),
        (0, 1, ["negate(tile)  # first"]),
        (1, 0, ["pt.set_valid(tile, 20, 64)", "negate(tile)  # second"]),
        (0, 0, ["pt.tneg(tile, tile)", "pt.set_valid(tile, 20, 64)"]),
    ],
)
def test_unreached_lines(first, second, lines):
    report = branches.check(ROWS.copy(), ROWS, first, second)
    assert [place.text for place in report.unreached] == lines and report.ok


def test_loops_and_blocks():
    assert not copy.check(ROWS.copy(), ROWS, 4, blocks=3).unreached
    assert str(copy.check(ROWS.copy(), ROWS, 0)).endswith("no errors, no warnings; 2 instructions never ran")


def test_the_idle_parts_of_a_tileop_are_not_listed():
    @pt.kernel(sync="auto")
    def add(out, x, rows):
        tensor = pt.TileTensor(pt.f32, (32, 64)).with_valid(rows, 64)
        tileop.load(tensor, x, (0, 0))
        tileop.adds(tensor, tensor, 1.0)
        tileop.store(out, tensor, (0, 0))

    assert str(add.check(ROWS.copy(), ROWS, 20)) == "no errors, no warnings"


@pytest.mark.parametrize("values", [True, False])
@pytest.mark.parametrize("view", [np.s_[:20, :64], np.s_[::2, :64], np.s_[:19:-1, 64:]])
def test_an_output_is_written_whole(values, view):
    out = np.zeros((40, 128), np.float32)[view]
    options = {"blocks": 2, "values": values, "target": "generic"}
    assert not copy.check(pt.output(out), ROWS, 20, **options).findings
    assert not copy.check(pt.workspace(out), ROWS, 16, **options).findings
    [finding] = copy.check(pt.output(out), ROWS, 16, **options).findings
    assert finding.kind == "uninitialized" and "256 of the 1280" in finding.message and "(16, 0)" in finding.notes[0]


@pt.kernel(sync="auto")
def through(out, space, x, index, how: pt.Const):
    """Fills the first four rows of `space`, then uses the rows or the element that `index` names."""
    tile, picks = pt.Tile(pt.f32, (4, 64)), pt.Tile(pt.i32, (1, 8), valid=(1, 4))
    pt.tload(tile, x[:4])
    pt.tstore(space[:4], tile)
    row = index[0, 0]
    if how == "load":
        pt.tload(tile, space[row : row + 4])
    elif how == "scalar":
        pt.texpands(tile, space[row, 0])
    elif how == "atomic":
        pt.tstore(space[row : row + 4], tile, atomic="AtomicAdd")
    else:
        pt.tload(picks, index)
        pt.mgather(tile, space, picks)
    pt.tstore(out[:4], tile)


@pytest.mark.parametrize("values", [True, False])
@pytest.mark.parametrize("how", ["load", "scalar", "atomic", "gather"])
def test_a_stale_slot_is_reported(how, values):
    for row, wanted in ((0, []), (4, ["uninitialized"])):
        arguments = ROWS.copy(), pt.workspace(ROWS.copy()), ROWS, np.full((1, 4), row, np.int32), how
        assert kinds(through.check(*arguments, values=values, target="generic")) == wanted


def test_the_mark_belongs_to_the_memory():
    memory = np.ones((24, 64), np.float32)
    assert kinds(copy.check(ROWS.copy(), pt.workspace(memory), 20)) == ["uninitialized"]
    assert not copy.check(pt.output(memory[:4]), memory[4:], 4).findings
    assert kinds(copy.check(pt.output(memory[:4]), memory, 4)) == ["uninitialized"]


def test_run_takes_marked_arrays(engine):
    out = np.zeros_like(ROWS)
    copy.run(pt.output(out), ROWS, 20, engine=engine)
    assert (out == 1).all()
    assert kernels.adds(ROWS, 1, out=pt.output(out), engine=engine) is out and (out == 2).all()


def test_whole_array_operations_keep_the_marks():
    assert not kernels.adds.check(ROWS, 1, out=pt.output(ROWS.copy())).findings
    assert kinds(kernels.adds.check(pt.workspace(ROWS), 1)) == ["uninitialized"]


def test_communication_defines_what_it_writes():
    @pt.kernel(sync="auto")
    def send(world, dst, src, count):
        peer = (comm.rank(world) + 1) % comm.size(world)
        comm.tput(comm.remote(world, dst[:count], peer), src[:count], pt.Tile(pt.f32, (4, 64)))

    with comm.World(2) as world:
        dst, src = world.symmetric((8, 64), pt.f32), world.symmetric((8, 64), pt.f32)
        assert not world.check(send, world, pt.output(dst), src, 8).findings
        assert kinds(world.check(send, world, pt.output(dst), src, 4)) == ["uninitialized"]
        assert kinds(world.check(send, world, dst, pt.workspace(src), 8)) == ["uninitialized"]


@pt.kernel(sync="auto")
def signal_next(world, word, how: pt.Const):
    peer = (comm.rank(world) + 1) % comm.size(world)
    if how == "reset":
        word[0] = 0
    elif how == "ttest":
        comm.ttest(word, 1, "EQ")
        return
    comm.tnotify(comm.remote(world, word, peer), 1, "Set")
    comm.twait(word, 1, "EQ")


@pytest.mark.parametrize("how", ["twait", "ttest"])
def test_a_stale_signal_word_is_reported_whichever_rank_runs_first(how):
    with comm.World(2) as world:
        word = world.symmetric(1, pt.i32)
        assert not world.check(signal_next, world, word, how).findings
        [finding] = world.check(signal_next, world, pt.workspace(word), how).findings
        assert (finding.kind, finding.count) == ("uninitialized", 2) and how in finding.locations[0].text


def test_a_signal_word_that_was_reset_is_not_stale():
    with comm.World(1) as world:
        assert not world.check(signal_next, world, pt.workspace(world.symmetric(1, pt.i32)), "reset").findings


@pt.kernel(sync="auto")
def hand_over(out, x, ring, rows: pt.Const):
    """The vector cores fill `rows` rows of a slot, and the cube core loads 32."""
    fifo = pt.Fifo(0, "DIR_V2C", slot_size=32 * 32 * 2, slot_num=2, gm=ring)
    whole = pt.GlobalTensor(x, (32, 32), (32, 1))
    with pt.vector():
        slot, tile = pt.talloc(fifo, whole), pt.Tile(pt.f16, (rows, 32))
        if pt.subblock_idx() == 0:
            pt.tload(tile, x[:rows])
            pt.tstore(slot[:rows], tile)
        pt.tpush(fifo, slot)
    with pt.cube():
        staged, acc = pt.Tile(pt.f16, (32, 32), loc="Mat"), pt.Tile(pt.f32, (32, 32), loc="Acc")
        left, right = (pt.Tile(pt.f16, (32, 32), loc=loc) for loc in ("Left", "Right"))
        pt.tload(staged, slot := pt.tpop(fifo, whole))
        pt.tfree(fifo, slot)
        pt.tmov(left, staged)
        pt.tmov(right, staged)
        pt.tmatmul(acc, left, right)
        pt.tstore(out, acc)


def test_the_ring_of_a_fifo_can_be_a_workspace():
    out, x, ring = np.zeros((32, 32), np.float32), np.ones((32, 32), np.float16), np.zeros(4096, np.uint8)
    assert not hand_over.check(pt.output(out), x, pt.workspace(ring), 32).findings and (out == 32).all()
    assert kinds(hand_over.check(out, x, pt.workspace(ring), 16)) == ["uninitialized"]
