"""Selections by index and by bits, random fills, reshaped transfers and the copies around the cube, against NumPy."""

from functools import partial

import numpy as np
import pytest

import ptile as pt
from ptile import tileop
from tests.support.common import assert_same, random, refused
from tests.support.tileop import TARGETS, edgy, launch, philox, run


def ways(*targets):
    pairs = [(target, engine) for target in targets for engine in ("check", "native")] + [(targets[0], "reference")]
    return pytest.mark.parametrize("how", [{"target": t, "engine": e} for t, e in pairs], ids=map("-".join, pairs))


everywhere, not_on_a2a3 = ways(*TARGETS), ways("a5", "generic")


@everywhere
@pytest.mark.parametrize(("operation", "wins"), [(tileop.pair_arg_max, np.greater), (tileop.pair_arg_min, np.less)])
def test_pairs_keep_the_index_of_the_winner(operation, wins, how):
    a, b = random((2, 4, 20)).round(), random((2, 4, 9), seed=1).round()
    i, j = (np.arange(x.size, dtype=np.int32).reshape(x.shape) + start for x, start in ((a, 0), (b, 1000)))
    value, index = run(operation, (a * 0, i * 0), a, i, b, j, **how)
    won = wins(b, a[..., :9])
    a[..., :9][won], i[..., :9][won] = b[won], j[won]
    np.testing.assert_array_equal(value, a)
    assert_same(index, i)


@everywhere
@pytest.mark.parametrize(
    ("shape", "dtype"), [((2, 1, 11), np.float32), ((2, 1, 11), np.int8), ((2, 11, 1), np.float16)]
)
def test_brcb_gives_each_element_a_block(shape, dtype, how):
    x = edgy(shape, dtype)
    want = np.repeat(x.reshape(2, 11, 1), 32 // x.itemsize, 2)
    assert_same(run(tileop.brcb, np.zeros_like(want), x, **how), want)


@everywhere
@pytest.mark.parametrize(("shape", "dtype"), [((37,), np.float16), ((2, 3, 5), np.int64)])
def test_packing_copies_bytes(shape, dtype, how):
    x = edgy(shape, dtype)
    octets = x.view(np.uint8)
    assert_same(run(tileop.pack, np.zeros_like(octets), x, **how), octets)
    assert_same(run(tileop.un_pack, np.zeros_like(x), octets, **how), x)


@not_on_a2a3
@pytest.mark.parametrize(("dtype", "bits", "rounds"), [(np.float32, 23, 10), (np.float16, 10, 7), (pt.bf16, 7, 10)])
def test_uniform_takes_the_low_bits_of_philox(dtype, bits, rounds, how):
    key, low, high = 0xFEDCBA9876543210, 2**64 - 3, 5 << 40
    words = np.array([philox(key, (high << 64) + low + n, rounds) for n in range(64)])
    want = (words if how["target"] == "a5" else words.T).ravel()[:250] % 2**bits / 2**bits

    def fill(dst, counter1):
        tileop.uniform(dst, key, low, counter1, rounds=rounds)

    assert_same(run(fill, np.zeros(250, dtype), high, **how), want.astype(dtype))


@everywhere
@pytest.mark.parametrize(("count", "kept"), [(27, 27), (27, 9), (16, 16), (5, 3)])
def test_two_runs_in_a_row_are_merged(count, kept, how):
    keys = random((2, count)).round(1) + 9
    keys = np.hstack([-np.sort(-part) for part in (keys[:, :16], keys[:, 16:])])
    records = np.stack([keys.view(np.uint32), np.indices(keys.shape, np.uint32)[1]], 2)
    want = np.take_along_axis(records, np.argsort(-keys, kind="stable")[:, :kept, None], 1).reshape(2, -1)
    operation, src = partial(tileop.two_tile_mrg_sort, split=32), records.reshape(2, -1).view(np.float32)
    assert_same(run(operation, np.zeros(want.shape, np.float32), src, **how).view(np.uint32), want)


def check_radix_select(dtype, largest, kept, how):
    x = edgy((2, 70), dtype)
    x[1, 40:] = x[1, :30]
    if x.itemsize == 4:  # neighbours that an f32 key cannot tell apart
        x.view(np.uint32)[1, 10:20] = 0x7F000000 + np.arange(10) * 7 % 10
    exact = np.nan_to_num(x.astype(float), nan=np.inf, posinf=1e300, neginf=-1e300)
    exact[(exact == 0) & np.signbit(exact)] = -1e-300
    order = np.argsort(-exact if largest else exact, kind="stable")[:, :kept]
    outputs = np.zeros(order.shape, dtype), np.zeros(order.shape, np.int32)
    value, index = run(partial(tileop.radix_select, largest=largest), outputs, x, **how)
    assert index.tolist() == order.tolist()
    assert value.tobytes() == np.take_along_axis(x, order, 1).tobytes()


@everywhere
def test_radix_select_is_exact_on_32_bits(how):
    check_radix_select(np.int32, True, 25, how)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, pt.bf16, np.int8, np.uint8, np.int16, np.uint16, np.uint32])
