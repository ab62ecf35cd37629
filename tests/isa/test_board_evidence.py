"""What upstream's tests on boards show a device to do."""

import numpy as np
import pytest

import ptile as pt
from tests.support.common import assert_same, random
from tests.support.twins import errors

DEVICES = ["a2a3", "a5"]


@pytest.mark.parametrize("target", [*DEVICES, "generic"])
@pytest.mark.parametrize("instruction", [pt.tmuladddst, pt.tfusedmuladd, pt.tfusedmuladdrelu])
def test_a_device_rounds_the_product_of_a_multiply_add(instruction, target, engine):
    """(1 + 2^-10)^2 is 1 + 2^-9 + 2^-20, and f16 drops the last term."""
    factor, term = 1 + 2**-10, -(1 + 2**-9)
    with pt.Core(target, engine) as core:
        tiles = [pt.Tile(pt.f16, (1, 16)) for _ in range(3)]
        for tile, value in zip(tiles, [term, factor, factor][:: 1 if instruction is pt.tmuladddst else -1]):
            core.write(tile, value)
        instruction(*tiles)
        assert (core.read(tiles[0]) == (2**-20 if target == "generic" else 0)).all()


@pytest.mark.parametrize("target", DEVICES)
def test_an_accumulator_goes_to_an_nz_tile_in_whole_fractals(target):
    values = random((32, 48), np.float16)
    with pt.Core(target, "reference") as core:
        core.write(acc := pt.Tile(pt.f32, (32, 48), loc="Acc"), values.astype(np.float32))
        core.write(dst := pt.Tile(pt.f16, (32, 48), loc="Mat"), 0)
        pt.set_valid(acc, 13, 19)
        pt.tmov(dst, acc)
        assert_same(core.read(dst), np.where(np.arange(48) < 32, values, np.float16(0)))


@pytest.mark.parametrize("is_only_scratch", [True, False])
def test_scratch_may_have_any_valid_size(tmp_path, is_only_scratch):
    (path := tmp_path / "k.cpp").write_text("""
        #include <pto/pto-inst.hpp>
        using namespace pto;
        __global__ AICORE void k() {
            Tile<TileType::Vec, float, 8, 64> src;
            Tile<TileType::Vec, float, 8, 1, BLayout::ColMajor> dst;
            Tile<TileType::Vec, float, 8, 32, BLayout::RowMajor, -1, -1> tmp(8, 64);
            TASSIGN(src, 0), TASSIGN(dst, 4096), TASSIGN(tmp, 8192);
            TROWMAX(dst, src, tmp);
            if (USED) TEXPANDS(tmp, 0.0f);
        }""")
    kernel = pt.load(path, define={"USED": not is_only_scratch})
    if is_only_scratch:
        assert kernel.check().ok
    else:
        with pytest.raises(pt.PtileError, match="the valid size 8x64 does not fit `tmp`"):
            kernel.check()


@pytest.mark.parametrize(("target", "result"), [("a2a3", 0), ("a5", 2**-20)])
def test_a2a3_rounds_the_product_of_taxpy(target, result):
    with pt.Core(target, "reference") as core:
        core.write(dst := pt.Tile(pt.f16, (1, 16)), -(1 + 2**-9))
        core.write(src := pt.Tile(pt.f16, (1, 16)), 1 + 2**-10)
        pt.taxpy(dst, src, 1 + 2**-10)
        assert (core.read(dst) == result).all()


def test_a_mixed_kernel_need_not_guard_a_load_into_mat_on_a5(tmp_path):
    (path := tmp_path / "k.cpp").write_text("""
        #include <pto/pto-inst.hpp>
        using namespace pto;
        __global__ AICORE void k(__gm__ float* x) {
            GlobalTensor<float, Shape<1, 1, 1, 16, 16>, Stride<1, 1, 1, 16, 1>> from(x);
            Tile<TileType::Mat, float, 16, 16> mat;
            TASSIGN(mat, 0);
            TLOAD(mat, from);
        }""")
    x = random(256)
    assert pt.load(path, target="a5", core="mixed").emit("cpp", x).count("TLOAD(") == 1
    with pytest.raises(pt.PtileError, match="would run on the vector core"):
        pt.load(path, target="a2a3", core="mixed").check(x)


