"""What shipped kernels do, and the checker must accept. Each has a twin that it must not."""

import numpy as np
import pytest

import ptile as pt
from tests.support.checking import assert_clean, found, ones, operand, zeros

HALVES = ones(32, 32, dtype=np.float16)


def test_long_vector_chains_need_no_barrier():
    @pt.kernel
    def chain(out, x, rows: pt.Const, read_from: pt.Const = 0):
        a, b = pt.Tile(pt.f32, (rows, 128), addr=0), pt.Tile(pt.f32, (rows, 128), addr=65536)
        part = pt.Tile(pt.f32, (rows - read_from, 128), addr=65536 + 512 * read_from)
        pt.tload(a, x[:rows])
        pt.set_wait_flag("MTE2", "V")
        pt.tmins(b, a, 0.0)
        pt.texp(part, part)
        pt.set_wait_flag("V", "MTE3")
        pt.tstore(out[read_from:rows], part)

    arrays = zeros(64, 128), ones(64, 128)
    assert_clean(chain.check(*arrays, 64))
    assert_clean(chain.check(*arrays, 4, target="a5"))
    found(chain.check(*arrays, 4), ("race", "tmins", "texp"))
    found(chain.check(*arrays, 64, 32), ("race", "tmins", "texp"))


@pt.kernel
def two_vector_instructions(out, x, case: pt.Const, rows: pt.Const = 8, valid: pt.Const = 128):
    a, b, c = (pt.Tile(pt.f32, (rows, 128), valid=(rows, valid)) for _ in range(3))
    for tile in (a, b, c):
        pt.tload(tile, x[:rows, :valid])
    pt.set_wait_flag("MTE2", "V")
    pt.tabs(b, a)
    for dst, src in case.split():
        pt.texp(*({"a": a, "b": b, "c": c}[name] for name in (dst, src)))
    pt.set_wait_flag("V", "MTE3")
    pt.tstore(out[:rows, :valid], b)


@pytest.mark.parametrize(
    ("case", "rows", "valid", "verdict"),
    [
        ("cb", 8, 128, None),  # it reads what the first wrote
        ("bb", 8, 128, None),  # in place
        ("cb", 7, 128, "error"),  # 14 repeats
        ("cb", 16, 64, "error"),  # the bytes are not adjacent
        ("ac", 8, 128, "error"),  # a write after a read
        ("bc", 8, 128, "error"),  # a write after a write
        ("ab", 8, 128, "error"),  # it reads the result, but also overwrites the source
        ("bb ab", 8, 128, None),  # the reader in between has seen the first to its end
        ("cc cc bc", 8, 128, "error"),  # a chain says nothing of what came before it
        ("cc bc", 8, 128, "error"),  # a chain that does not include the first
        ("cc bc", 32, 128, "warning"),  # though it is far longer than the pipe
    ],
)
def test_only_a_reader_of_a_long_result_needs_no_barrier(case, rows, valid, verdict):
    report = two_vector_instructions.check(zeros(32, 128), ones(32, 128), case, rows, valid)
    assert [(finding.kind, finding.severity) for finding in report.findings] == [("race", verdict)] * bool(verdict)


@pytest.mark.parametrize("checker", ["observer", "compiled"])
def test_a_long_instruction_does_not_excuse_a_short_race_across_it(checker, monkeypatch):
    @pt.kernel
    def kernel(out):
        short, long = pt.Tile(pt.f32, (1, 64)), pt.Tile(pt.f32, (64, 128))
        pt.texpands(short, 1.0)
        pt.texpands(long, 1.0)
        pt.texp(short, short)
        pt.set_wait_flag("V", "MTE3")
        pt.tstore(out[:1, :64], short)

    monkeypatch.setenv("PTILE_CHECKER", checker)
    assert [(finding.kind, finding.severity) for finding in kernel.check(zeros(1, 64)).findings] == [("race", "error")]


@pt.kernel
def accumulate(out, a, phases: pt.Const, flags: pt.Const):
    left, right = operand(a[:32, :32], "Left"), operand(a[:32, :32], "Right")
    acc = pt.Tile(pt.f32, (32, 32), loc="Acc")
    for item in range(out.shape[0]):
        pt.tmatmul(acc, left, right, phase=phases[0])
        pt.tmatmul_acc(acc, acc, left, right, phase=phases[1])
        if flags:
            pt.set_wait_flag("M", "FIX")
        pt.tstore(out[item], acc, phase=phases[2])
        if flags:
            pt.set_wait_flag("FIX", "M")


def test_matmuls_accumulate_without_a_barrier():
    assert_clean(accumulate.check(out := zeros(3, 32, 32), HALVES, ["Unspecified"] * 3, True))
    assert (out == 64).all()


