"""The bytes of scratch that a device touches, worked out from its steps for each shape here."""

import re

import numpy as np
import pytest

import ptile as pt
from tests.support.checking import assert_clean, found
from tests.support.common import refused

AT, WATCHED = 0x20000, 0x4000  # the address of the scratch tile, and the bytes from there that are looked at


def tile(dtype, rows, cols, valid=None):
    return pt.Tile(getattr(pt, dtype), (rows, cols), valid=valid)


def rows_of(count, pitch, width):
    return [(row * pitch, row * pitch + width) for row in range(count)]


def three(dtype, rows, cols, valid=None):
    return [tile(dtype, rows, cols, valid) for _ in range(3)]


def arg(name, dtype, rows, cols, valid=None, index="i32", value=False):
    shape = (16, 1) if "row" in name else (1, cols)
    size = (rows, 1) if "row" in name else (1, valid or cols)
    results = [dtype] * value + [index]
    return lambda tmp: getattr(pt, name)(
        *(tile(kind, *shape, size) for kind in results), tile(dtype, rows, cols, (rows, valid or cols)), tmp
    )


def sort(dtype, cols, valid):
    wide = cols * (2 if dtype == "f32" else 4)
    return lambda tmp: pt.tsort32(tile(dtype, 1, wide), tile(dtype, 1, cols, (1, valid)), tile("u32", 1, cols), tmp)


def convert(to, source, rows, cols, valid):
    return lambda tmp: pt.tcvt(tile(to, rows, cols, (rows, valid)), tile(source, rows, cols, (rows, valid)), tmp)


def compare(tmp):
    pt.tgather(tile("i32", 2, 128), tile("f32", 2, 128), tile("i32", 1, 8), tile("i32", 1, 8), tmp)


def spread(rows):
    return lambda tmp: pt.trowexpandmul(tile("f32", rows, 8), tile("f32", rows, 8), tile("f32", rows, 1), tmp)


def column_sums(tmp):
    pt.tcolsum(tile("f32", 1, 128), tile("f32", 5, 128), tmp, True)


def quantise(rows, cols):
    return lambda tmp: pt.tquant(
        tile("i8", rows, 64, (rows, 8)), tile("f32", rows, cols, (rows, 8)), tile("f32", 8, 1), tmp, None
    )


