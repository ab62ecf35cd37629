"""Flash attention on one cube core and two vector cores for each block, with FIFOs and manual flags.

For each tile of keys, the cube core sends scores to the vector cores, which have half of the queries each. They update
a running softmax and send the weights back; the cube core multiplies those by the values, and sends them the product.
This round trip also orders most reuse of a buffer, so few flags point backwards.
"""

from typing import Any

import numpy as np

import ptile as pt

QUERIES, KEYS, HEAD = 64, 64, 64
ROWS = QUERIES // 2  # of each vector core
SLOT, SLOTS = QUERIES * max(KEYS, HEAD) * 4, 2
SPLIT = pt.TileSplitAxis.TILE_UP_DOWN


def products(q: Any, k: Any, v: Any, scores: pt.Fifo, weights: pt.Fifo, updates: pt.Fifo) -> None:
    """The cube core's part."""
    q_l1, q_left = pt.Tile(pt.f16, (QUERIES, HEAD), loc="Mat"), pt.Tile(pt.f16, (QUERIES, HEAD), loc="Left")
    k_l1 = pt.Tile(pt.f16, (HEAD, KEYS), loc="Mat", blayout="RowMajor", slayout="ColMajor")
    k_right = pt.Tile(pt.f16, (HEAD, KEYS), loc="Right")
    v_l1, v_right = pt.Tile(pt.f16, (KEYS, HEAD), loc="Mat"), pt.Tile(pt.f16, (KEYS, HEAD), loc="Right")
    p_l1, p_left = pt.Tile(pt.f16, (QUERIES, KEYS), loc="Mat"), pt.Tile(pt.f16, (QUERIES, KEYS), loc="Left")
    qk, pv = pt.Tile(pt.f32, (QUERIES, KEYS), loc="Acc"), pt.Tile(pt.f32, (QUERIES, HEAD), loc="Acc")

    pt.set_flag("M", "MTE1")  # `v_right` starts free
    for top in range(pt.block_idx() * QUERIES, q.shape[0], pt.block_num() * QUERIES):
        pt.tload(q_l1, q[top : top + QUERIES])
        for first in range(0, k.shape[0], KEYS):
            pt.tload(k_l1, k[first : first + KEYS].T)
            pt.tload(v_l1, v[first : first + KEYS])
            pt.set_wait_flag("MTE2", "MTE1")
            if first == 0:
                pt.tmov(q_left, q_l1)
            pt.tmov(k_right, k_l1)
            pt.wait_flag("M", "MTE1")
            pt.tmov(v_right, v_l1)
            pt.set_wait_flag("MTE1", "M")
            pt.tmatmul(qk, q_left, k_right)
            pt.set_wait_flag("M", "FIX")
            pt.tpush(scores, qk, split=SPLIT)

            pt.tpop(weights, p_l1, split=SPLIT)
            pt.set_wait_flag("MTE2", "MTE1")
            pt.tmov(p_left, p_l1)
            pt.set_wait_flag("MTE1", "M")
            pt.tmatmul(pv, p_left, v_right)
            pt.set_flag("M", "MTE1")
            pt.set_wait_flag("M", "FIX")
            pt.tpush(updates, pv, split=SPLIT)
    pt.wait_flag("M", "MTE1")


def per_query() -> tuple[pt.Tile, pt.Tile]:
    """A number for each query: as a column to reduce into and broadcast from, and as a row to compute on."""
    column, row = pt.Tile(pt.f32, (ROWS, 1)), pt.Tile(pt.f32, (1, ROWS))
    pt.treshape(row, column)
    return column, row


def vector_barrier() -> None:
    """A2A3's vector instructions overlap, unless they sweep the same 4 KiB or more. A5 keeps them in order."""
    if pt.target() == "a2a3":
        pt.pipe_barrier("V")