@pytest.mark.parametrize(
    ("phases", "races"),
    [
        (("Partial", "Final", "Final"), []),
        (("Partial", "Partial", "Final"), [("race", "tmatmul_acc", "tstore")]),
        (("Partial", "Final", "Partial"), [("race", "tstore", "tmatmul(")]),
        (("Unspecified", "Final", "Final"), [("race", "tstore", "tmatmul(")]),
        (("Partial", "Final", "Unspecified"), [("race", "tmatmul_acc", "tstore"), ("race", "tstore", "tmatmul(")]),
    ],
)
def test_unit_flags_order_the_accumulator(phases, races):
    found(accumulate.check(zeros(3, 32, 32), HALVES, phases, False), *races)


def test_a_fifo_can_push_with_a_unit_flag():
    @pt.kernel
    def push(a, workspace, unit_flag: pt.Const):
        fifo = pt.Fifo(0, "DIR_C2V", 4096, 2, gm=workspace, unit_flag=unit_flag)
        with pt.cube():
            acc = pt.Tile(pt.f32, (32, 32), loc="Acc")
            pt.tmatmul(acc, operand(a[:32, :32], "Left"), operand(a[:32, :32], "Right"), phase="Final")
            pt.tpush(fifo, acc, split="TILE_UP_DOWN")
        with pt.vector():
            pt.tpop(fifo, pt.Tile(pt.f32, (16, 32)), split="TILE_UP_DOWN")

    assert_clean(push.check(HALVES, zeros(2048), True))
    found(push.check(HALVES, zeros(2048), False), ("race", "tmatmul", "tpush"))


def test_primed_flags_with_one_id_order_through_a_third_pipe():
    @pt.kernel
    def refill(out, a, through: pt.Const):
        left, staged = operand(a[:32, :32], "Left"), pt.Tile(pt.f16, (32, 32), loc="Mat")
        right, acc = pt.Tile(pt.f16, (32, 32), loc="Right"), pt.Tile(pt.f32, (32, 32), loc="Acc")
        pt.tload(staged, a)
        pt.set_wait_flag("MTE2", "MTE1")
        pt.set_flag("M", "MTE1", 0)  # held while M->FIX uses the same id
        pt.set_flag("FIX", through, 0)
        for item in range(out.shape[0]):
            pt.wait_flag("FIX", through, 0)
            pt.tmov(right, staged)
            pt.set_wait_flag("MTE1", "M")
            pt.tmatmul(acc, left, right)
            pt.set_wait_flag("M", "FIX", 0)
            pt.tstore(out[item], acc)
            pt.set_flag("FIX", through, 0)
        pt.wait_flag("FIX", through, 0)
        pt.wait_flag("M", "MTE1", 0)

    assert_clean(refill.check(zeros(3, 32, 32), HALVES, "MTE1"))
    found(refill.check(zeros(3, 32, 32), HALVES, "M"), ("race", "tmatmul", "tmov"), ("race", "tmov", "tmov"))


def test_credits_left_at_the_end_are_a_warning():
    @pt.kernel
    def leave():
        with pt.vector():
            for _ in range(2):
                pt.set_cross_core_flag("MTE3", 3)

    assert "counts 2" in found(leave.check(), ("flag", "set_cross_core_flag"), severity="warning").message


def test_tiles_may_alias_on_purpose():
    @pt.kernel
    def alias(out, x):
        matrix, column = pt.Tile(pt.f32, (16, 128), addr=0), pt.Tile(pt.f32, (16, 1), addr=8192)
        row, result = pt.Tile(pt.f32, (1, 16), addr=8192), pt.Tile(pt.f32, (16, 128), addr=16384)
        scratch = pt.Tile(pt.f16, (16, 256), addr=16384)
        pt.tload(matrix, x)
        pt.set_wait_flag("MTE2", "V")
        pt.trowsum(column, matrix, scratch)
        pt.pipe_barrier("V")
        pt.tadds(row, row, 1.0)
        pt.pipe_barrier("V")
        pt.trowexpandmul(result, matrix, column)
        pt.set_wait_flag("V", "MTE3")
        pt.tstore(out, result)

    report = alias.check(out := zeros(16, 128), ones(16, 128))
    assert_clean(report)
    assert (out == 129).all()


