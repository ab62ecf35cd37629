"""A loop that polls global memory is a wait for the writes that it needs."""

import numpy as np
import pytest

import ptile as pt
from ptile.check.polling import Polling
from tests.support.checking import assert_clean, found, ones, zeros
from tests.support.cpp import load_cpp

LINE = 16  # words


def words(count):
    return zeros(count, LINE, dtype=np.int32)


def produce(data, x):
    tile = pt.Tile(pt.f32, (1, 8))
    pt.tload(tile, x)
    pt.set_wait_flag("MTE2", "MTE3")
    pt.tstore(data, tile)


def consume(out, data):
    produce(out, data)


def add_one(word):
    one = pt.Tile(pt.i32, (1, LINE))
    pt.texpands(one, 1)
    pt.set_wait_flag("V", "MTE3")
    pt.tstore(word, one, atomic="AtomicAdd")


@pt.kernel
def hand_over(out, data, x, flag, producer, how: pt.Const):
    if pt.block_idx() == producer:
        if how == "an earlier value passes":
            flag[0, 0] = 2
        produce(data, x)
        if how != "too early":
            pt.set_wait_flag("MTE3", "S")
        flag[0, 0] = 1
        if how == "taken back":
            flag[0, 0] = 0
    else:
        if how == "primed":
            seen = flag[0, 0]
            while seen == 0:
                seen = flag[0, 0]
        elif how == "break":
            while True:
                if flag[0, 0] > 0:
                    break
        elif how == "by tile":
            tile, seen = pt.Tile(pt.i32, (1, LINE)), 0
            while seen == 0:
                pt.tload(tile, flag[0])
                pt.set_wait_flag("MTE2", "S")
                seen = tile[0, 0]
        elif how == "gives up":
            trips = 0
            while flag[0, 0] == 0 and trips < 100:
                trips += 1
        else:
            while flag[0, 0] == 0:
                pass
        if how == "reset":
            flag[0, 0] = 0
        consume(out, data)


@pytest.mark.parametrize("producer", [0, 1])
@pytest.mark.parametrize("how", ["plain", "primed", "break", "by tile", "reset"])
def test_the_loop_orders_what_the_writer_had_done(how, producer):
    for values in (False, True):
        out = zeros(8)
        assert_clean(hand_over.check(out, zeros(8), ones(8), words(1), producer, how, blocks=2, values=values))
    assert (out == 1).all()


@pytest.mark.parametrize("producer", [0, 1])
@pytest.mark.parametrize("how", ["too early", "gives up", "an earlier value passes"])
def test_it_orders_no_more_than_it_needs(how, producer):
    found(
        hand_over.check(zeros(8), zeros(8), ones(8), words(1), producer, how, blocks=2), ("block-race", "pt.t", "pt.t")
    )


@pytest.mark.parametrize("producer", [0, 1])
def test_a_signal_that_is_taken_back(producer):
    report = hand_over.check(zeros(8), zeros(8), ones(8), words(1), producer, "taken back", blocks=2)
    found(report, ("deadlock", "while flag"))


@pytest.mark.parametrize("reader", [0, 1, 2])
@pytest.mark.parametrize("wanted", [1, 2])
def test_one_count_of_two_says_nothing_of_a_sender(wanted, reader):
    @pt.kernel
    def gather(out, data, x, count, reader, wanted):
        if pt.block_idx() == reader:
            while count[0, 0] < wanted:
                pass
            consume(out, data[(reader + 2) % 3])
        else:
            produce(data[pt.block_idx()], x)
            pt.pipe_barrier("MTE3")
            add_one(count[0])

    report = gather.check(zeros(8), zeros(3, 8), ones(8), words(1), reader, wanted, blocks=3)
    assert {finding.kind for finding in report.findings} == (set() if wanted == 2 else {"block-race"}), report


