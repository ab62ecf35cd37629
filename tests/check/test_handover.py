"""Writers and readers that take their pitches from different things. A sound pair must also give NumPy's values."""

import numpy as np
import pytest

import ptile as pt

DEVICES = ["a2a3", "a5"]
NZ, ZN = {"blayout": "ColMajor", "slayout": "RowMajor"}, {"blayout": "RowMajor", "slayout": "ColMajor"}


def numbers(*shape, dtype=np.float16):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def disagreement(kernel, *args, **options):
    """The instructions on the two lines of the one finding about pitches, or None if the kernel is clean."""
    findings = kernel.check(*args, **options).findings
    if not findings:
        return None
    [found] = [finding for finding in findings if "wrong elements" in finding.message]
    assert found.severity == "error" and found.fix
    return tuple(label.location.text.split("(")[0].removeprefix("pt.") for label in found.labels)


def operand(array, loc, size=64, flipped=False, **options):
    staged = pt.Tile(array.dtype, (size, size), loc="Mat", valid=array.shape, **(ZN if flipped else {}))
    tile = pt.Tile(array.dtype, (size, size), loc=loc, valid=array.shape, **options)
    pt.tload(staged, array)
    pt.tmov(tile, staged)
    return tile


@pt.kernel(sync="auto")
def product(out, a, b, compact: pt.Const):
    left, right = operand(a, "Left", compact="L" in compact), operand(b, "Right", compact="R" in compact)
    acc = pt.Tile(out.dtype, (64, 64), loc="Acc", valid=out.shape, compact="A" in compact)
    pt.tmatmul(acc, left, right)
    pt.tstore(out, acc)


FILLED, DRAINED = ("tmov", "tmatmul"), ("tmatmul", "tstore")


@pytest.mark.parametrize(
    ("sizes", "compact", "on_a2a3", "on_a5"),
    [
        ((64, 64, 32), "", FILLED, FILLED),
        ((64, 64, 32), "R", None, None),
        ((64, 16, 32), "L", None, None),  # one row of fractals in Right has no pitch
        ((64, 32, 64), "", FILLED, None),  # A2A3's Left has its pitch along K, and A5's along M
        ((32, 64, 64), "A", None, FILLED),
        ((32, 64, 64), "L", DRAINED, DRAINED),
        ((32, 64, 16), "LR", None, None),
        ((50, 60, 49), "", None, None),
        ((20, 40, 33), "LRA", None, None),
    ],
)
@pytest.mark.parametrize("target", DEVICES)
def test_a_product_takes_its_pitches_from_its_sizes(sizes, compact, on_a2a3, on_a5, target):
    (m, k, n), expected = sizes, on_a2a3 if target == "a2a3" else on_a5
    a, b, out = numbers(m, k), numbers(k, n), np.zeros((m, n), np.float32)
    assert disagreement(product, out, a, b, compact, target=target, values=False) == expected
    if expected:
        with pytest.raises(pt.PtileError, match="another pitch"):
            product.run(out, a, b, compact, target=target, engine="reference")
    else:
        product.run(out, a, b, compact, target=target, engine="reference")
        assert (out == a @ b).all()


def stops(kernel, *args, **options):
    """Whether `run` refuses the launch for its pitches."""
    try:
        kernel.run(*args, **options)
    except pt.PtileError as error:
        assert "another pitch" in error.message and error.location.file == __file__
        return True
    return False


def test_the_native_engine_stops_too_and_generic_does_what_is_written():
    a, b, out = numbers(64, 64), numbers(64, 32), np.zeros((64, 32), np.float32)
    with pytest.raises(pt.PtileError, match="Right tile was written with another pitch"):
        product.run(out, a, b, "")
    assert disagreement(product, out, a, b, "", target="generic") is None
    assert (out == a @ b).all()


def test_a_core_refuses_to_read_a_short_product_with_the_pitch_of_the_tile():
    with pt.Core(engine="reference") as core:
        acc = pt.Tile(pt.f32, (32, 32), loc="Acc")
        pt.tmatmul(acc, pt.Tile(pt.f16, (16, 16), loc="Left"), pt.Tile(pt.f16, (16, 32), loc="Right"))
        with pytest.raises(pt.PtileError, match="another pitch"):
            core.read(acc)


