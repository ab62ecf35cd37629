"""PTO's library and the device's built-ins, as C++ kernels use them. NumPy supplies the expected values."""

import numpy as np
import pytest

from tests.support.common import random, refused
from tests.support.cpp import load_cpp

TYPES = """using Row = Tile<TileType::Vec, float, 1, 64>;
using Any = Tile<TileType::Vec, float, 1, 64, BLayout::RowMajor, 1, -1>;
using View = GlobalTensor<float, TileShape2D<float, 1, 64>, BaseShape2D<float, 1, 64>>;
"""
X = random(64)


def kinds(report):
    return [(finding.kind, finding.severity) for finding in report.findings]


def variants(folder, bodies, **options):
    """Checks one of several bodies, with one run of clang. Only the one whose pointer is not null is lifted."""
    parameters = ", ".join(f"void* use{k}" for k in range(len(bodies)))
    cases = "".join(f"if (use{k}) {{ {body} return; }}\n" for k, body in enumerate(bodies))
    setup = "View to(out), from(x); Row a, b; TASSIGN(a, 0); TASSIGN(b, 256); TLOAD(a, from); pipe_barrier(PIPE_ALL);"
    ending = "struct Ending { View& to; Row& b; ~Ending() { pipe_barrier(PIPE_ALL); TSTORE(to, b); } } ending{to, b};"
    text = f"{TYPES}__global__ void k(float* out, float* x, int n, {parameters}) {{\n{setup} {ending}\n{cases}}}"
    kernel = load_cpp(folder, text, **options)

    def check(body, n=1):
        out = np.ones(64, np.float32)
        return out, kernel.check(out, X, n, *(out.copy() if other == body else None for other in bodies))

    return check


