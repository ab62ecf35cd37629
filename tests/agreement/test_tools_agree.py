"""`run`, `check`, `profile` and `emit` agree about a kernel, and the profile's advice is safe to follow."""

import random
import re

import numpy as np
import pytest

import ptile as pt
from ptile import tileop
from ptile.demos.gemm import gemm
from tests.support import random_programs
from tests.support.common import assert_same, import_file, refused
from tests.support.random_programs import random_arguments

STEPS = [
    "pt.tload({a}, x[{i}])",
    "pt.tstore(out[{i}], {a})",
    "pt.tadd({a}, {a}, {b})",
    "pt.trowsum(column, {a})",
    "pt.trowmax(column, {a})",
    "pt.tmuls(row, row, 0.5)",
    "pt.trowexpandsub({a}, {a}, column)",
    "pt.tassign(moving, 65536 + {i} % 2 * 8192)",
    "pt.tsubview(view, {own}, 0, 0)",
]
PIPES = {"tload": "MTE2", "tstore": "MTE3"}


def written(seed, sync):
    """The lines of a kernel with supplied scratch, views and a tile that moves. Manual flags are enough, and more."""
    rng, lines = random.Random(seed), []

    def step(indent, text):
        lines.append(indent + text)
        if sync == "manual":
            source = PIPES.get(text[3 : text.index("(")], "V")
            orders = [f'pt.set_wait_flag("{source}", "{to}")' for to in ("MTE2", "V", "MTE3") if to != source]
            orders += [rng.choice([f'pt.pipe_barrier("{source}")', f'settle("{source}")', 'pt.pipe_barrier("ALL")'])]
            lines.extend(indent + order for order in orders)

    def steps(indent, index, count):
        tiles = ["pair[0]", "pair[1]", f"pair[{index} % 2]", "moving", "view"]
        for text in rng.choices(STEPS, k=count):
            step(indent, text.format(a=rng.choice(tiles), b=rng.choice(tiles), own=rng.choice(tiles[:2]), i=index))

    for name in ("pair[0]", "pair[1]", "moving", "view"):
        step("    ", f"pt.tload({name}, x[0])")
    step("    ", "pt.trowmax(column, pair[0])")
    steps("    ", "1", 2)
    lines.append("    for i in range(x.shape[0]):")
    steps("        ", "i", 6)
    lines.append("        if i % 2:\n            assert i")
    steps("            ", "i", 2)
    steps("    ", "2", 2)
    for position, name in enumerate(("pair[0]", "moving", "view")):
        step("    ", f"pt.tstore(out[{position}], {name})")
    return (
        f"""import ptile as pt
def settle(pipe):
    assert pipe
    pt.pipe_barrier(pipe)
@pt.kernel(target="{["a2a3", "a5"][seed % 2]}", sync="{sync}")
def kernel(out, x):
    pair = [pt.Tile(pt.f32, (8, 256)) for _ in range(2)]
    moving, view = pt.Tile(pt.f32, (8, 256), addr=65536), pt.Tile(pt.f32, (8, 256))
    column, row = pt.Tile(pt.f32, (8, 1), valid=(x.shape[1], 1)), pt.Tile(pt.f32, (1, 8), valid=(1, x.shape[1]))
    pt.treshape(row, column)
""".splitlines()
        + "\n".join(lines).splitlines()
    )


def kernel_of(lines, path):
    path.write_text("\n".join(lines) + "\n")
    return import_file(path).kernel


def arguments():
    return np.zeros((4, 8, 256), np.float32), np.random.default_rng(0).random((4, 8, 256), np.float32)


def errors(report):
    return {finding.kind for finding in report.findings if finding.severity == "error"}


@pytest.mark.parametrize("sync", ["auto", "manual"])
@pytest.mark.parametrize("seed", range(6))
def test_emitted_pto_has_the_same_bytes_findings_and_cycles(seed, sync, tmp_path, load):
    kernel = kernel_of(written(seed, sync), tmp_path / "original.py")
    text = kernel.emit("pto", *arguments())
    assert "tassign" not in text
    again, want, got = load(text), arguments(), arguments()
    before, after = kernel.check(*want), again.check(*got)
    assert_same(got[0], want[0])
    assert {(f.kind, f.severity) for f in after.findings} == {(f.kind, f.severity) for f in before.findings}
    assert again.profile(*got).cycles == kernel.profile(*want).cycles


@pytest.mark.parametrize("seed", range(4))
def test_deleting_needless_lines_adds_no_error(seed, tmp_path):
    lines = written(seed, "manual")
    kernel = kernel_of(lines, tmp_path / "original.py")
    known = errors(kernel.check(*arguments()))
    assert "race" not in known
    needless = sorted({entry.location.line for entry in kernel.profile(*arguments()).needless})
    assert needless
    for attempt, deleted in enumerate([needless, *([line] for line in random.Random(seed).sample(needless, 2))]):
        rest = [line for number, line in enumerate(lines, 1) if number not in deleted]
        assert errors(kernel_of(rest, tmp_path / f"without{attempt}.py").check(*arguments())) <= known


@pytest.mark.parametrize("seed", range(3))
def test_programs_with_any_control_flow_read_back_the_same(seed, tmp_path, load):
    (path := tmp_path / "program.py").write_text(random_programs.source(seed))
    kernel = pt.kernel(sync="auto")(import_file(path).kernel)
    want, got = (random_arguments(4, 3, (14 * 2048, 192 * 1024)) for _ in range(2))
    again = load(kernel.emit("pto", *want))
    assert not kernel.check(*want).findings
    assert not again.check(*got[:-1]).findings
    for a, b in zip(got[:3], want):
        assert_same(a, b)