def test_a_histogram_may_total_its_own_bins():
    @pt.kernel(target="a5", sync="auto")
    def kernel(out, x):
        pt.tload(src := pt.Tile(pt.u16, (2, 128)), x)
        high = pt.Tile(pt.u8, (32, 1), valid=(2, 1), blayout="ColMajor")
        pt.thistogram(bins := pt.Tile(pt.u32, (2, 256)), src, high, byte="BYTE_1")
        pt.tstore(out, bins)

    x, out = random((2, 128), np.uint16), np.zeros((2, 256), np.uint32)
    assert kernel.check(out, x).ok
    assert (out == (x[:, :, None] >> 8 <= np.arange(256)).sum(1)).all()


def test_a5_fills_memory_from_a_register(tmp_path):
    (path := tmp_path / "k.cpp").write_text("""
        #include <pto/pto-inst.hpp>
        using namespace pto;
        __global__ AICORE void k(__gm__ half* x, uint32_t count, bool waits) {
            GlobalTensor<half, Shape<1, 1, 1, 1, 256>, Stride<1, 1, 1, 256, 1>> view(x);
            Tile<TileType::Vec, half, 1, 256> tile;
            TASSIGN(tile, 512);
            TLOAD(tile, view);
            pipe_barrier(PIPE_ALL);
            __VEC_SCOPE__ {
                RegTensor<half> lanes;
                for (int k = 0; k < 2; k++) {
                    MaskReg mask = CreatePredicate<half>(count);
                    vdup(lanes, -1.5, mask, MODE_ZEROING);
                    vsts(lanes, tile.data(), 128 * k, NORM_B16, mask);
                }
            }
            if (waits) pipe_barrier(PIPE_ALL);
            TSTORE(view, tile);
        }""")
    kernel, x = pt.load(path, target="a5"), np.zeros(256, np.float16)
    assert kernel.check(x, 130, True).ok
    assert (x == np.where(np.arange(256) < 130, -1.5, 0)).all()
    assert [finding.kind for finding in kernel.check(x, 130, False).errors] == ["race"]


def test_a5_inserts_from_vec_at_any_row():
    values, nz = random((16, 16)), {"blayout": "ColMajor", "slayout": "RowMajor"}
    with pt.Core("a5", "reference") as core:
        core.write(src := pt.Tile(pt.f32, (16, 16), **nz), values)
        core.write(dst := pt.Tile(pt.f32, (32, 16), loc="Mat", **nz), 0)
        pt.tinsert(dst, src, 4, 0)
        assert_same(core.read(dst), np.pad(values, ((4, 12), (0, 0))))


def test_a5_inserts_only_all_of_a_zz_tile():
    values, zz = random((32, 64), np.int8), {"blayout": "RowMajor", "slayout": "RowMajor", "fractal": 32}
    with pt.Core("a5", "reference") as core:
        core.write(src := pt.Tile(pt.i8, (32, 64), **zz), values)
        pt.tinsert(dst := pt.Tile(pt.i8, (32, 64), loc="Mat", **zz), src, 0, 0)
        assert_same(core.read(dst), values)
        pt.set_valid(src, 16, 64)
        with pytest.raises(pt.PtileError, match="wholly valid"):
            pt.tinsert(dst, src, 0, 0)


def test_one_element_of_fp4_is_not_moved():
    @pt.kernel(target="a5")
    def kernel():
        pt.textract(pt.Tile(pt.f4e2m1x2, (1, 64), valid=(1, 1)), pt.Tile(pt.f4e2m1x2, (16, 64)), 4, 7)

    with pytest.raises(pt.PtileError, match="would move a whole byte"):
        kernel.check()