@pytest.mark.parametrize("drains", [True, False])
def test_a_barrier_made_of_a_counter(drains):
    @pt.kernel
    def rotate(data, count, drains: pt.Const):
        me, blocks = pt.block_idx(), pt.block_num()
        for turn in range(3):
            produce(data[turn + 1, me], data[turn, (me + 1) % blocks])
            if drains:
                pt.pipe_barrier("MTE3")
            add_one(count[0])
            pt.set_wait_flag("MTE3", "S")
            while count[0, 0] < (turn + 1) * blocks:
                pass

    data = zeros(4, 4, 8)
    data[0] = np.arange(4)[:, None]
    report = rotate.check(data, words(1), drains, blocks=4)
    assert {finding.kind for finding in report.findings} == (set() if drains else {"block-race"}), report
    assert data[3, :, 0].tolist() == [3, 0, 1, 2]


@pytest.mark.parametrize("writer", [0, 1])
def test_a_search_through_memory_is_no_wait(writer):
    @pt.kernel
    def search(out, x, writer):
        if pt.block_idx() == writer:
            x[1, 0] = 1
        else:
            at = 0
            while x[at, 0] == 0:
                at += 1
            out[0] = at

    x = words(4)
    x[3] = 1
    assert [finding.kind for finding in search.check(zeros(1), x, writer, blocks=2).findings] == ["block-race"]


@pytest.mark.parametrize("resetter", [1, 2])
def test_a_reset_that_another_waiter_may_see_first(resetter):
    @pt.kernel
    def release(flag, resetter):
        if pt.block_idx() == 0:
            flag[0, 0] = 1
        else:
            while flag[0, 0] == 0:
                pass
            if pt.block_idx() == resetter:
                flag[0, 0] = 0

    expected = ("deadlock", "while") if resetter == 1 else ("block-race", "while", "flag[0, 0] = 0")
    found(release.check(words(1), resetter, blocks=3), expected)


def test_a_barrier_needs_replays_in_proportion_to_its_cores(monkeypatch):
    @pt.kernel
    def meet(count):
        for turn in range(2):
            add_one(count[0])
            pt.pipe_barrier("ALL")
            while count[0, 0] < (turn + 1) * pt.block_num():
                pass

    replay, replays = Polling.is_stuck_without, []
    monkeypatch.setattr(Polling, "is_stuck_without", lambda *args: replays.append(1) or replay(*args))
    assert_clean(meet.check(words(1), blocks=16))
    assert 0 < len(replays) < 8 * 16


HAND_OVER = """
using Row = Tile<TileType::Vec, float, 1, 8>;
using View = GlobalTensor<float, Shape<1, 1, 1, 1, 8>, Stride<8, 8, 8, 8, 1>>;
__global__ AICORE void hand_over(__gm__ float *out, __gm__ float *data, __gm__ float *x,
                                 __gm__ int32_t *flag, int fault) {
    volatile __gm__ int32_t *word = flag;
    bool produces = get_block_idx() == 1;
    while (!produces) {
        dcci(flag, SINGLE_CACHE_LINE);
        if (*word != 0) break;
    }
    Row tile;
    TASSIGN(tile, 0);
    View from(produces ? x : data), to(produces ? data : out);
    TLOAD(tile, from);
    set_flag(PIPE_MTE2, PIPE_MTE3, EVENT_ID0);
    wait_flag(PIPE_MTE2, PIPE_MTE3, EVENT_ID0);
    TSTORE(to, tile);
    if (fault != 1) pipe_barrier(PIPE_ALL);
    if (produces && fault != 2) {
        *word = 1;
        dcci(flag, SINGLE_CACHE_LINE);
    }
}
"""


@pytest.mark.parametrize(("fault", "kinds"), [(0, set()), (1, {"block-race"}), (2, {"deadlock"})])
def test_polling_in_cpp(fault, kinds, tmp_path):
    out = zeros(8)
    report = load_cpp(tmp_path, HAND_OVER).check(out, zeros(8), ones(8), words(1), fault, blocks=2)
    assert {finding.kind for finding in report.findings} == kinds, report
    assert fault or (out == 1).all()
