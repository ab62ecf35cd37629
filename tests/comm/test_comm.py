"""Several ranks: in this process, under the checker, and under real MPI on this machine."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ptile as pt
from ptile import comm
from tests.support import ranks_script
from tests.support.common import ROOT, import_file, refused

MPIEXEC = Path(sys.executable).with_name("mpiexec")


def digests(ranks, engine):
    with comm.World(ranks) as world:
        return ranks_script.exercise(world, lambda *args: world.run(*args, engine=engine))[1]


def mpiexec(ranks, *command):
    """The `mpi` extra brings the launcher. It starts processes on this machine only."""
    line = [MPIEXEC, "-n", ranks, sys.executable, *command]
    return subprocess.run(list(map(str, line)), capture_output=True, text=True, timeout=240, cwd=ROOT)


@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_every_instruction_in_one_process_and_under_mpi(ranks):
    expected = digests(ranks, "reference")
    assert digests(ranks, "native") == expected
    done = mpiexec(ranks, "-m", ranks_script.__name__, 1, "native")
    assert done.returncode == 0, done.stderr
    assert sorted(done.stdout.splitlines()) == [f"{rank} {digest}" for rank, digest in expected.items()]


@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_every_instruction_checks_clean(ranks):
    with comm.World(ranks) as world:
        report, _ = ranks_script.exercise(world, world.check)
    assert report.findings == [], str(report)


@pytest.mark.parametrize("name", ["allreduce", "tensor_parallel_gemm"])
def test_the_examples_under_mpi_and_under_the_checker(name, monkeypatch):
    done = mpiexec(4, ROOT / "examples" / f"{name}.py")
    assert (done.returncode, done.stdout.count("matches NumPy")) == (0, 4), done.stderr

    reports = []
    monkeypatch.setattr(comm.World, "run", lambda *args, **options: reports.append(comm.World.check(*args, **options)))
    import_file(ROOT / "examples" / f"{name}.py").main()
    assert reports[0].findings == [], str(reports[0])


@pytest.mark.parametrize(
    ("fault", "mention"),
    [
        ("raises", "the disk is on fire"),
        ("bounds", "no rank 99"),
        ("leaves", "leave the world"),
        ("waits", "error[deadlock]"),
    ],
)
def test_a_rank_that_fails_ends_the_job(fault, mention):
    done = mpiexec(3, "-m", ranks_script.__name__, 1, "reference", fault)
    assert done.returncode != 0
    assert mention in done.stderr


@pt.kernel
def pass_on(world, out, inbox, x, signals, without: pt.Const):
    """Each rank sends `x` to the next, and copies what it has received to `out`."""
    tile, after = pt.Tile(pt.f32, (1, 64)), (comm.rank(world) + 1) % comm.size(world)
    if without == "order":
        comm.tnotify(comm.remote(world, signals, after), 1)
    if without in ("join", "nothing, asynchronously"):
        session = comm.build_async_session(pt.Tile(pt.u8, (1, 256)), x)
        event = comm.tput_async(comm.remote(world, inbox, after), x, session)
        if without != "join":
            comm.wait_async_event(event, session)
    else:
        comm.tput(comm.remote(world, inbox, after), x, tile)
    if without != "flag":
        pt.pipe_barrier("ALL")
    if without not in ("order", "notify"):
        comm.tnotify(comm.remote(world, signals, after), 1)
    if without != "wait":
        comm.twait(signals, 1, "EQ")
    pt.tload(tile, inbox)
    pt.set_wait_flag("MTE2", "MTE3")
    pt.tstore(out, tile)


def pass_on_arguments(world):
    return world, *(world.symmetric(64, np.float32) for _ in range(3)), world.symmetric(1, np.int32)


@pytest.mark.parametrize("ranks", [2, 4])
@pytest.mark.parametrize(
    ("without", "kind", "lines"),
    [
        ("nothing", None, None),
        ("nothing, asynchronously", None, None),
        ("wait", "block-race", {"comm.tput", "pt.tload"}),
        ("order", "block-race", {"comm.tput", "pt.tload"}),
        ("flag", "block-race", {"comm.tput", "pt.tload"}),
        ("join", "block-race", {"event = comm.tput_async", "pt.tload"}),
        ("notify", "deadlock", {"comm.twait"}),
    ],
)
def test_each_signal_is_needed(without, kind, lines, ranks):
    with comm.World(ranks) as world:
        report = world.check(pass_on, *pass_on_arguments(world), without)
    assert {finding.kind for finding in report.findings} == ({kind} if kind else set()), str(report)
    for finding in report.findings:
        assert {place.text.partition("(")[0] for place in finding.locations} == lines
        assert "on block 0 of rank " in str(finding)


def test_missing_flags_are_inserted():
    automatic = pt.kernel(sync="auto")(pass_on.__wrapped__)
    with comm.World(3) as world:
        assert world.check(automatic, *pass_on_arguments(world), "flag").findings == []


@pytest.mark.parametrize(("count", "ok"), [(3, True), (2, False)])
def test_a_counter_orders_only_what_it_must_have_counted(count, ok):
    @pt.kernel(sync="auto")
    def collect(world, inbox, x, signals):
        tile = pt.Tile(pt.f32, (1, 8))
        comm.tput(comm.remote(world, inbox[comm.rank(world)], 0), x, tile)
        comm.tnotify(comm.remote(world, signals, 0), 1)
        if comm.rank(world) == 0:
            comm.twait(signals, count)
            pt.tload(tile, inbox[2])

    with comm.World(3) as world:
        inbox, signals = world.symmetric((3, 8), np.float32), world.symmetric(1, np.int32)
        assert world.check(collect, world, inbox, np.ones(8, np.float32), signals).ok == ok


def test_a_wait_that_no_rank_answers(engine):
    with comm.World(2) as world, refused("deadlock", "`signals`", "rank 0", at="comm.twait"):
        world.run(pass_on, *pass_on_arguments(world), "notify", engine=engine)


def test_blocks_of_one_launch_can_signal(engine):
    @pt.kernel
    def backwards(order, signal):
        comm.twait(signal, pt.block_num() - 1 - pt.block_idx(), "EQ")
        order[signal[0]] = pt.block_idx()
        comm.tnotify(signal, 1)

    order = np.zeros(5, np.int32)
    backwards.run(order, np.zeros(1, np.int32), blocks=5, engine=engine)
    assert order.tolist() == [4, 3, 2, 1, 0]


def test_a_load_stays_before_the_signal_that_frees_its_source(engine):
    @pt.kernel(sync="auto")
    def swap(world, out, x, fresh, signals):
        tile, stage, other = pt.Tile(pt.f32, (1, 8)), pt.Tile(pt.f32, (1, 8)), 1 - comm.rank(world)
        if comm.rank(world) == 0:
            pt.tload(tile, x)
            comm.tnotify(comm.remote(world, signals, other), 1)
            comm.twait(signals, 1)
            pt.tstore(out, tile)
        else:
            comm.twait(signals, 1)
            comm.tput(comm.remote(world, x, other), fresh, stage)
            comm.tnotify(comm.remote(world, signals, other), 1)

    with comm.World(2) as world:
        out, x = world.symmetric(8, np.float32), world.symmetric(8, np.float32)
        x[0][:] = 1
        world.run(swap, world, out, x, np.full(8, 2, np.float32), world.symmetric(1, np.int32), engine=engine)
        assert (out[0] == 1).all() and (x[0] == 2).all()


def test_mistakes_with_the_world():
    with comm.World(2) as world:
        with refused("limit", "(-1,)", at="world.symmetric"):
            world.symmetric(-1, np.float32)
        with refused("out-of-bounds", "local_ranks", at="[2]"):
            world.symmetric(1, np.float32)[2]
    with refused("syntax", "not open", at="world.symmetric"):
        world.symmetric(1, np.float32)


def staging():
    return pt.Tile(pt.f32, (1, 8))


MISTAKES = {
    "no such rank": (lambda w, x, own: comm.tget(x, comm.remote(w, x, 2), staging()), "out-of-bounds", "rank 2"),
    "past the end": (lambda w, x, own: comm.tput(comm.remote(w, x, 1)[4:12], x, staging()), "out-of-bounds", "4:12"),
    "not symmetric": (lambda w, x, own: comm.tget(x, comm.remote(w, own, 1), staging()), "out-of-bounds", "symmetric"),
    "shared output": (lambda w, x, own: comm.tget(own, x, staging()), "operand", "symmetric"),
    "plain load": (lambda w, x, own: pt.tload(staging(), comm.remote(w, x, 1)), "out-of-bounds", "`x`"),
    "remote source": (lambda w, x, own: comm.tput(x, comm.remote(w, x, 1), staging()), "operand", "this rank"),
    "sizes": (lambda w, x, own: comm.tput(x[:4], own, staging()), "operand", "size of 4"),
    "signal's dtype": (lambda w, x, own: comm.tnotify(x[:1], 1), "operand", "i32"),
    "not the root": (
        lambda w, x, own: comm.tbroadcast(comm.Group([comm.remote(w, x, 1)], 0), own, staging()),
        "operand",
        "root",
    ),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_mistakes(name, engine):
    body, kind, mention = MISTAKES[name]

    @pt.kernel
    def mistaken(world, x, own):
        body(world, x, own)

    with comm.World(2) as world, refused(kind, mention, at="lambda"):
        world.run(mistaken, world, world.symmetric(8, np.float32), np.zeros(8, np.float32), engine=engine)


MIXED_ATOMICS = """
import numpy as np
import ptile as pt
from ptile import comm

