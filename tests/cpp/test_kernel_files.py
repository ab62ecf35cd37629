"""Finding a kernel in a C++ file: entries, parameters, kinds of core, host code, and files as users save them."""

import pickle

import numpy as np
import pytest

import ptile as pt
from tests.support.common import refused
from tests.support.cpp import load_cpp

TEMPLATES = """
namespace ops { template <class T, MaskPattern P> __global__ AICORE void put(__gm__ T* out) { *out = T(int(P)); } }
"""
LAUNCHES = """
void launch(half* a, uint32_t* b) {
    ops::put<half, MaskPattern::P0101><<<1, nullptr, nullptr>>>(a);
    ops::put<uint32_t, MaskPattern::P1010><<<1, nullptr, nullptr>>>(b);
}
"""


def result(kernel, *args, dtype=np.int32, count=1):
    out = np.zeros(count, dtype)
    kernel.run(out, *args, engine="reference")
    return out.tolist()


def test_the_kernels_that_are_listed_can_be_named(tmp_path):
    with refused("operand", "2 kernels") as caught:
        load_cpp(tmp_path, TEMPLATES + LAUNCHES)
    first, second = sorted(caught.value.details)
    assert first == "ops::put<half, MaskPattern::P0101>"
    assert result(load_cpp(tmp_path, TEMPLATES + LAUNCHES, second), dtype=np.uint32) == [2]


def test_templates_that_are_not_instantiated_are_listed(tmp_path):
    with refused("operand", "no template is instantiated") as caught:
        load_cpp(tmp_path, TEMPLATES)
    assert caught.value.details == ["put<class T, MaskPattern P>"]


def test_a_name_that_fits_one_kernel_is_enough(tmp_path):
    text = TEMPLATES + "template __global__ void ops::put<int, MaskPattern::P1010>(int*);"
    assert result(load_cpp(tmp_path, text, "put")) == [2]
    with refused("operand", "`get` does not name") as caught:
        load_cpp(tmp_path, text, "get")
    assert caught.value.details == ["ops::put<int, MaskPattern::P1010>"]


def test_an_entry_may_share_its_name_with_one_of_ptiles_own_functions(tmp_path):
    kernel = load_cpp(tmp_path, "__global__ void call(int* out) { *out = 7; }", "call")
    kernel.run(out := np.zeros(1, np.int32), engine="reference")
    assert out[0] == 7


def test_numbers_keep_their_types(tmp_path):
    text = """enum class Mode : uint8_t { A, B = 200 };
    __global__ void k(int64_t* out, uint8_t a, uint32_t b, uint64_t c, bool d, Mode e, half f, int16_t g) {
        int64_t all[] = {a, b / 2, c >> 60, d ? 7 : 8, e == Mode::B, int(f * half(4)), g};
        for (int k = 0; k < 7; ++k) out[k] = all[k];
    }"""
    kernel, values = load_cpp(tmp_path, text, head=""), (255, 2**32 - 2, 2**64 - 1, True, 200, 1.25, -3)
    assert result(kernel, *values, dtype=np.int64, count=7) == [255, 2**31 - 1, 15, 7, 1, 5, -3]
    with refused("operand", "`a`", "256"):
        result(kernel, 256, *values[1:], dtype=np.int64)


def test_a_struct_takes_its_members(tmp_path):
    text = """struct Base { uint8_t tag; };
    struct Tiling : Base { static constexpr int N = 2; int sizes[2][N]; float scale; const int* table; };
    __global__ void k(int* out, Tiling t, int i) {
        *out = t.tag + t.sizes[i][1] * t.scale + (t.table ? *t.table : 0);
    }"""
    kernel, table = load_cpp(tmp_path, text, head=""), np.array([1000], np.int32)
    assert result(kernel, ((200,), [[1, 2], [3, 4]], 0.5, table), 1) == [1202]
    assert result(kernel, {"scale": 2, "table": None, "sizes": np.eye(2, dtype=int), "Base": {"tag": 1}}, 1) == [3]
    with refused("operand", "`t` has 4 members"):
        result(kernel, (1, 2), 0)


def test_a_pickle_holds_what_was_loaded(tmp_path):
    (header := tmp_path / "n.h").write_text("#define N 5")
    data = pickle.dumps(load_cpp(tmp_path, '#include "n.h"\n__global__ void k(int* out) { *out = N; }', head=""))
    header.unlink()
    assert result(pickle.loads(data)) == [5]