@pytest.mark.parametrize(("target", "largest"), [("a5", False), ("a2a3", True)])
def test_radix_select_orders_each_dtype(dtype, target, largest):
    check_radix_select(dtype, largest, 70, {"target": target})


@pt.kernel(sync="auto")
def reshaped_copy(out, x, rows):
    part = pt.TileTensor(x.dtype, (2, 4, 8), valid=(2, 3, 5))
    tileop.reshape_load(part, x, (3, rows, 6), (1, 1, 1))
    tileop.reshape_store(out[1], part, (2, 3, 7), (0, 0, 2))


@everywhere
def test_transfers_through_another_shape(how):
    x, out, want = random((8, 10)), np.zeros((2, 45), np.float32), np.zeros((2, 45), np.float32)
    launch(reshaped_copy, out, x, 4, **how)
    want[1, :42].reshape(2, 3, 7)[..., 2:] = x.ravel()[:72].reshape(3, 4, 6)[1:, 1:, 1:]
    assert_same(out, want)


def test_a_reshaped_transfer_stays_inside_its_tensor(engine):
    x, out = random((8, 10)), np.zeros((2, 45), np.float32)
    for kind, words, arguments in [
        ("out-of-bounds", "does not fit", (out, x, 5)),
        ("out-of-bounds", "do not lie inside", (out, x, 3)),
        ("operand", "not contiguous", (out, random((8, 12))[:, :10], 4)),
    ]:
        with refused(kind, words):
            reshaped_copy.run(*arguments, engine=engine)
    for arguments in [(out, x, 2**63 // 9 + 1), (out[:1], x, 4)]:
        with pytest.raises(pt.PtileError):
            reshaped_copy.run(*arguments, engine=engine)
    assert not out.any()


def in_l1(tensor):
    tile = pt.Tile(pt.f16, (32, 32), loc="Mat")
    tileop.reshape_load(tile, tensor, (32, 32))
    return tile


def product(a, b):
    left, right = pt.Tile(pt.f16, (32, 32), loc="Left"), pt.Tile(pt.f16, (32, 32), loc="Right")
    acc = pt.Tile(pt.f32, (32, 32), loc="Acc")
    tileop.extract_l1_to_l0(left, a)
    tileop.extract_l1_to_l0(right, b)
    tileop.matmul(acc, left, right)
    return acc


A, B = (random((32, 32), seed=seed).round().astype(np.float16) for seed in (0, 1))
AB = A.astype(np.float32) @ B


@everywhere
def test_a_product_feeds_the_next_through_l1(how):
    @pt.kernel(sync="auto")
    def kernel(out, a, b):
        first, wide = pt.Tile(pt.f16, (32, 32), loc="Mat"), pt.Tile(pt.f16, (32, 64), loc="Mat")
        b_l1 = in_l1(b)
        acc = product(in_l1(a), b_l1)
        tileop.extract_l0c_to_l1(wide, acc, dst_coord=(0, 32), relu="NormalRelu")
        tileop.extract_l0c_to_l1(first, acc)
        right = pt.Tile(pt.f16, (32, 32), loc="Right")
        left = pt.Tile(pt.f16, (32, 32), loc="Left")
        tileop.extract_l1_to_l0(left, first)
        tileop.extract_l1_to_l0(right, wide, (0, 32))
        tileop.matmul(acc, left, right)
        tileop.reshape_store(out, acc, (33, 32), (1, 0))

    out = np.zeros(33 * 32, np.float32)
    launch(kernel, out, A.ravel(), B.reshape(2, 4, -1), **how)
    np.testing.assert_array_equal(out[32:].reshape(32, 32), AB @ AB.clip(0))


@not_on_a2a3
@pytest.mark.parametrize("by_column", [False, True])
def test_a_window_of_an_accumulator_is_quantised_into_the_vector_buffer(by_column, how):
    word = int(np.float32(2).view(np.uint32)) | 1 << 46

    @pt.kernel(sync="auto")
    def kernel(out, a, b, words):
        staged = pt.Tile(pt.u64, (1, 32), loc="Mat", blayout="RowMajor", slayout="NoneBox")
        scales, part = pt.Tile(pt.u64, (1, 32), loc="Scaling"), pt.TileTensor(pt.i8, (16, 32), valid=(16, 16))
        tileop.load(staged, words)
        tileop.extract_l1_to_fb(scales, staged)
        acc = product(in_l1(a), in_l1(b))
        tileop.copy_l0c_to_ub(part, acc, src_coord=(3, 16), relu="NormalRelu", scale=scales if by_column else word)
        tileop.store(out, part)

    out = np.zeros((16, 16), np.int8)
    launch(kernel, out, A, B, np.array([0] * 16 + [word] * 16, np.uint64), **how)
    assert_same(out, (2 * AB[3:19, 16:]).clip(0, 127).astype(np.int8))


@not_on_a2a3
def test_a_window_of_an_nz_tile_goes_to_l1(how):
    @pt.kernel(sync="auto")
    def kernel(out, a, b):
        rows, part = pt.TileTensor(pt.f16, (48, 64)), pt.Tile(pt.f16, (32, 32), loc="Mat")
        boxes = pt.Tile(pt.f16, (48, 64), blayout="ColMajor", slayout="RowMajor")
        tileop.load(rows, a)
        tileop.move_nd_to_nz(boxes, rows)
        tileop.copy_ub_to_l1(part, boxes, src_coord=(16, 32))
        tileop.store(out, product(part, in_l1(b)))

    out = np.zeros_like(AB)
    launch(kernel, out, np.pad(A, ((16, 0), (32, 0)), constant_values=7), B, **how)
    np.testing.assert_array_equal(out, AB)


@not_on_a2a3
def test_the_vector_cores_feed_the_cube_and_share_its_result(how):
    @pt.kernel
    def kernel(out, a, b):
        a_l1, b_l1 = (pt.Tile(pt.f16, (32, 32), loc="Mat", addr=addr) for addr in (0, 2048))
        half = pt.TileTensor(pt.f32, (16, 32), addr=0)
        with pt.vector():
            first = pt.subblock_idx() * 16
            for whole, tensor in ((a_l1, a), (b_l1, b)):
                rows = pt.TileTensor(pt.f16, (16, 32), addr=2048)
                boxes = pt.Tile(pt.f16, (16, 32), blayout="ColMajor", slayout="RowMajor", addr=4096)
                tileop.load(rows, tensor, (first, 0))
                pt.set_wait_flag("MTE2", "V")
                tileop.move_nd_to_nz(boxes, rows)
                pt.set_wait_flag("V", "MTE3")
                tileop.copy_ub_to_l1(whole, boxes, dst_coord=(first, 0))
                pt.set_wait_flag("MTE3", "MTE2")
            pt.set_intra_block("MTE3", 1)
            pt.wait_intra_block("MTE3", 0)
            tileop.store(out, half, (first, 0))
        with pt.cube():
            left, right = pt.Tile(pt.f16, (32, 32), loc="Left"), pt.Tile(pt.f16, (32, 32), loc="Right")
            acc = pt.Tile(pt.f32, (32, 32), loc="Acc")
            pt.wait_intra_block("MTE1", 1)
            pt.wait_intra_block("MTE1", 17)
            tileop.extract_l1_to_l0(left, a_l1)
            tileop.extract_l1_to_l0(right, b_l1)
            pt.set_wait_flag("MTE1", "M")
            tileop.matmul(acc, left, right)
            pt.set_wait_flag("M", "FIX")
            tileop.copy_l0c_to_ub(half, acc, acc_mode="DualModeSplitM")
            pt.set_intra_block("FIX", 0)
            pt.set_intra_block("FIX", 16)

    out = np.zeros_like(AB)
    launch(kernel, out, A, B, **how)
    np.testing.assert_array_equal(out, AB)


def test_bad_operands_are_refused():
    with pt.Core("a5"):
        row, matrix = pt.TileTensor(pt.f32, (64,)), pt.TileTensor(pt.f32, (16, 16))
        mat, acc = pt.Tile(pt.f16, (16, 16), loc="Mat"), pt.Tile(pt.f32, (16, 16), loc="Acc")
        for words, call in [
            ("2 axes", partial(tileop.uniform, matrix, 1)),
            ("multiple of 8", partial(tileop.two_tile_mrg_sort, row, row, 6)),
            ("valid shape", partial(tileop.pack, pt.TileTensor(pt.u8, (64,)), row)),
            ("valid shape", partial(tileop.brcb, matrix, row)),
            ("both", partial(tileop.extract_l0c_to_l1, mat, acc, dst_coord=(0, 0), src_coord=(0, 0))),
            ("move_nd_to_nz", partial(tileop.copy_ub_to_l1, mat, matrix.tile())),
        ]:
            with refused("operand", words):
                call()
    with pt.Core("a2a3"), pytest.raises(pt.PtileError, match=r"(?i)a2a3"):
        tileop.uniform(pt.TileTensor(pt.f32, (64,)), 1)