@pytest.mark.parametrize("target", DEVICES)
def test_tiles_of_other_types_may_share_bytes_where_the_pitches_agree(target):
    @pt.kernel(sync="auto")
    def kernel(out, a, b):
        operand(b, "Right", addr=0, compact=True)
        right = pt.Tile(pt.f16, (64, 32), loc="Right", addr=0)
        pt.tmatmul(pt.Tile(pt.f32, (64, 64), loc="Acc", addr=0), operand(a, "Left", compact=True), right)
        pt.tstore(out, pt.Tile(pt.f32, (32, 32), loc="Acc", addr=0))

    a, b, out = numbers(32, 64), numbers(64, 32), np.zeros((32, 32), np.float32)
    assert disagreement(kernel, out, a, b, target=target) is None
    assert (out == a @ b).all()


@pytest.mark.parametrize("k_aligned", [False, True])
def test_a2a3_turns_f32_in_squares_of_sixteen(k_aligned):
    @pt.kernel(sync="auto")
    def kernel(out, a, b):
        left = operand(a.T, "Left", flipped=True, compact=True, k_aligned=k_aligned)
        acc = pt.Tile(pt.f32, (32, 16), loc="Acc")
        pt.tmatmul(acc, left, operand(b, "Right", compact=True))
        pt.tstore(out, acc)

    a, b, out = numbers(24, 32, dtype=np.float32), numbers(24, 16, dtype=np.float32), np.zeros((32, 16), np.float32)
    assert disagreement(kernel, out, a, b) == (None if k_aligned else FILLED)
    assert (out == a.T @ b).all() == k_aligned


@pytest.mark.parametrize(("second", "expected"), [(32, None), (16, ("tmatmul", "tmatmul_acc"))])
def test_an_accumulation_keeps_the_m_of_the_sum(second, expected):
    @pt.kernel(sync="auto")
    def kernel(a, b):
        acc, right = pt.Tile(pt.f32, (32, 64), loc="Acc"), operand(b, "Right")
        pt.tmatmul(acc, operand(a, "Left", compact=True), right)
        pt.tmatmul_acc(acc, operand(a[:second], "Left", compact=True), right)

    assert disagreement(kernel, numbers(32, 64), numbers(64, 64)) == expected


@pytest.mark.parametrize("target", DEVICES)
@pytest.mark.parametrize(("m", "expected"), [(64, None), (32, ("tmatmul", "tmov"))])
def test_a_move_to_mat_ignores_that_an_accumulator_is_compact(m, expected, target):
    @pt.kernel(sync="auto")
    def kernel(a, b):
        acc = pt.Tile(pt.f32, (64, 64), loc="Acc", valid=(m, 64), compact=True)
        pt.tmatmul(acc, operand(a, "Left", compact=True), operand(b, "Right"))
        pt.tmov(pt.Tile(pt.f16, (64, 64), loc="Mat"), acc)

    assert disagreement(kernel, numbers(m, 64), numbers(64, 64), target=target) == expected


@pytest.mark.parametrize(("rows", "expected"), [(64, None), (32, ("tload", "textract"))])
def test_a_load_into_mat_and_its_reader_have_one_height(rows, expected):
    @pt.kernel(sync="auto")
    def kernel(x):
        pt.tload(pt.Tile(pt.f16, (64, 64), loc="Mat", addr=0), x)
        pt.textract(pt.Tile(pt.f16, (32, 32), loc="Left"), pt.Tile(pt.f16, (rows, 32), loc="Mat", addr=0))

    assert disagreement(kernel, numbers(64, 64)) == expected
    assert stops(kernel, numbers(64, 64), engine="reference") == bool(expected)


