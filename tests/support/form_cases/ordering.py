"""Instructions that order the pipes of one core. They change no value, so each case is a race that they remove."""

import numpy as np

import ptile as pt
from tests.support.cached_scalars import load, store
from tests.support.checking import assert_clean, found
from tests.support.common import assert_same
from tests.support.form_cases.cases import numbers, scene


def flag(earlier, later):
    pt.set_flag(earlier, later, 5)
    pt.wait_flag(earlier, later, 5)


def token(earlier, later):
    """`earlier` has held the token since before its work."""
    pt.rls_buf(earlier, 1)
    pt.get_buf(later, 1)


def copies_with_and_without(engine, order, target, before=lambda: None, after=lambda: None):
    x = numbers(shape=(2, 5, 24))
    for ordered in (False, True):

        @pt.kernel(target=target)
        def copy(out, x, ordered: pt.Const):
            with pt.vector():
                tile = pt.Tile(pt.f32, (8, 32), valid=(5, 24))
                if ordered:
                    before()
                pt.tload(tile, x[pt.subblock_idx()])
                if ordered:
                    order("MTE2", "MTE3")
                pt.tstore(out[pt.subblock_idx()], tile)
                if ordered:
                    after()

        report = copy.check(np.zeros_like(x), x, ordered)
        assert [finding.kind for finding in report.findings] == ([] if ordered else ["race"]), str(report)
    copy.run(out := np.zeros_like(x), x, True, engine=engine)
    assert_same(out, x)


DEVICES = ["a2a3", "a5"]
for forms, order in (
    ("set_flag wait_flag", flag),
    ("set_wait_flag", lambda earlier, later: pt.set_wait_flag(earlier, later, 2)),
    ("pipe_barrier", lambda *_: pt.pipe_barrier("ALL")),
    ("tsync", lambda *_: pt.tsync("ALL")),
    ("dsb", lambda *_: pt.dsb(fence=True)),
):
    scene(forms, order=[order], target=DEVICES)(copies_with_and_without)


@scene("get_buf rls_buf")
def a_token_passes_from_pipe_to_pipe(engine):
    copies_with_and_without(engine, token, "a5", lambda: pt.get_buf("MTE2", 1), lambda: pt.rls_buf("MTE3", 1))


@scene("tsync", skip=[None, "load", "barrier", "store"])
def each_event_orders_something(engine, skip):
    @pt.kernel
    def kernel(out, x):
        tile = pt.Tile(pt.f32, (8, 8))
        loaded, squared, doubled = pt.Event(pt.tload, pt.tmul), pt.Event("V", "TADD"), pt.Event("V", "MTE3")
        pt.tload(tile, x)
        loaded.record()
        pt.tmul(tile, tile, tile, *([] if skip == "load" else [loaded]))
        pt.tadd(tile, tile, tile, *([] if skip == "barrier" else [squared]))
        doubled.record()
        pt.tsync(doubled)
        pt.tstore(out, tile)
        if skip != "store":
            pt.tsync("MTE3")
        pt.tstore(out, tile)

    x, out = numbers(shape=(8, 8)), np.zeros((8, 8), np.float32)
    kinds = {finding.kind for finding in kernel.check(out, x).findings}
    assert "race" in kinds if skip else not kinds
    assert_same(out, 2 * x * x)


@scene("dcci", second=["load", "store"], flush=["other line", "line", "all"])
def a_line_that_was_fetched_before_a_transfer_is_stale(engine, flush, second):
    @pt.kernel
    def kernel(data):
        tile = pt.Tile(pt.i32, (1, 8))
        pt.texpands(tile, load(data, (0, 15)))
        pt.set_wait_flag("V", "MTE3")
        pt.tstore(data[:, :8], tile)
        pt.set_wait_flag("MTE3", "S")
        if flush == "all":
            pt.dcci()
        else:
            pt.dcci(data[:, 8:] if flush == "line" else data[:, 16:])
        if second == "load":
            pt.texpands(tile, load(data, (0, 0)))
        else:
            store(data, (0, 15), 1)

    report = kernel.check(np.zeros((1, 32), np.int32))
    if flush in ("line", "all"):
        assert_clean(report)
    else:
        assert "cached before tstore wrote it" in found(report, ("race", "tstore")).message


@scene("dcci dsb")
def a_store_reaches_others_only_by_its_flush(engine):
    @pt.kernel
    def kernel(data, flushes: pt.Const):
        store(data, (pt.block_idx(), 0), 1)
        if flushes:
            pt.dcci()
            pt.dsb()
        pt.syncall()
        pt.tload(pt.Tile(pt.i32, (1, 8)), data[1 - pt.block_idx() : 2 - pt.block_idx(), :8])

    data = np.zeros((2, 16), np.int32)
    assert_clean(kernel.check(data, True, blocks=2))
    assert "dcci" in found(kernel.check(data, False, blocks=2), ("block-race",)).fix