@pt.kernel(sync="auto")
def add(world, total, own, x):
    tile, stage = pt.Tile(pt.f32, (1, 8)), pt.Tile(pt.f32, (1, 8))
    pt.tload(tile, x)
    pt.tstore(own, tile, atomic="AtomicAdd")
    comm.tput(comm.remote(world, total, 0), x, stage, atomic="AtomicAdd")

with comm.World() as world:
    total, other, x = world.symmetric(8, np.float32), world.symmetric(8, np.float32), np.ones(8, np.float32)
    world.run(add, world, total, other, x, engine="reference")
    print("apart", flush=True)
    world.run(add, world, total, total, x, engine="reference")
"""


def test_two_kinds_of_atomic_add_to_one_buffer_are_refused_between_processes(tmp_path):
    (script := tmp_path / "add.py").write_text(MIXED_ATOMICS)
    done = mpiexec(2, script)
    assert "apart" in done.stdout
    assert done.returncode != 0
    assert "not atomic against" in done.stderr


@pt.kernel(sync="auto")
def fetch_between(out, x, workspace, aliased: pt.Const):
    """Keeps a tile across an asynchronous copy, which a device starts through the session's scratch tile."""
    scratch, kept = pt.Tile(pt.u8, (1, 256)), pt.Tile(pt.f32, (1, 64))
    if aliased:
        pt.tassign(scratch, 0)
        pt.tassign(kept, 0)
    session = comm.build_async_session(scratch, workspace)
    pt.tload(kept, x[1:])
    comm.wait_async_event(comm.tget_async(out[:2], x[:1], session), session)
    pt.tstore(out[2:], kept)