@pytest.mark.parametrize(("rows", "expected"), [(32, None), (16, ("tmov", "tinsert"))])
def test_a5_makes_fractals_with_the_pitch_of_the_valid_rows(rows, expected):
    @pt.kernel(target="a5", sync="auto")
    def kernel(x):
        plain, boxed = (pt.Tile(pt.f16, (32, 32), valid=(rows, 32), **layout) for layout in ({}, NZ))
        pt.tload(plain, x)
        pt.tmov(boxed, plain)
        pt.tinsert(pt.Tile(pt.f16, (32, 32), loc="Mat"), boxed)

    assert disagreement(kernel, numbers(rows, 32)) == expected
    assert stops(kernel, numbers(rows, 32), engine="reference") == bool(expected)


@pt.kernel(target="a5", sync="auto")
def fractals_one_ahead(x, heights):
    """Each trip fills one of two tiles, with a height that only the run knows, and uses the one before."""
    plain, boxed = pt.Tile(pt.f16, (32, 32)), [pt.Tile(pt.f16, (32, 32), **NZ) for _ in range(2)]
    pt.tload(plain, x)
    for k in range(heights.shape[0]):
        pt.set_valid(plain, heights[k], 32)
        pt.set_valid(boxed[k % 2], heights[k], 32)
        pt.tmov(boxed[k % 2], plain)
        if k:
            pt.tinsert(pt.Tile(pt.f16, (32, 32), loc="Mat"), boxed[1 - k % 2])


@pytest.mark.parametrize(("heights", "expected"), [((32, 32, 16), False), ((32, 16, 32), True)])
def test_a_run_follows_run_time_pitches_through_two_buffers(engine, heights, expected):
    arguments = numbers(32, 32), np.array(heights)
    assert stops(fractals_one_ahead, *arguments, engine=engine) == expected
    assert bool(disagreement(fractals_one_ahead, *arguments)) == expected


@pytest.mark.parametrize("top", [0, 16])
def test_a_run_follows_a_write_into_its_strips_and_forgets_one_that_is_overwritten(top):
    @pt.kernel(sync="auto")
    def kernel(x, again):
        pt.tload(pt.Tile(pt.f16, (64, 64), loc="Mat", addr=0), x[:64, :64])
        low = pt.Tile(pt.f16, (32, 32), loc="Mat", addr=0)
        if again:
            pt.tload(low, x[:32, :32])
        pt.textract(pt.Tile(pt.f16, (16, 32), loc="Left"), low, top, 0)

    assert [stops(kernel, numbers(64, 64), again, engine="reference") for again in (0, 1)] == [True, False]


@pt.kernel(target="a5", sync="auto")
def straight_to_vec(out, a, b, written: pt.Const, read: pt.Const, layout: pt.Const):
    with pt.cube():
        acc = pt.Tile(pt.f32, (32, 32), loc="Acc")
        pt.tmatmul(acc, operand(a[:32, :32], "Left", 32), operand(b[:32, :32], "Right", 32))
        pt.tmov(pt.Tile(pt.f32, (32, written), valid=(32, 32), addr=0), acc, acc_mode="SingleModeVec0")
        pt.set_intra_block("FIX", 0)
    with pt.vector():
        if pt.subblock_idx() == 0:
            pt.wait_intra_block("S", 0)
            tile = pt.Tile(pt.f32, (32, read), valid=(32, 32), addr=0, **layout)
            if layout:
                pt.tinsert(pt.Tile(pt.f32, (32, 32), loc="Mat"), tile)
            else:
                pt.tstore(out[:32, :32], tile)


@pytest.mark.parametrize(
    ("written", "read", "layout", "reader"),
    [(64, 64, {}, None), (64, 32, {}, "tstore"), (32, 64, {}, "tstore"), (32, 32, NZ, "tinsert")],
)
def test_each_core_has_its_own_tile_for_a_product_that_is_moved(written, read, layout, reader):
    a, b, out = numbers(32, 32), numbers(32, 32).T.copy(), np.zeros((32, 32), np.float32)
    assert disagreement(straight_to_vec, out, a, b, written, read, layout) == (reader and ("tmov", reader))
    assert stops(straight_to_vec, out, a, b, written, read, layout, engine="reference") == bool(reader)
    assert reader or (out == a @ b).all()