def test_instructions_of_two_steps_round_between_them():
    x, y = np.abs(random((1, 64), np.float16)) * 3, random((1, 64), np.float16, seed=1)
    with pt.Core("a5", "reference") as core:
        core.write(tile := pt.Tile(pt.f16, (1, 64)), x)
        pt.trsqrt(dst := pt.Tile(pt.f16, (1, 64)), tile)
        assert_same(core.read(dst), 1 / np.sqrt(x))
    for target in DEVICES:
        with pt.Core(target, "reference") as core:
            core.write(a := pt.Tile(pt.f16, (1, 64)), x)
            core.write(b := pt.Tile(pt.f16, (1, 64)), y)
            pt.tcolexpandexpdif(dst := pt.Tile(pt.f16, (1, 64)), a, b)
            assert_same(core.read(dst), np.exp((x - y).astype(np.float64)).astype(np.float16))


@pytest.mark.parametrize("dtype", [pt.f8e4m3, pt.f8e5m2])
@pytest.mark.parametrize(("instruction", "valid"), [(pt.trowexpand, (4, 1)), (pt.tcolexpand, (1, 32))])
def test_a5_expands_fp8(instruction, valid, dtype, engine):
    @pt.kernel(target="a5", sync="auto")
    def kernel(out, x):
        pt.tload(src := pt.Tile(dtype, (4, 32), valid=valid), pt.GlobalTensor(x, valid, (32, 1), dtype=dtype))
        instruction(dst := pt.Tile(dtype, (4, 32)), src)
        pt.tstore(pt.GlobalTensor(out, (4, 32), (32, 1), dtype=dtype), dst)

    x, out = random((4, 32), np.uint8), np.zeros((4, 32), np.uint8)
    kernel.run(out, x, engine=engine)
    assert (out == x[: valid[0], : valid[1]]).all()


@pytest.mark.parametrize(
    ("instruction", "expected"), [(pt.tmuls, np.multiply), (pt.tmaxs, np.maximum), (pt.tmins, np.minimum)]
)
def test_a5_takes_the_top_rows_of_a_taller_source(instruction, expected):
    @pt.kernel(target="a5", sync="auto")
    def kernel(out, x):
        pt.tload(src := pt.Tile(pt.f32, (8, 16), valid=x.shape), x)
        instruction(dst := pt.Tile(pt.f32, (8, 16), valid=out.shape), src, 0.5)
        pt.tstore(out, dst)

    x, out = random((8, 16)), np.zeros((5, 16), np.float32)
    assert kernel.check(out, x).ok
    assert_same(out, expected(x[:5], np.float32(0.5)))
    for source, target in ((x, "a2a3"), (random((4, 16)), "a5"), (random((8, 8)), "a5")):
        assert "has the valid size" in errors(kernel, out, source, target=target)
    assert "has the valid size" in errors(kernel, np.zeros((5, 8), np.float32), x)


def test_a5_rounds_a_precise_power_to_f32_first(engine):
    """The true power lies just below the middle between two f16 values, and its f32 lies on it."""
    base, exponent = np.float16(0.57), np.float16(1.987)
    true = float(base) ** float(exponent)
    assert np.float16(true) != np.float16(np.float32(true))
    with pt.Core("a5", engine) as core:
        core.write(tile := pt.Tile(pt.f16, (1, 16)), base)
        pt.tpows(dst := pt.Tile(pt.f16, (1, 16)), tile, float(exponent), precision="HIGH_PRECISION")
        assert (core.read(dst) == np.float16(np.float32(true))).all()


OVERHANGS = """
    #include <pto/pto-inst.hpp>
    using namespace pto;
    template <int Rows, int At> __global__ AICORE void k(__gm__ float* out, int rows) {
        Tile<TileType::Vec, float, Rows, 64, BLayout::RowMajor, -1, 64> tile(4);
        GlobalTensor<float, Shape<1, 1, 1, -1, 64>, Stride<1, 1, 1, 64, 1>> to(out, {rows});
        TASSIGN(tile, At);
        tile.SetValidRow(rows);
        TEXPANDS(tile, 1.0f);
        pipe_barrier(PIPE_ALL);
        TSTORE(to, tile);
    }"""