# The target, the call, a scratch tile of bytes that is just large enough, and the spans that the device overwrites
CASES = {
    "one repeat's index": ("a2a3", arg("trowargmax", "f32", 8, 64), (1, 32), []),
    "one repeat's pairs": ("a2a3", arg("trowargmin", "f32", 8, 64, value=True), (1, 64), [(0, 64)]),
    # 5 repeats: 10 words of pairs in 2 blocks, and then 5 values
    "two rounds": ("a2a3", arg("trowargmax", "f32", 3, 320), (3, 96), rows_of(3, 96, 84)),
    # 72 repeats: 144 words of pairs, and then 72 values
    "three rounds": ("a2a3", arg("trowargmax", "f32", 1, 4608), (1, 864), [(0, 864)]),
    "columns": ("a2a3", arg("tcolargmax", "f32", 1, 128), (1, 512), [(0, 512)]),
    "narrow columns": ("a2a3", arg("tcolargmin", "f16", 4, 64, 20), (1, 192), [(0, 192)]),
    "narrow values": ("a2a3", arg("tcolargmin", "f16", 4, 64, 20, "i16", True), (1, 128), [(0, 128)]),
    "whole groups": ("a2a3", sort("f32", 64, 64), (1, 32), []),
    "a short group": ("a2a3", sort("f32", 64, 40), (1, 160), [(0, 256)]),
    "a long row on a2a3": ("a2a3", sort("f16", 4128, 4100), (1, 8224), [(0, 8256)]),
    "a long row on a5": ("a5", sort("f16", 4128, 4100), (1, 32), [(0, 64)]),
    "comparison": ("a2a3", compare, (2, 32), [*rows_of(2, 32, 16), (64, 64 + 1024 + 256)]),
    "16-bit gather": (
        "a2a3",
        lambda tmp: pt.tgather(tile("f16", 2, 32, (2, 8)), tile("f16", 2, 32), tile("i32", 2, 8), tmp),
        (1, 160),
        rows_of(2, 128, 32),
    ),
    "f32 to i16": ("a2a3", convert("i16", "f32", 2, 144, 136), (1, 608), [(0, 512), (576, 608)]),
    "f16 to i16": ("a2a3", convert("i16", "f16", 2, 128, 128), (1, 256), [(0, 256)]),
    "f16 to i8": ("a2a3", convert("i8", "f16", 2, 32, 16), (1, 160), [(0, 160)]),
    "f32 to f16": ("a2a3", convert("f16", "f32", 2, 128, 128), (1, 32), []),
    "xor": ("a2a3", lambda tmp: pt.txor(*three("i16", 3, 64, (3, 24)), tmp), (3, 64), rows_of(3, 64, 48)),
    "pow": ("a2a3", lambda tmp: pt.tpow(*three("f32", 2, 64, (2, 10)), tmp), (2, 64), rows_of(2, 64, 40)),
    "prelu": ("a2a3", lambda tmp: pt.tprelu(*three("f32", 2, 128), tmp), (3, 32), [*rows_of(2, 32, 16), (64, 72)]),
    "f32 remainder": ("a2a3", lambda tmp: pt.trem(*three("f32", 2, 16, (2, 10)), tmp), (1, 96), [(0, 40), (64, 320)]),
    "i32 remainder": ("a2a3", lambda tmp: pt.trem(*three("i32", 2, 16), tmp), (1, 96), [(0, 128)]),
    "rsqrt": ("a2a3", lambda tmp: pt.trsqrt(*three("f32", 2, 64)[:2], tmp), (1, 32), [(0, 32)]),
    "sequence": ("a2a3", lambda tmp: pt.tci(tile("i32", 1, 32), 0, tmp), (1, 640), [(0, 640)]),
    "spread": ("a2a3", spread(248), (1, 7936), [(0, 7936)]),
    "spread in rounds": ("a2a3", spread(256), (1, 7680), [(0, 7680)]),
    "row maxima": (
        "a2a3",
        lambda tmp: pt.trowmax(tile("f32", 8, 1, (2, 1)), tile("f32", 2, 256), tmp),
        (2, 256),
        [(0, 512)],
    ),
    "tree on a2a3": ("a2a3", column_sums, (2, 512), [(0, 1024)]),
    "tree on a5": ("a5", column_sums, (2, 512), [(0, 256), (512, 768)]),
    "quantise": ("a2a3", quantise(2, 8), (1, 256), [(0, 256)]),
    "quantise wide rows": ("a2a3", quantise(3, 64), (1, 544), [(0, 288), (512, 544)]),
}


def with_scratch(target, issue, shape):
    """Stores the spans of the bytes at the scratch tile that it is given."""

    @pt.kernel(target=target, sync="auto")
    def kernel(out, spans):
        watched = pt.Tile(pt.u8, (1, WATCHED), addr=AT)
        pt.texpands(watched, 0)
        issue(pt.Tile(pt.u8, shape, addr=AT))
        for k in range(spans.shape[0]):
            for at in range(spans[k, 0], spans[k, 1], 4):
                out[at] = watched[0, at]

    return kernel


def undefined_outputs(kernel, spans):
    report = kernel.check(np.zeros(WATCHED, np.uint8), np.array(spans))
    return [finding for finding in report.findings if "`out`" in finding.message and finding.kind == "uninitialized"]


@pytest.mark.parametrize("name", CASES)
def test_the_checker_sees_just_the_bytes_that_a_device_overwrites(name):
    target, issue, shape, spans = CASES[name]
    kernel, edges = with_scratch(target, issue, shape), [0, *(edge for span in spans for edge in span)]
    assert not undefined_outputs(kernel, list(zip(edges[::2], [*edges[1::2], edges[-1] + 320])))
    for start, stop in spans:
        assert undefined_outputs(kernel, [(start, start + 4)]) and undefined_outputs(kernel, [(stop - 4, stop)])


@pytest.mark.parametrize("name", CASES)
def test_any_less_is_refused(name):
    target, issue, (rows, cols), _ = CASES[name]
    with pt.Core(target, "reference"):
        issue(tile("u8", rows, cols))
        for shape in [(rows - 1, cols)] * (rows > 1) + [(rows, cols - 32)] * (cols > 32):
            with refused("operand", "scratch"):
                issue(tile("u8", *shape))