RIGHT = {
    "TADD<Row, Row, Row>(b, a, a);": 2 * X,
    "TMULS_IMPL(b, a, 3);": 3 * X,
    "Any part(n); TASSIGN(part, (uint64_t)b.data()); part.ColMaskInternal = 64; TNEG(part, a);": -X,
    "auto* p = (__ubuf__ float*)256; for (int i = 0; i < 64; ++i) p[i] = a.data()[63 - i];": X[::-1],
    "Tile<TileType::Vec, float, 16, 16, BLayout::ColMajor, 16, 16, SLayout::RowMajor> nz; TASSIGN(nz, 0);"
    " for (int i = 0; i < 64; ++i) b.SetValue(i, nz.GetValue(i));": X,
    "copy_gm_to_ubuf(b.data(), x, 0, 4, 1, 1, 1); copy_gm_to_ubuf(b.data() + 8, x, 0, 4, 1, 1, 1);": np.repeat(
        X.reshape(4, 16)[:, :8], 2, 0
    ).ravel(),
    "set_atomic_f32(); set_atomic_add(); TABS(b, a);": 1 + abs(X),
    "Event<Op::TLOAD, Op::TABS> e = TLOAD(b, from), f = TLOAD(a, from); TSYNC(f); TABS(b, b, e);": abs(X),
    "auto& p = b.data(); TASSIGN(b, 512); copy_gm_to_ubuf(p, x, 0, 1, 8, 0, 0);": X,
    "for (int64_t start = get_sys_cnt(); get_sys_cnt() - start < 5000;); TMOV(b, a);": X,
    r"""uint64_t now; do asm volatile("MOV %0, SYS_CNT\n" : "+l"(now)); while (now < 5000); TMOV(b, a);""": X,
    "PrefetchAsyncContext c((uint8_t*)x); if (TPREFETCH_ASYNC(from, c).Wait(c.GetSession())) TLOAD(b, from);": X,
    "View on((float*)((int64_t)x + 4 * n - 4)); TLOAD(b, on);": X,
    "static_assert(TPipe<0, DIR_C2V, 256, 8>::countPendingFreeCredits(42) == 1); TABS(b, a);": abs(X),
    "static_assert(OpPipeEntry<Op::TTRANS>::pipe == PIPE_V); TMOV(b, a);": X,
    "static_assert(GetTileLayoutCustom<Row>() == TileLayoutCustom::ND); TNEG(b, a);": -X,
}
FAULTY = {
    "comm::AsyncSession s; set_flag(PIPE_MTE3, PIPE_MTE2, EVENT_ID2); comm::BuildAsyncSession(a, (uint8_t*)x, s, 2);": (
        "flag",
        "MTE3->MTE2 id 2",
    ),
    "PrefetchAsyncContext d((uint8_t*)x); TPREFETCH_ASYNC(from, d); TMOV(b, a);": ("uninitialized", "as scratch"),
    "auto& p = b.data(); TRESHAPE(b, a); p[n] = 1;": ("uninitialized", "set"),
    "Row c; TADD(c, a, a); TMOV(b, a);": ("uninitialized", "`c` is used before it is given an address"),
    "Row d; if (n > 1) TASSIGN(d, 512); TMOV(d, a); TMOV(b, a);": ("uninitialized", "`d` is used before"),
    "Any g; TASSIGN(g, 512); TADD(g, a, a); TMOV(b, a);": ("uninitialized", "`g` has a DYNAMIC valid size"),
    "TMOV(b, a); a.data()[n << 16] = 1;": ("out-of-bounds", "outside the Vec buffer"),
    "TMOV(b, a); a.data()[0] = 1;": ("race", "TMOV"),
    "copy_gm_to_ubuf(b.data(), x + 8, 0, 1, 8, 0, 0);": ("out-of-bounds", "`x`"),
    "Event<Op::TLOAD, Op::TABS> e = TLOAD(b, from); TABS(b, b); e.Wait();": ("race", "TABS"),
    "set_atomic_f16(); set_atomic_add(); TABS(b, a);": ("operand", "atomic mode"),
}
REFUSED = {
    "Tile<TileType::Vec, float, 1, 128, BLayout::RowMajor, 1, -1> s(128); TASSIGN(s, 512); comm::TPUT(to, from, s);": (
        "operand",
        "is as wide as its valid size",
    ),
    "TROWSUM(b, a);": ("operand", "scratch tile"),
    "Row c; TASSIGN(c, 512); TADD(b, a, a, c);": ("operand", "no scratch"),
    "TCVT(b, a);": ("operand", "no default for `mode`"),
    "TTRI(b, 0);": ("operand", "`upper`"),
    "TADD<DivAlgorithm::DEFAULT>(b, a, a);": ("operand", "template argument 1"),
    "TSTORE<View, Row, AtomicType::AtomicAdd>(to, a);": ("operand", "type of `src`"),
    "Any c(64); TASSIGN(c, 512); TSEL(b, a, a, c, a);": ("operand", "one type"),
    "set_nd_para(1);": ("syntax", "`set_nd_para`"),
    "set_vector_mask(0, 255);": ("syntax", "vector mask"),
    "set_ctrl(sbitset1(get_ctrl(), 59));": ("syntax", "control register"),
}


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    return variants(tmp_path_factory.mktemp("library"), [*RIGHT, *FAULTY, *REFUSED], target="a2a3")


@pytest.mark.parametrize("body", RIGHT)
def test_a_sound_kernel_is_right_and_has_no_error(check, body):
    out, report = check(body)
    assert report.ok, report
    np.testing.assert_array_equal(out, RIGHT[body])


@pytest.mark.parametrize("body", FAULTY)
def test_a_fault_is_found(check, body):
    kind, mention = FAULTY[body]
    assert any(finding.kind == kind and mention in finding.message for finding in check(body)[1].findings)


@pytest.mark.parametrize("body", REFUSED)
def test_what_pto_lacks_or_ptile_cannot_model_is_refused(check, body):
    with refused(*REFUSED[body], at=body):
        check(body)


def test_the_short_textract_of_a5_loses_its_relu(tmp_path):
    text = """using C = TileAcc<float, 16, 16>; using V = Tile<TileType::Vec, float, 16, 16>;
    __global__ void k(float* is_short) {
        C c; V v; TASSIGN(c, 0); TASSIGN(v, 0);
        if (is_short) TEXTRACT<V, C, ReluPreMode::NormalRelu>(v, c, 0, 0);
        else TEXTRACT<V, C, AccToVecMode::SingleModeVec0, ReluPreMode::NormalRelu>(v, c, 0, 0);
    }"""
    kernel = load_cpp(tmp_path, text, target="a5")
    assert ["NormalRelu" in kernel.emit("cpp", given) for given in (X, None)] == [False, True]