def test_the_unused_part_of_a_cpp_tile_may_pass_the_end_of_its_buffer(tmp_path, engine):
    (path := tmp_path / "k.cpp").write_text(OVERHANGS)
    kernel, out = pt.load(path, "k<1024, (190 << 10)>"), np.zeros((16, 64), np.float32)
    assert kernel.check(out, 8).ok
    assert out.sum() == 8 * 64
    with pytest.raises(pt.PtileError, match="is used up to byte 196864"):
        kernel.run(out, 9, engine=engine)


def test_the_valid_part_of_a_cpp_tile_must_lie_in_its_buffer(tmp_path):
    (path := tmp_path / "k.cpp").write_text(OVERHANGS)
    with pytest.raises(pt.PtileError, match="TASSIGN: `tile` takes 2048 bytes at address 196096"):
        pt.load(path, "k<8, 196096>").check(np.zeros((16, 64), np.float32), 1)


@pytest.mark.parametrize(("address", "is_sound"), [(1024 - 256, True), (1024 - 224, False)])
def test_only_the_scratch_that_is_used_must_be_clear_of_the_operands(address, is_sound):
    @pt.kernel(target="a2a3", sync="auto")
    def kernel():
        pt.texpands(src := pt.Tile(pt.f32, (1, 32), addr=1024), 1.0)
        pt.tcolargmax(pt.Tile(pt.u32, (1, 32), addr=0), src, pt.Tile(pt.f32, (1, 512), addr=address))

    assert ("overlaps" not in errors(kernel)) == is_sound


def test_a_region_without_columns_may_have_any_number_of_rows(tmp_path):
    (path := tmp_path / "k.cpp").write_text("""
        #include <pto/pto-inst.hpp>
        using namespace pto;
        __global__ AICORE void k(__gm__ float* x, void* has_column, __gm__ int* rows) {
            GlobalTensor<float, Shape<1, 1, 1, 8, 0>, Stride<1, 1, 1, 8, 1>> none(x);
            Tile<TileType::Vec, float, 1, 8, BLayout::RowMajor, -1, -1> tile(8, has_column != nullptr);
            TASSIGN(tile, 0);
            TLOAD(tile, none);
            if (rows) *rows = tile.GetValidRow();
        }""")
    kernel, x = pt.load(path, target="a5"), random(64)
    assert not errors(kernel, x, None, None)
    assert "does not fit" in errors(kernel, x, x, None)
    assert "does not fit" in errors(kernel, x, None, np.zeros(1, np.int32))


@pytest.mark.parametrize("is_stored", [True, False])
def test_a_quantised_store_waits_for_its_words_on_a2a3(is_stored):
    @pt.kernel(target="a2a3")
    def kernel(out):
        words = pt.Tile(pt.u64, (1, 16), loc="Mat", blayout="RowMajor", slayout="NoneBox")
        pt.tmov(fp := pt.Tile(pt.u64, (1, 16), loc="Scaling"), words)
        acc = pt.Tile(pt.i32, (16, 16), loc="Acc")
        pt.tstore_fp(out, acc, fp) if is_stored else pt.tmov_fp(pt.Tile(pt.f16, (16, 16), loc="Mat"), acc, fp)

    kinds = {error.kind for error in kernel.check(np.zeros((16, 16), np.float16)).errors}
    assert ("race" in kinds) != is_stored


@pytest.mark.parametrize(("mode", "rows"), [(None, 8), ("SPLIT2", 16)])
def test_a_split_insert_copies_whole_fractals(mode, rows):
    values, nz = random((16, 16)), {"blayout": "ColMajor", "slayout": "RowMajor"}
    with pt.Core("a5", "reference") as core:
        core.write(src := pt.Tile(pt.f32, (16, 16), **nz), values)
        core.write(dst := pt.Tile(pt.f32, (32, 16), loc="Mat", **nz), 0)
        pt.set_valid(src, 8, 16)
        pt.tinsert(dst, src, mode=mode)
        assert_same(core.read(dst), np.pad(values[:rows], ((0, 32 - rows), (0, 0))))
