"""The flags that PTO's library uses inside its instructions. Their twins are with those of the other rules."""

import re

import numpy as np

import ptile as pt
from ptile import comm
from tests.support.checking import assert_clean, found, zeros


def test_a_wait_that_comes_before_its_set_collides_too():
    @pt.kernel
    def kernel(number):
        tile = pt.Tile(pt.i32, (1, 8))
        pt.wait_flag("S", "V", number)
        pt.tshl(tile, tile, tile)
        pt.set_flag("S", "V", number)

    assert "flag" in {finding.kind for finding in kernel.check(0).errors}
    assert "flag" not in {finding.kind for finding in kernel.check(1).errors}


def test_only_a_handshake_before_the_work_orders_it():
    @pt.kernel
    def kernel(instruction: pt.Const):
        tile, total = pt.Tile(pt.i32, (8, 8)), pt.Tile(pt.i32, (8, 1), blayout="ColMajor")
        pt.texpands(tile, 1)
        if instruction == "tshl":
            pt.tshl(tile, tile, tile)
        else:
            pt.trowsum(total, tile)

    assert_clean(kernel.check("tshl"))
    found(kernel.check("trowsum"), ("race", "texpands", "trowsum"))


def test_automatic_flags_leave_the_librarys_ids_alone():
    @pt.kernel(sync="auto")
    def kernel(out, table, rows):
        index, other, picked = pt.Tile(pt.i32, (1, 8)), pt.Tile(pt.f32, (8, 8)), pt.Tile(pt.f32, (8, 8))
        for top in range(0, out.shape[0], 8):
            pt.tload(other, table[:8, :8])
            pt.tload(index, rows[:1, :8])
            pt.mgather(picked, table[:8, :8], index)
            pt.tadd(other, other, picked)
            pt.tstore(out[top : top + 8, :8], other)

    args = zeros(24, 8), zeros(8, 8), zeros(1, 8, dtype=np.int32)
    assert_clean(kernel.check(*args))
    ids = re.findall(r"set_flag\(PIPE_MTE2, PIPE_V, EVENT_ID(\d)\)", kernel.emit("cpp", *args))
    assert ids and "0" not in ids


def test_a_notification_ends_with_a_barrier():
    @pt.kernel
    def kernel(out, signal, notifies: pt.Const):
        pt.texpands(tile := pt.Tile(pt.f32, (1, 8)), 1)
        if notifies:
            comm.tnotify(signal, 1)
        pt.tstore(out, tile)

    args = zeros(1, 8), zeros(1, dtype=np.int32)
    assert_clean(kernel.check(*args, True))
    found(kernel.check(*args, False), ("race", "texpands", "tstore"))