def test_with_pto_auto_ptile_places_and_orders(tmp_path):
    body = "View to(out), from(x); Row a, b; TASSIGN(a, 0); TASSIGN(b, 0); TLOAD(a, from); TABS(b, a); TADD(b, b, a);"
    text = f"{TYPES}__global__ void k(float* out, float* x) {{ {body} TSTORE(to, b); }}"
    out = np.zeros(64, np.float32)
    assert not load_cpp(tmp_path, text, target="a2a3", define={"__PTO_AUTO__": 1}).check(out, X).findings
    np.testing.assert_array_equal(out, abs(X) + X)


def test_a_tile_that_is_made_for_one_load_clobbers_nothing(tmp_path):
    load = "TEXPANDS(b, 0); pipe_barrier(PIPE_ALL); Any part(64); TASSIGN(part, 256); TLOAD(part, from);"
    rival = load.replace("Any part(64)", "Row part")
    bodies = [load, f"{rival} pipe_barrier(PIPE_ALL); TABS(a, part);"]
    check = variants(tmp_path, bodies, target="a2a3")
    assert [kinds(check(body)[1]) for body in bodies] == [[], [("clobber", "warning")]]


@pytest.mark.parametrize(("target", "is_sound"), [("a2a3", False), ("a5", True)])
def test_scratch_needs_an_address_only_where_it_is_touched(tmp_path, target, is_sound):
    body = "Tile<TileType::Vec, int, 1, 64> bits, tmp, result; TRESHAPE(bits, a), TRESHAPE(result, b);"
    body += " TXOR(result, bits, bits, tmp);"
    messages = [finding.message for finding in variants(tmp_path, [body], target=target)(body)[1].findings]
    assert any("`tmp` is used before" in message for message in messages) != is_sound


def test_a_valid_size_is_written_out_as_its_type_has_it(tmp_path):
    body = "View to(out); Any one(64); TASSIGN(one, 0); one.SetValidCol(n); TEXPANDS(one, 1); TSTORE(to, one);"
    body += " Tile<TileType::Vec, float, 1, 64, BLayout::RowMajor, -1, -1> both(1, 64);"
    body += " TASSIGN(both, 0); TNEG(both, both);"
    text = load_cpp(tmp_path, f"{TYPES}__global__ void k(float* out, int n) {{ {body} }}").emit("cpp")
    assert "RowMajor, 1, DYNAMIC> one(64);" in text
    assert ".SetValidCol(" in text
    assert "DYNAMIC, DYNAMIC> both(1, 64);" in text


def test_a_store_to_the_flag_address_raises_a_flag(tmp_path):
    text = """__global__ void k(uint64_t* flags, uint64_t* other, bool raises) {
        set_ffts_base_addr((uint64_t)flags);
    #ifdef __DAV_CUBE__
        if (raises) st_dev(0x321, flags, 0); else st_dev(0x321, other, 0);
    #else
        wait_flag_dev(3);
    #endif
    }
    void launch(uint64_t* flags, uint32_t bytes, void* stream) { k<<<1, bytes, stream>>>(flags, flags, true); }"""
    kernel, flags, other = load_cpp(tmp_path, text, target="a2a3"), np.zeros(8, np.uint64), np.zeros(8, np.uint64)
    assert kinds(kernel.check(flags, other, True)) == []
    assert not flags.any()
    assert kinds(kernel.check(flags, other, False)) == [("deadlock", "error")]
    assert other[0] == 0x321


def test_printf(tmp_path, capsys):
    text = '__global__ void k(int n) { cce::printf("%s %d%% %lu %5.1f %x\\n", "100%", n, 7ul, n / 2.0, n); }'
    load_cpp(tmp_path, text).run(-3, engine="reference")
    assert capsys.readouterr().out == "100% -3% 7  -1.5 fffffffd\n"


def test_a_raw_vector_instruction_is_named(tmp_path):
    with refused("syntax", "does not model", "`vadds`", at="vadds"):
        load_cpp(tmp_path, "__global__ void k() {\n vadds(0, 0, 1.f, 1, 1, 1, 8, 8);\n}")