@pytest.mark.parametrize("name", [name for name in CASES if not name.startswith("a ")])  # a sort is given none
def test_the_scratch_that_ptile_supplies_is_enough(name, load):
    target, issue, *_ = CASES[name]

    @pt.kernel(target=target, sync="auto")
    def kernel():
        issue(None)

    load(kernel.emit("pto")).run(engine="reference")  # which refuses too little


@pytest.mark.parametrize("placed", [True, False])
def test_the_planner_leaves_room_after_scratch_that_is_overrun(placed):
    @pt.kernel(sync="auto")
    def kernel(out, x):
        tmp = pt.Tile(pt.f32, (1, 24), addr=None if placed else 0)
        result = pt.Tile(pt.f32, (1, 16), addr=None if placed else 96)
        a = pt.Tile(pt.f32, (1, 16))
        pt.tload(a, x)
        pt.trem(result, a, a, tmp)
        pt.tstore(out, result)

    report = kernel.check(np.zeros((1, 16), np.float32), np.ones((1, 16), np.float32))
    if placed:
        assert_clean(report)
    else:
        found(report, ("uninitialized", "pt.tstore"))


@pytest.mark.parametrize("target", ["a2a3", "a5"])
def test_a2a3_destroys_the_sources_of_a_dequantising_sum(target):
    @pt.kernel(target=target, sync="auto")
    def kernel(out, x):
        a, b, result = tile("i32", 2, 16), tile("i32", 2, 16), tile("f16", 2, 16)
        pt.tload(a, x)
        pt.tload(b, x)
        pt.tadddeqrelu(result, a, b, 0.5)
        pt.tstore(out, b)

    report = kernel.check(np.zeros((2, 16), np.int32), np.ones((2, 16), np.int32))
    found(report, *[("uninitialized", "pt.tstore")] * (target == "a2a3"))


@pytest.mark.parametrize(("width", "last", "spoiled"), [(10, 15, True), (10, 16, False), (8, 8, False)])
def test_the_rest_of_a_block_is_junk_after_a_run_time_width(width, last, spoiled):
    @pt.kernel(sync="auto")
    def kernel(out, width, last):
        row, wide = tile("f32", 1, 24), tile("f32", 2, 24)
        for each in (row, wide):
            pt.texpands(each, 1)
            pt.set_valid(each, each.shape[0], width)
        pt.tcolexpand(wide, row)
        out[0] = wide[1, last]

    found(kernel.check(np.zeros(1, np.float32), width, last), *[("uninitialized", "out[0]")] * spoiled)


def test_a_conversion_leaves_the_top_of_the_buffer_alone():
    @pt.kernel(sync="auto")
    def kernel(out):
        top, narrow = pt.Tile(pt.f32, (8, 64), addr=184 * 1024), tile("i16", 8, 64)
        pt.texpands(top, 7)
        pt.tcvt(narrow, top)
        pt.tstore(out, top)

    assert_clean(kernel.check(np.zeros((8, 64), np.float32)))


@pytest.mark.parametrize(
    ("issue", "wanted"),
    [
        (lambda: pt.tci(tile("i32", 1, 64), 0, tile("i32", 1, 192)), "float, 1, 192"),
        (lambda: pt.txor(*three("i16", 2, 32), tile("f32", 2, 16)), "int16_t, 2, 32"),
        (lambda: pt.tprelu(*three("f32", 2, 64), tile("f32", 3, 8)), "uint8_t, 3, 32"),
        (lambda: pt.tgather(*three("f16", 2, 32)[:2], tile("u32", 2, 32)), "uint32_t, 2, 32"),
    ],
)
def test_emitted_scratch_has_the_type_that_pto_compiles(issue, wanted):
    @pt.kernel(sync="auto")
    def kernel():
        issue()

    text = kernel.emit("cpp")
    scratch = re.findall(r"T(?:CI|XOR|PRELU|GATHER)\b.*, (\w+)\);", text)[-1]
    assert re.search(rf"Tile<TileType::Vec, {wanted}\b.*> {scratch}\b", text), text