def test_host_code_does_no_harm(tmp_path):
    text = """#include <cstdio>
    #include <stdexcept>
    #include <vector>
    int launches = 0;
    std::vector<int> kept(3);
    __global__ void k(int* out) { *out = 3; }
    int main(int count, char**) try {
        int scratch[count];
        if (launches++) throw std::runtime_error("twice");
        k<<<1, nullptr, nullptr>>>(kept.data());
    } catch (const std::exception& error) { std::printf("%s %Lf", error.what(), 1.0L); }"""
    assert result(load_cpp(tmp_path, text, head="")) == [3]


VECTOR, CUBE = "#ifdef __DAV_VEC__\n{}\n#endif\n".format, "#ifdef __DAV_CUBE__\n{}\n#endif\n".format
MARK = "out[32 / get_subblockdim() * get_subblockid() + {}] = 1;".format


@pytest.mark.parametrize(
    ("before", "body", "core", "marks"),
    [
        ("", VECTOR(MARK(0)), None, [0]),
        ("", VECTOR(MARK(0)) + CUBE(MARK(32)), None, [0, 16, 32]),
        ("", VECTOR("out[16 * get_subblockid()] = 1;"), None, [0, 16]),
        ("", VECTOR(MARK(0)), "mixed", [0, 16]),
        ("", VECTOR(MARK(0)) + CUBE(MARK(32)), "cube", [32]),
        (CUBE("constexpr int unused = 1;"), MARK(0), None, [0]),
        (VECTOR("constexpr int place = 1;"), MARK("place"), None, [1]),
        (CUBE('#error "for vector cores"'), MARK(0), None, [0]),
        ("#ifndef __DAV_CUBE__\n#error\n#endif\n", MARK(0), None, [0]),
    ],
)
def test_the_kinds_of_core_are_inferred(tmp_path, before, body, core, marks):
    kernel = load_cpp(tmp_path, f"{before}__global__ void k(int* out) {{\n{body}\n}}", head="", core=core)
    assert np.flatnonzero(result(kernel, count=48)).tolist() == marks


def test_a_half_that_does_not_compile_is_not_dropped(tmp_path):
    with refused("syntax", "'misspelt'"):
        load_cpp(tmp_path, f"__global__ void k(int* out) {{\n{VECTOR(MARK(0))}{CUBE(MARK('misspelt'))}}}", head="")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "gbk"])
def test_a_file_as_users_save_it(tmp_path, encoding):
    (folder := tmp_path / "我的 \"kernels\" 'x'").mkdir()
    (folder / "n.h").write_bytes("// 表\r\nint at(int* p) { return p[4]; }  // 索引\r\n".encode(encoding))
    text = '// 核函数\r\n#include "n.h"\r\n__global__ void k(int* out) { *out = at(out); }'
    (path := folder / "a b.cpp").write_bytes(text.encode(encoding))
    (place,) = pt.load(path).check(np.zeros(4, np.int32)).findings[0].locations
    assert (place.file, place.line, place.column) == (str(folder / "n.h"), 2, 25)
    assert place.text.startswith("int at(int* p)")
    assert (place.caller.file, place.caller.line) == (str(path), 3)


@pytest.mark.parametrize(
    ("text", "kind", "mention"),
    [
        ("template <int N> int f() { return f<N + 1>(); }", "syntax", "exceeded maximum depth"),
        (
            "template <int N> int f() { if constexpr (N < 60) return f<N + 1>() ^ f<N + 1>(); else return 1; }",
            "limit",
            "every call inlined",
        ),
        ("//" + "." * (50 << 20), "limit", "larger than"),
    ],
    ids=["endless", "exponential", "huge"],
)
def test_what_has_no_end_is_refused(tmp_path, text, kind, mention):
    with refused(kind, mention):
        load_cpp(tmp_path, text + "\n__global__ void k(int* out) { *out = f<0>(); }", head="")


def test_without_the_extra_the_error_says_how_to_get_it(tmp_path, monkeypatch):
    from ptile.cpp.reader import clang

    monkeypatch.setattr(clang.importlib.util, "find_spec", lambda name: None)
    monkeypatch.setattr(clang, "toolchain", clang.toolchain.__wrapped__)
    with refused("operand", 'pip install "ptile[cpp]"'):
        load_cpp(tmp_path, "")