@pytest.mark.parametrize("target", ["a2a3", "a5"])
def test_a_session_keeps_its_scratch_tile(target):
    x, out = np.arange(128, dtype=np.float32).reshape(2, 64), np.zeros((3, 64), np.float32)
    assert fetch_between.check(out, x, np.zeros(64, np.uint8), False, target=target).findings == []
    assert (out == [x[0], np.zeros(64), x[1]]).all()
    assert not fetch_between.check(out, x, np.zeros(64, np.uint8), True, target=target).ok


@pytest.mark.parametrize(("target", "is_ordered"), [("a2a3", True), ("a5", False)])
def test_a2a3_drains_its_pipes_before_an_asynchronous_copy(target, is_ordered):
    @pt.kernel
    def store_and_send(out, x, workspace):
        session = comm.build_async_session(pt.Tile(pt.u8, (1, 256)), workspace)
        pt.texpands(filled := pt.Tile(pt.f32, (1, 64)), 1)
        pt.set_wait_flag("V", "MTE3")
        pt.tstore(x, filled)
        comm.wait_async_event(comm.tput_async(out, x, session), session)

    out, x = np.zeros((2, 1, 64), np.float32)
    assert store_and_send.check(out.copy(), x, np.zeros(64, np.uint8), target=target).ok == is_ordered


def test_cpp_gets_the_forms_that_ptos_library_moves_whole():
    @pt.kernel(sync="auto")
    def kernel(out, x, workspace):
        comm.tbroadcast(comm.Group([out[:8, :8]], 0), x[:8, :8], pt.Tile(pt.f32, (4, 8)))
        session = comm.build_async_session(pt.Tile(pt.u8, (1, 256)), workspace)
        rows = (pt.GlobalTensor(array, (2, 8), (8, 1)) for array in (out, x))
        comm.wait_async_event(comm.tget_async(*rows, session), session)

    text = kernel.emit("cpp", *np.zeros((2, 8, 8), np.float32), np.zeros(64, np.uint8), target="a2a3")
    assert "comm::TPUT(" in text
    assert "TBROADCAST" not in text
    assert text.count("pto::Shape<1, 1, 1, 1, 16>, pto::Stride<16, 16, 16, 16, 1>") == 2