def softmax(out: Any, keys: Any, scale: Any, scores: pt.Fifo, weights: pt.Fifo, updates: pt.Fifo) -> None:
    """A vector core's part. Weights are relative to `peak`, the largest score so far, and `decay` corrects old ones."""
    s, p, tmp = pt.Tile(pt.f32, (ROWS, KEYS)), pt.Tile(pt.f16, (ROWS, KEYS)), pt.Tile(pt.f32, (ROWS, KEYS))
    update, sums = pt.Tile(pt.f32, (ROWS, HEAD)), pt.Tile(pt.f32, (ROWS, HEAD))
    latest, latest_row = per_query()
    total, total_row = per_query()
    decay, decay_row = per_query()
    added, added_row = per_query()
    peak_row = pt.Tile(pt.f32, (1, ROWS))

    for top in range(pt.block_idx() * QUERIES, out.shape[0], pt.block_num() * QUERIES):
        pt.texpands(peak_row, -3e38)
        pt.texpands(total_row, 0.0)
        pt.texpands(sums, 0.0)
        for _ in range(0, keys, KEYS):
            pt.tpop(scores, s, split=SPLIT)
            pt.set_wait_flag("MTE2", "V")
            pt.tmuls(s, s, scale)
            pt.trowmax(latest, s, tmp)
            vector_barrier()
            pt.tmax(latest_row, latest_row, peak_row)
            vector_barrier()
            pt.tsub(decay_row, peak_row, latest_row)
            pt.trowexpandexpdif(s, s, latest)
            pt.tcvt(p, s)
            pt.set_wait_flag("V", "MTE3")
            pt.tpush(weights, p, split=SPLIT)

            pt.tpop(updates, update, split=SPLIT)  # it comes after the push, so V has drained by then
            pt.set_wait_flag("MTE2", "V")
            pt.tmov(peak_row, latest_row)
            pt.texp(decay_row, decay_row)
            pt.trowsum(added, s, tmp)
            vector_barrier()
            pt.tmul(total_row, total_row, decay_row)
            pt.trowexpandmul(sums, sums, decay)
            pt.tadd(sums, sums, update)
            vector_barrier()
            pt.tadd(total_row, total_row, added_row)
        vector_barrier()
        pt.trowexpanddiv(sums, sums, total)
        pt.set_wait_flag("V", "MTE3")
        first = top + pt.subblock_idx() * ROWS
        pt.tstore(out[first : first + ROWS], sums)
        pt.set_wait_flag("MTE3", "V")


@pt.kernel
def flash_attention(out: Any, q: Any, k: Any, v: Any, workspace: Any, scale: float) -> None:
    """`out = softmax(q @ k.T * scale) @ v`, for whole tiles. `workspace` has three rings for each block."""
    rings = workspace[pt.block_idx()]
    scores = pt.Fifo(0, "DIR_C2V_GM", SLOT, SLOTS, gm=rings[0])
    weights = pt.Fifo(2, "DIR_V2C_GM", SLOT, SLOTS, gm=rings[1])
    updates = pt.Fifo(4, "DIR_C2V_GM", SLOT, SLOTS, gm=rings[2])
    with pt.cube():
        products(q, k, v, scores, weights, updates)
    with pt.vector():
        softmax(out, k.shape[0], scale, scores, weights, updates)


def arguments(queries: int, keys: int, blocks: int) -> tuple[Any, ...]:
    rng = np.random.default_rng(0)
    q, k, v = (rng.standard_normal((rows, HEAD)).astype(np.float16) for rows in (queries, keys, keys))
    return np.empty((queries, HEAD), np.float32), q, k, v, np.empty((blocks, 3, SLOTS * SLOT), np.uint8), HEAD**-0.5


if __name__ == "__main__":
    out, q, k, v, workspace, scale = arguments(queries=256, keys=384, blocks=2)
    weights = np.exp(q.astype(np.float64) @ k.T * scale)
    expected = weights / weights.sum(1, keepdims=True) @ v
    for target in ("a2a3", "a5"):
        flash_attention.check(out, q, k, v, workspace, scale, blocks=2, target=target).raise_for_errors()
        out.fill(np.nan)
        flash_attention.run(out, q, k, v, workspace, scale, blocks=2, target=target)
        np.testing.assert_allclose(out, expected, atol=1e-3)
    print("flash attention matches NumPy, and has no race on either target")