def test_the_gemm_reads_back_with_the_same_cycles(load):
    operands = np.zeros((256, 256), np.float32), np.zeros((256, 512), np.float16), np.zeros((512, 256), np.float16)
    again = load(gemm.emit("pto", *operands))
    assert not again.check(*operands, values=False).findings
    assert again.profile(*operands).cycles == gemm.profile(*operands).cycles


def test_automatic_flags_are_no_advice(tmp_path):
    assert kernel_of(written(0, "auto"), tmp_path / "auto.py").profile(*arguments()).needless == []


def test_the_wait_for_a_flush_is_no_advice():
    @pt.kernel
    def kernel(out, x):
        pt.dcci(out)
        pt.dsb()

    assert kernel.profile(*arguments()).needless == []


def test_a_line_is_needless_only_if_no_caller_needs_it():
    def loaded():
        pt.set_wait_flag("MTE2", "MTE3")

    @pt.kernel
    def copy(out, x):
        tile = pt.Tile(pt.f32, (8, 256))
        loaded()  # too early
        pt.tload(tile, x[0])
        loaded()
        pt.tstore(out[0], tile)

    assert {entry.location.text for entry in copy.profile(*arguments()).needless} <= {"loaded()  # too early"}


@pytest.mark.parametrize("sync", ["auto", "manual"])
def test_check_refuses_scratch_that_has_no_room(sync):
    @pt.kernel(sync=sync)
    def kernel():
        tile, column = pt.Tile(pt.f32, (16, 2048)), pt.Tile(pt.f32, (16, 1))
        filler = pt.Tile(pt.f32, (1, 64))
        pt.texpands(filler, 1)
        pt.trowsum(column, tile)
        pt.tadd(filler, filler, filler)

    kernel.run(engine="reference")
    with refused("capacity"):
        kernel.check()


def test_check_refuses_what_has_no_cpp_form():
    @pt.kernel(target="a5")
    def kernel():
        pt.tpartargmax(*(pt.Tile(pt.i32, (8, 8)) for _ in range(6)))

    for use in (kernel.check, kernel.profile, lambda: kernel.emit("cpp")):
        with refused("operand", "C++", at="tpartargmax"):
            use()


def test_supplied_scratch_is_the_smallest_that_is_accepted():
    @pt.kernel(sync="auto")
    def kernel(cols: pt.Const):
        tmp = cols and pt.Tile(pt.f32, (8, cols))
        pt.trowsum(pt.Tile(pt.f32, (8, 1)), pt.Tile(pt.f32, (8, 3072)), tmp or None)

    assert re.search(r"float, 8, 1536> scratch;", kernel.emit("cpp", 0))
    with refused("operand", "scratch"):
        kernel.emit("cpp", 1528)


def tile(dtype, rows, cols):
    return pt.Tile(dtype, (rows, cols))


def test_pair_sums_of_whole_rows_are_emitted_with_a_dynamic_size():
    @pt.kernel(target="a5")
    def kernel():
        sums = tile(pt.f32, 2, 64)
        pt.tpairreducesum(sums, tile(pt.f32, 2, 64))

    assert "DYNAMIC> sums(2, 64)" in kernel.emit("cpp")


@pytest.mark.parametrize("addr", [None, 8192])
def test_the_rows_that_a_gather_writes_past_its_result_are_planned_and_checked(addr):
    @pt.kernel(sync="auto")
    def kernel(out, x):
        half, kept = pt.Tile(pt.f32, (4, 256), addr=addr), pt.Tile(pt.f32, (8, 256), addr=addr and addr + 4096)
        pt.tload(kept, x[0])
        source = tile(pt.f32, 8, 256)
        pt.tload(source, x[1])
        pt.tgather(half, source, mask_pattern="P0101", axis="GATHER_COL")
        pt.tstore(out[0], kept)

    assert errors(kernel.check(*arguments())) == ({"uninitialized"} if addr else set())


@pytest.mark.parametrize("items", [5, 6])
def test_an_odd_ring_is_refused_once_it_wraps(items):
    @pt.kernel
    def kernel(ring):
        fifo = pt.Fifo(0, "DIR_C2V", 1024, 5, gm=ring)
        for _ in range(items):
            with pt.cube():
                pt.tpush(fifo, pt.Tile(pt.f32, (16, 16), loc="Acc"), split="TILE_UP_DOWN")
            with pt.vector():
                pt.tpop(fifo, tile(pt.f32, 8, 16), split="TILE_UP_DOWN")

    ring = np.zeros(5 * 256, np.float32)
    assert ("operand" in errors(kernel.check(ring))) == (items > 5)


def test_a_tileop_compares_tiles_of_two_widths_on_a5():
    @pt.kernel(target="a5", sync="auto")
    def kernel(out, x):
        a, b = (pt.TileTensor(pt.f32, (8, cols), valid=(8, 32)) for cols in (32, 64))
        mask = pt.TileTensor(pt.u8, (8, 32))
        tileop.load(a, x[0, :, :32])
        tileop.load(b, x[1, :, :32])
        tileop.compare(mask, a, b, "GT")
        tileop.store(out, mask)

    out, x = np.zeros((8, 32), np.uint8), arguments()[1]
    assert kernel.check(out, x).ok
    assert_same(out, (x[0, :, :32] > x[1, :, :32]).astype(np.uint8))