def test_every_header_of_the_library_is_ptiles_own(tmp_path):
    """The copy has one of them, and lacks the other."""
    (library := tmp_path / "copy" / "pto" / "npu" / "a5").mkdir(parents=True)
    for path in (library / "TAdd.hpp", tmp_path / "copy" / "pto" / "pto-inst.hpp"):
        path.write_text("#error the copy was read\n")
    (tmp_path / "own.h").write_text('#include "pto/npu/a5/TAdd.hpp"\n#include <pto/npu/a5/custom/TSyncCVID.hpp>\n')
    text = '#include "own.h"\n__global__ void k(int* out) { *out = pto::kCvCommSlotBytes + pto::REPEAT_BYTE; }'
    load_cpp(tmp_path, text, head="", include=[tmp_path / "copy"]).run(out := np.zeros(1, np.int32), engine="reference")
    assert out[0] == 768


def test_the_shapes_of_matrices(tmp_path):
    text = """__global__ void k(int64_t* out, int rows, int cols) {
        using Nz = BaseShape2D<half, -1, 64, Layout::NZ>;
        static_assert(Nz::staticStride[1] == -1 && Nz::staticStride[2] == 256);
        using Fractals = TileShape2D<half, -1, -1, Layout::NZ>;
        GlobalTensor<half, Fractals, Nz, Layout::NZ> view(nullptr, {rows, cols}, {rows, cols});
        view.SetShape<2>(7);
        for (int k = 0; k < 5; ++k) out[k] = view.GetShape(k), out[5 + k] = view.GetStride(k);
    }"""
    load_cpp(tmp_path, text).run(out := np.zeros(10, np.int64), 32, 64, engine="reference")
    assert out.tolist() == [1, 4, 7, 16, 16, 2048, 512, 256, 16, 1]


STREAM = """
template <class T> using Matrix = GlobalTensor<T, Shape<1, 1, 1, 8, 16>, Stride<1, 1, 1, 16, 1>>;
__global__ void k(float* out, float* x, float* ring, int items) {
    using Pipe = TPipe<0, WAY, 1024, 2>;
    using Whole = GlobalTensor<float, Shape<1, 1, 1, 16, 16>, Stride<1, 1, 1, 16, 1>>;
    for (int round = 0; round < 2; ++round) {
        Pipe pipe(ring, 0, 0);
        for (int i = round * items; i < (round + 1) * items; ++i) {
#ifdef __DAV_VEC__
            Tile<TileType::Vec, float, 8, 16> half;
            Matrix<float> from(x + i * 256 + get_subblockid() * 128);
            TASSIGN(half, 0);
            TLOAD(half, from);
            pipe_barrier(PIPE_ALL);
            TPUSH<Pipe, decltype(half), TILE_UP_DOWN>(pipe, half);
#else
            Tile<TileType::Mat, float, 16, 16, BLayout::ColMajor, 16, 16, SLayout::RowMajor> item;
            TileLeft<float, 16, 16> a; TileRight<float, 16, 16> b; TileAcc<float, 16, 16> c;
            TASSIGN(a, 0), TASSIGN(b, 0), TASSIGN(c, 0);
            TPOP<Pipe, decltype(item), TILE_UP_DOWN>(pipe, item);
            pipe_barrier(PIPE_ALL);
            TMOV(a, item), TMOV(b, item);
            pipe_barrier(PIPE_ALL);
            TMATMUL(c, a, b);
            pipe_barrier(PIPE_ALL);
            Whole to(out + i * 256);
            TSTORE(to, c);
#endif
            pipe_barrier(PIPE_ALL);
        }
    }
}"""


@pytest.mark.parametrize(("target", "way", "races"), [("a2a3", "DIR_V2C", False), ("a5", "DIR_V2C_GM", True)])
def test_a_tpipe_that_is_made_twice(tmp_path, target, way, races):
    """A5's starts with credits on top of its free slots, so a producer can overrun the ring."""
    kernel = load_cpp(tmp_path, STREAM, target=target, define={"WAY": way})
    x, out = np.round(4 * random((8, 16, 16))), np.zeros((8, 16, 16), np.float32)
    report = kernel.check(out, x, np.zeros(512, np.float32), 4)
    assert (("block-race", "error") in kinds(report)) == races, report
    if not races:
        assert not report.findings
        np.testing.assert_array_equal(out, x @ x)