def test_garbage_may_lie_in_padding():
    @pt.kernel
    def padded(out, x, rows, stored):
        tile = pt.Tile(pt.f32, (16, 64), valid=(rows, 40))
        pt.tload(tile, x[:rows, :40])
        pt.set_wait_flag("MTE2", "V")
        pt.set_valid(tile, 16, 64)
        pt.texp(tile, tile)
        pt.set_wait_flag("V", "MTE3")
        pt.set_valid(tile, stored, 40)
        pt.tstore(out[:stored, :40], tile)

    arrays = zeros(16, 64), ones(16, 64)
    assert_clean(padded.check(*arrays, 5, 5))
    assert_clean(padded.check(*arrays, 0, 0))
    assert "the first is (5, 0)" in str(found(padded.check(*arrays, 5, 6), ("uninitialized", "tstore", "texp")))


@pytest.mark.parametrize("target", ["a2a3", "a5"])
def test_the_cube_core_waits_for_both_vector_cores(target):
    @pt.kernel(target=target)
    def fan_in(out, halves, both: pt.Const):
        with pt.vector():
            tile, top = pt.Tile(pt.f16, (16, 32)), pt.subblock_idx() * 16
            pt.texpands(tile, 1.0)
            pt.set_wait_flag("V", "MTE3")
            pt.tstore(halves[top : top + 16], tile)
            (pt.set_intra_block if target == "a5" else pt.set_cross_core_flag)("MTE3", 2)
        with pt.cube():
            if target == "a5":
                for number in (2, 18)[: 1 + both]:
                    pt.wait_intra_block("MTE2", number)
            elif both:
                pt.wait_cross_core_flag(2)
            acc = pt.Tile(pt.f32, (32, 32), loc="Acc")
            pt.tmatmul(acc, operand(halves[:32, :32], "Left"), operand(halves[:32, :32], "Right"))
            pt.set_wait_flag("M", "FIX")
            pt.tstore(out, acc)

    assert_clean(fan_in.check(out := zeros(32, 32), 0 * HALVES, True))
    assert (out == 32).all()
    assert {finding.kind for finding in fan_in.check(out, 0 * HALVES, False).errors} == {"block-race"}


def test_twin_vector_cores_may_store_the_same_bytes():
    @pt.kernel(target="a5")
    def copy(out, x, asks: pt.Const = False, then_clears: pt.Const = False):
        with pt.cube():
            pt.pipe_barrier("ALL")
        with pt.vector():
            pt.tload(tile := pt.Tile(pt.f32, (1, 64)), x[pt.subblock_idx() if asks else 0])
            pt.set_wait_flag("MTE2", "MTE3")
            pt.tstore(out, tile)
            if then_clears:
                pt.pipe_barrier("ALL")
                pt.texpands(tile, 0.0)
                pt.set_wait_flag("V", "MTE3")
                pt.tstore(out[:], tile)

    out, x = zeros(64), ones(2, 64)
    found(copy.check(out, x), ("block-race", "tstore", "tstore"), severity="warning")
    found(copy.check(out, x, asks=True), ("block-race", "tstore", "tstore"))  # the rows are equal only by chance
    assert not copy.check(out, x, then_clears=True).ok
    assert not copy.check(out, x, blocks=2).ok
    assert not copy.check(out, x, values=False).ok


@pytest.mark.parametrize("way", ["back", "elsewhere", "doubled", "over what was written since"])
def test_unwritten_bytes_may_go_back_where_they_came_from(way):
    @pt.kernel(sync="auto")
    def kernel(room):
        whole, left = pt.Tile(pt.f32, (1, 64), addr=0), pt.Tile(pt.f32, (1, 64), valid=(1, 8), addr=0)
        pt.tload(whole, room[0])
        pt.texpands(left, 1.0)
        if way == "doubled":
            pt.tadd(whole, whole, whole)
        if way == "over what was written since":
            pt.texpands(other := pt.Tile(pt.f32, (1, 64), addr=256), 2.0)
            pt.tstore(room[0], other)
        pt.tstore(room[int(way == "elsewhere")], whole)

    report = kernel.check(pt.workspace(zeros(2, 64)))
    assert [error.kind for error in report.errors] == ([] if way == "back" else ["uninitialized"])
    if way == "back":
        [error] = kernel.check(pt.output(zeros(1, 64))).errors
        assert "56 of the 64 elements" in error.message


@pytest.mark.parametrize(
    ("dtype", "is_itself", "is_zero"), [(np.int32, True, True), (np.int32, False, False), (np.float32, True, False)]
)
def test_an_integer_minus_itself_is_defined(dtype, is_itself, is_zero):
    @pt.kernel(sync="auto")
    def clear(out):
        tile = pt.Tile(dtype, (1, 64))
        pt.tsub(tile, tile, tile if is_itself else pt.Tile(dtype, (1, 64)))
        pt.tstore(out, tile)

    assert clear.check(ones(64, dtype=dtype)).ok == is_zero
