"""Communication. In each case rank 1 of three makes the call, and every rank's arrays are compared afterwards."""

import contextlib
import operator

import numpy as np

import ptile as pt
from ptile import comm
from tests.support.common import assert_same, refused
from tests.support.form_cases.cases import numbers, scene

RANKS, ROWS = 3, 5
X, Y = numbers(shape=(RANKS, ROWS, 44)), numbers(shape=(RANKS, RANKS * ROWS, 44), seed=1)


def on_ranks(engine, body, *arrays):
    """Returns the arrays afterwards. They have the ranks along their first axis."""

    @pt.kernel(target="a5")
    def kernel(world, *views):
        if comm.rank(world) == 1:
            body(world, *views)

    with comm.World(RANKS) as world:
        shared = [world.symmetric(array.shape[1:], array.dtype) for array in arrays]
        for copies, array in zip(shared, arrays):
            for rank in range(RANKS):
                copies[rank][:] = array[rank]
        world.run(kernel, world, *shared, engine=engine)
        return [np.stack([copies[rank] for rank in range(RANKS)]) for copies in shared]


def stages(count):
    """They are smaller than the views, so a transfer goes in pieces."""
    return [pt.Tile(pt.f32, (2, 16)) for _ in range(count)]


def transfer(forms, body, changed, want, **grid):
    """A case in which `body` sets the part `changed` of Y to `want`, and leaves X alone."""

    @scene(forms, **grid)
    def run(engine, **chosen):
        x, y = on_ranks(engine, lambda world, x, y: body(world, x, y, **chosen), X, Y)
        expected = Y.copy()
        expected[changed] = want
        assert_same(x, X)
        assert_same(y, expected)


for atomic, want in (("AtomicNone", X[1]), ("AtomicAdd", X[1] + Y[2, :ROWS])):
    transfer(
        "tput",
        lambda w, x, y, n, atomic: comm.tput(comm.remote(w, y[:ROWS], 2), x, *stages(n), atomic=atomic),
        np.s_[2, :ROWS],
        want,
        n=[1, 2],
        atomic=[atomic],
    )
for form, body, changed, want in (
    ("tget", lambda w, x, y, n: comm.tget(y[:ROWS], comm.remote(w, x, 0), *stages(n)), np.s_[1, :ROWS], X[0]),
    (
        "tbroadcast",
        lambda w, x, y, n: comm.tbroadcast(comm.group(w, y[:ROWS], RANKS), x, *stages(n)),
        np.s_[:, :ROWS],
        X[1],
    ),
    ("comm_tgather", lambda w, x, y, n: comm.tgather(comm.group(w, x, RANKS), y, *stages(n)), 1, np.vstack(X)),
):
    transfer(form, body, changed, want, n=[1, 2])
for reduce_op, fold in (("Sum", np.sum), ("Max", np.max), ("Min", np.min)):
    for form, n in (("treduce", 2), ("treduce-1", 3)):
        transfer(
            form,
            lambda w, x, y, n, reduce_op: comm.treduce(comm.group(w, x, RANKS), y[:ROWS], *stages(n), reduce_op),
            np.s_[1, :ROWS],
            fold(X, 0),
            n=[n],
            reduce_op=[reduce_op],
        )


@scene("comm_tscatter", n=[1, 2])
def dealing(engine, n):
    x, y = on_ranks(engine, lambda w, x, y: comm.tscatter(comm.group(w, x, RANKS), y, *stages(n)), X, Y)
    assert_same(x, Y[1].reshape(X.shape))
    assert_same(y, Y)


@scene("build_async_session tput_async tget_async wait_async_event test_async_event")
def asynchronous_copies(engine):
    def body(world, x, y, workspace, answers):
        session = comm.build_async_session(pt.Tile(pt.u8, (1, 256)), workspace)
        sent = comm.tput_async(comm.remote(world, y[:ROWS], 2), x, session)
        fetched = comm.tget_async(y[:ROWS], comm.remote(world, x, 0), session)
        answers[0] = comm.wait_async_event(fetched, session)
        answers[1] = comm.test_async_event(sent, session)

    _, y, _, answers = on_ranks(engine, body, X, Y, np.zeros((RANKS, 64), np.uint8), np.zeros((RANKS, 2), np.int32))
    expected = Y.copy()
    expected[2, :ROWS], expected[1, :ROWS] = X[1], X[0]
    assert_same(y, expected)
    assert answers[1].tolist() == [1, 1]


@scene("tnotify", outcome=[("AtomicAdd", 35), ("Set", 5)])
def notifying(engine, outcome):
    notify_op, want = outcome
    (signals,) = on_ranks(
        engine, lambda w, signal: comm.tnotify(comm.remote(w, signal, 2), 5, notify_op), np.int32([[10], [20], [30]])
    )
    assert signals.ravel().tolist() == [10, 20, want]


@scene("ttest twait", cmp=["EQ", "NE", "GT", "GE", "LT", "LE"])
def comparing_signals(engine, cmp):
    """A wait ends where the test holds, and is a deadlock where it does not."""
    signals = np.int32([[4, 4], [5, 5], [6, 6], [4, 5], [5, 6], [4, 6]])
    holds = getattr(operator, cmp.lower())(signals, 5).all(1)

    @pt.kernel(target="a5")
    def kernel(answers, signals, waited):
        for k in range(signals.shape[0]):
            answers[k] = comm.ttest(signals[k], 5, cmp)
        comm.twait(signals[waited], 5, cmp)

    for waited, ends in enumerate(holds):
        answers = np.full(len(signals), -1, np.int32)
        with contextlib.nullcontext() if ends else refused("deadlock"):
            kernel.run(answers, signals, waited, engine=engine)
        assert answers.tolist() == holds.tolist()