@pytest.mark.parametrize(("rows", "valid", "is_faulty"), [(8, 32, True), (4, 64, False)])
def test_a_row_major_alias_is_a_reshape_unless_it_has_the_same_valid_size(rows, valid, is_faulty):
    @pt.kernel(sync="auto")
    def kernel(out, x):
        pt.tload(pt.Tile(pt.f32, (8, 32), addr=0), x[:8, :32])
        pt.tstore(out[:rows, :valid], pt.Tile(pt.f32, (rows, 64), valid=(rows, valid), addr=0))

    arguments = np.zeros((8, 64), np.float32), numbers(8, 32, dtype=np.float32)
    assert disagreement(kernel, *arguments) == (("tload", "tstore") if is_faulty else None)
    assert stops(kernel, *arguments, engine="reference") == is_faulty


@pt.kernel(sync="auto")
def through_a_fifo(out, a, b, workspace, width: pt.Const):
    fifo = pt.Fifo(0, "DIR_C2V", 64 * 64 * 4, 2, gm=workspace)
    with pt.cube():
        acc = pt.Tile(pt.f32, (64, 64), loc="Acc", valid=(64, b.shape[1]))
        pt.tmatmul(acc, operand(a, "Left"), operand(b, "Right", compact=True))
        pt.tpush(fifo, acc, split="TILE_UP_DOWN")
    with pt.vector():
        half = pt.Tile(out.dtype, (32, width), valid=(32, out.shape[2]))
        pt.tpop(fifo, half, split="TILE_UP_DOWN")
        pt.tstore(out[pt.subblock_idx()], half)
        pt.tfree(fifo, split="TILE_UP_DOWN")


@pytest.mark.parametrize(
    ("target", "n", "width", "dtype", "expected"),
    [
        ("a2a3", 32, 32, np.float32, None),
        ("a2a3", 64, 64, np.float32, ("tpush", "tpop")),  # global memory has the pitch of the valid width
        ("a5", 64, 64, np.float32, None),
        ("a5", 32, 32, np.float32, ("tpush", "tstore")),  # the vector buffer has that of the shape
        ("a5", 64, 128, np.float16, ("tpush", "tstore")),
    ],
)
def test_a_pop_has_the_pitch_of_its_push(target, n, width, dtype, expected):
    a, b, out = numbers(64, 64), numbers(64, n), np.zeros((2, 32, 32), dtype)
    workspace = np.zeros(1 << 15, np.uint8) if target == "a2a3" else None
    assert disagreement(through_a_fifo, out, a, b, workspace, width, target=target) == expected
    assert expected or (out.reshape(64, 32) == (a @ b)[:, :32]).all()
    assert stops(through_a_fifo, out, a, b, workspace, width, target=target, engine="reference") == bool(expected)


def test_the_native_engine_compares_the_run_time_widths_of_a_push_and_its_pop():
    out, workspace = np.zeros((2, 32, 32), np.float32), np.zeros(1 << 15, np.uint8)
    outcomes = [stops(through_a_fifo, out, numbers(64, 64), numbers(64, n), workspace, 64) for n in (32, 64)]
    assert outcomes == [False, True]


@pytest.mark.parametrize(("groups", "disagree"), [(2, False), (4, True)])
def test_scales_take_their_pitch_from_k(groups, disagree):
    @pt.kernel(target="a5", sync="auto")
    def kernel():
        zz = {"blayout": "RowMajor", "slayout": "RowMajor", "fractal": 32}
        scales = pt.Tile(pt.f8e8m0, (32, groups), loc="ScaleLeft", addr=0)
        pt.tmov(scales, pt.Tile(pt.f8e8m0, (32, groups), loc="Mat", **zz))
        a, b = pt.Tile(pt.f8e4m3, (32, 64), loc="Left", addr=0), pt.Tile(pt.f8e4m3, (64, 32), loc="Right", addr=0)
        acc, others = pt.Tile(pt.f32, (32, 32), loc="Acc"), pt.Tile(pt.f8e8m0, (2, 32), loc="ScaleRight", addr=0)
        pt.tmatmul_mx(acc, a, scales, b, others)

    assert any("wrong elements" in finding.message for finding in kernel.check().errors) == disagree
