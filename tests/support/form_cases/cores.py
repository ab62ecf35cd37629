"""What passes between the cores of a launch: FIFOs, flags, and accumulators that go straight to vector cores."""

import ml_dtypes
import numpy as np

import ptile as pt
from tests.support.common import assert_same, refused
from tests.support.form_cases.cases import ENGINES, numbers, scene
from tests.support.form_cases.cube import words

SCALES = np.arange(1, 33, dtype=np.float32) / 256


def factors(dtype=np.int8):
    a, b = numbers(dtype, (32, 32)), numbers(dtype, (32, 32), seed=1)
    return a, b, a.astype(np.int32 if dtype is np.int8 else np.float32) @ b


def accumulate(a, b):
    operands = [pt.Tile(a.dtype, (32, 32), loc=loc) for loc in ("Left", "Right")]
    acc = pt.Tile(pt.i32 if a.dtype == pt.i8 else pt.f32, (32, 32), loc="Acc")
    for operand, x in zip(operands, (a, b)):
        pt.tload(staged := pt.Tile(x.dtype, (32, 32), loc="Mat"), x)
        pt.tmov(operand, staged)
    pt.tmatmul(acc, *operands)
    return acc


def scaling_row(given):
    staged, fp = (
        pt.Tile(pt.u64, (1, 32), loc=loc, blayout="RowMajor", slayout="NoneBox") for loc in ("Mat", "Scaling")
    )
    pt.tload(staged, given)
    pt.tmov(fp, staged)
    return fp


def straight_to_vector_cores(form, modes):
    name, quantised = form.removesuffix("-1"), "_fp" in form or "-1" in form

    @scene(form, mode=modes, engines=ENGINES if form in ("textract", "tinsert") else ENGINES[:1])
    def run(engine, mode):
        a, b, product = factors()
        values = np.float16(product * (SCALES if "_fp" in form else 0.125)) if quantised else product
        want = {
            "SingleModeVec0": [values, 0 * abs(values)],
            "SingleModeVec1": [0 * abs(values), values],
            "DualModeSplitM": np.split(values, 2, 0),
            "DualModeSplitN": np.split(values, 2, 1),
        }[mode]
        shape = want[0].shape

        @pt.kernel(target="a5", sync="auto")
        def kernel(out, a, b, scales):
            part = pt.Tile(out.dtype, shape)
            with pt.cube():
                extra = [scaling_row(scales)] if "_fp" in form else [int(words(0.125))] * quantised
                getattr(pt, name)(part, accumulate(a, b), *extra, *([] if "tmov" in form else [0, 0]), acc_mode=mode)
                pt.set_intra_block("FIX", 0)
                pt.set_intra_block("FIX", 16)
            with pt.vector():
                pt.wait_intra_block("MTE3", 0)
                if "Dual" in mode or pt.subblock_idx() == int(mode == "SingleModeVec1"):
                    pt.tstore(out[pt.subblock_idx()], part)

        kernel.run(out := np.zeros((2, *shape), values.dtype), a, b, words(SCALES), engine=engine)
        assert_same(out, np.stack(want))


for form in ("tmov", "textract", "tinsert"):
    straight_to_vector_cores(form, ["SingleModeVec0", "SingleModeVec1", "DualModeSplitM", "DualModeSplitN"])
for form in ("tmov_fp", "textract-1", "textract_fp", "tinsert-1", "tinsert_fp"):
    straight_to_vector_cores(form, ["SingleModeVec0", "SingleModeVec1"])

# For each split: the valid size of an item, and the part that each vector core gets. The first has the odd line.
SPLITS = {
    "TILE_NO_SPLIT": ((32, 32), np.s_[:, :], np.s_[:, :]),
    "TILE_UP_DOWN": ((32, 32), np.s_[:16, :], np.s_[16:, :]),
    "TILE_LEFT_RIGHT": ((32, 32), np.s_[:, :16], np.s_[:, 16:]),
    "TILE_UP_DOWN_ODD": ((31, 32), np.s_[:16, :], np.s_[16:31, :]),
    "TILE_LEFT_RIGHT_ODD": ((32, 31), np.s_[:, :16], np.s_[:, 16:31]),
}


@scene("tpush tpop tfree", split=SPLITS, by_view=[False])
@scene("talloc tpush-1 tpop-1 tfree", split=SPLITS, by_view=[True])
def three_items_through_two_slots(engine, split, by_view):
    (valid, *parts), x = SPLITS[split], numbers(shape=(3, 32, 32))
    first, second = (x[0][part].shape for part in parts)

    @pt.kernel(target="generic")
    def kernel(out, x, ring):
        fifo = pt.Fifo(0, "DIR_C2V_GM", 4096, 2, gm=ring)
        with pt.cube():
            acc = pt.Tile(pt.f32, (32, 32), loc="Acc", valid=valid)
            for item in range(3):
                pt.tload(acc, x[item, : valid[0], : valid[1]])
                if by_view:
                    pt.tstore(slot := pt.talloc(fifo, pt.GlobalTensor(ring, valid, (32, 1)), split=split), acc)
                pt.tpush(fifo, slot if by_view else acc, split=split)
        with pt.vector():
            rows, cols = (m + (n - m) * pt.subblock_idx() for m, n in zip(first, second))
            part = pt.Tile(pt.f32, first, valid=(rows, cols))
            for item in range(3):
                if by_view:
                    pt.tload(part, slot := pt.tpop(fifo, pt.GlobalTensor(ring, (rows, cols), (32, 1)), split=split))
                else:
                    pt.tpop(fifo, part, split=split)
                pt.tstore(out[pt.subblock_idx(), item, :rows, :cols], part)
                pt.tfree(fifo, slot if by_view else None, split=split)

    kernel.run(out := np.zeros((2, 3, *first), np.float32), x, np.zeros(2048, np.float32), engine=engine)
    for got, part, (rows, cols) in zip(out, parts, (first, second)):
        assert_same(got[:, :rows, :cols], x[:, *part])


QUANTISED = {  # the dtype of the factors and of the result
    "F322F16": (np.float16, np.float16),
    "F322BF16": (np.float16, ml_dtypes.bfloat16),
    "QF322F16_PRE": (np.float16, np.float16),
    "QF322BF16_PRE": (np.float16, ml_dtypes.bfloat16),
    "QF322B8_PRE": (np.float16, np.int8),
    "VQF322B8_PRE": (np.float16, np.int8),
    "DEQF16": (np.int8, np.float16),
    "VDEQF16": (np.int8, np.float16),
    "QS322BF16_PRE": (np.int8, ml_dtypes.bfloat16),
    "VQS322BF16_PRE": (np.int8, ml_dtypes.bfloat16),
    "REQ8": (np.int8, np.uint8),
    "VREQ8": (np.int8, np.int8),
    "QF322FP8_PRE": (np.float16, ml_dtypes.float8_e4m3fn),
}


@scene("tpush set_quant_scalar set_quant_vector", quant=QUANTISED, target=["generic"])
@scene("tpush", ENGINES, quant=["DEQF16", "VDEQF16"], target=["a2a3"])
def a_push_quantises_by_what_was_latched(engine, quant, target):
    narrow, result = QUANTISED[quant]
    a, b, product = factors(narrow)
    want = np.maximum(product, 0) * (SCALES if quant[0] == "V" else 1 if quant[0] == "F" else 0.125)
    if np.issubdtype(result, np.integer):
        want = np.rint(want).clip(0, np.iinfo(result).max)

    @pt.kernel(target=target, sync="auto")
    def kernel(out, ring, a, b, scales, scale):
        fifo = pt.Fifo(0, "DIR_C2V_GM", 2048, 2, gm=ring)
        with pt.cube():
            pt.set_quant_vector(scaling_row(scales))
            if scale:
                pt.set_quant_scalar(scale, signed=result is not np.uint8)
            pt.tpush(fifo, accumulate(a, b), split="TILE_UP_DOWN", quant=quant, relu="NormalRelu")
        with pt.vector():
            pt.tpop(fifo, half := pt.Tile(out.dtype, (16, 32)), split="TILE_UP_DOWN")
            pt.tstore(out[pt.subblock_idx()], half)

    scales = words(SCALES) | np.uint64(1 << 46)  # for signed bytes
    arrays = np.zeros((2, 16, 32), result), np.zeros(4096, np.uint8), a, b, scales
    kernel.run(*arrays, 0.125, engine=engine)
    assert_same(arrays[0].reshape(32, 32), want.astype(result))
    if quant == "DEQF16":
        assert kernel.check(*arrays, 0.125).ok
        with refused("operand", "set_quant_scalar"):
            kernel.run(*arrays, 0.0, engine=engine)


@scene("tpush", ENGINES)
def a_push_quantises_to_hif8(engine):
    @pt.kernel(target="a5", sync="auto")
    def kernel(out, a, b):
        fifo = pt.Fifo(0, "DIR_C2V", 1024, 2)
        with pt.cube():
            pt.set_quant_scalar(0.5)
            pt.tpush(fifo, accumulate(a, b), quant="QF322HIF8_PRE")
        with pt.vector():
            if pt.subblock_idx() == 0:
                pt.tpop(fifo, item := pt.Tile(pt.hif8, (32, 32)))
                pt.tcvt(wide := pt.Tile(pt.f32, (32, 32)), item)
                pt.tstore(out, wide)
                pt.tfree(fifo)

    b = np.resize(np.float16([2, -3, 0.5, 12, 0]), (32, 32))  # hif8 holds the half of each exactly
    kernel.run(out := np.zeros((32, 32), np.float32), np.eye(32, dtype=np.float16), b, engine=engine)
    assert_same(out, b.astype(np.float32) / 2)


@scene("tpush", ENGINES, layout=["NZ2DN", "NZ2NZ"], target=["generic", "a5"])
def a_push_gives_the_layout_of_the_popped_tile(engine, layout, target):
    a, b, product = factors(np.float16)

    @pt.kernel(target=target, sync="auto")
    def kernel(out, a, b):
        fifo = pt.Fifo(0, "DIR_C2V", 2048, 2)
        with pt.cube():
            pt.tpush(fifo, accumulate(a, b), quant="F322F16", layout=layout)
        with pt.vector():
            if pt.subblock_idx() == 0:
                inner = "RowMajor" if layout == "NZ2NZ" else "NoneBox"
                pt.tpop(fifo, item := pt.Tile(pt.f16, (32, 32), blayout="ColMajor", slayout=inner))
                shape, strides = (
                    ((1, 2, 2, 16, 16), (1024, 512, 256, 16, 1)) if inner == "RowMajor" else ((32, 32), (1, 32))
                )
                pt.tstore(pt.GlobalTensor(out, shape, strides, layout=layout[3:]), item)
                pt.tfree(fifo)

    assert kernel.check(np.zeros(1024, np.float16), a, b).ok
    kernel.run(out := np.zeros(1024, np.float16), a, b, engine=engine)
    want = product.reshape(32, 2, 16).transpose(1, 0, 2) if layout == "NZ2NZ" else product.T
    assert_same(out, want.astype(np.float16).ravel())


def handed_over(engine, target, signal, wait):
    """The vector cores, written first, copy what the cube core stores. Only the signal puts the store first."""

    @pt.kernel(target=target)
    def kernel(out, between):
        with pt.vector():
            wait()
            out[pt.subblock_idx(), 0] = between[0]
        with pt.cube():
            between[0] = 7
            pt.pipe_barrier("ALL")
            signal()

    arrays = np.zeros((2, 16), np.int32), np.zeros(16, np.int32)
    kernel.run(*arrays, engine=engine)
    assert arrays[0][:, 0].tolist() == [7, 7]
    assert kernel.check(*arrays).ok


@scene("set_cross_core_flag wait_cross_core_flag")
def a_cube_core_signals_both_vector_cores(engine):
    handed_over(engine, "a2a3", lambda: pt.set_cross_core_flag("FIX", 3), lambda: pt.wait_cross_core_flag(3))
    with refused("deadlock"):
        handed_over(engine, "a2a3", lambda: pt.set_cross_core_flag("FIX", 3), lambda: pt.wait_cross_core_flag(4))


@scene("set_intra_block wait_intra_block")
def a_cube_core_signals_each_vector_core(engine):
    def signal(*flags):
        return lambda: [pt.set_intra_block("S", flag) for flag in flags]

    handed_over(engine, "a5", signal(2, 18), lambda: pt.wait_intra_block("S", 2))
    with refused("deadlock"):
        handed_over(engine, "a5", signal(2), lambda: pt.wait_intra_block("S", 2))


@scene("set_cross_core_flag", how=[0, 1])
@scene("syncall", how=[None, "AIVOnly", "AICOnly", "Mix"])
def cores_meet(engine, how):
    """Each core marks its own line, and after the meeting adds up the marks of those that it met."""
    kinds = {"AICOnly": [pt.cube], "Mix": [pt.cube, pt.vector]}.get(how, [pt.vector])

    @pt.kernel
    def kernel(totals, marks):
        for kind in kinds:
            with kind():
                block, core = pt.block_idx(), 2 if kind is pt.cube else pt.subblock_idx()
                marks[block, core, 0] = 1 << 3 * block + core
                if isinstance(how, int):
                    pt.pipe_barrier("ALL")
                    pt.set_cross_core_flag("MTE3", 1, mode=how)
                    pt.wait_cross_core_flag(1)
                else:
                    pt.syncall(core_type=how)
                for other in range(block, block + 1) if how == 1 else range(2):
                    totals[block, core, 0] += marks[other, 0, 0] + marks[other, 1, 0] + marks[other, 2, 0]

    totals, marks = np.zeros((2, 2, 3, 16), np.int32)
    assert kernel.check(totals.copy(), marks.copy(), blocks=2).ok
    kernel.run(totals, marks, blocks=2, engine=engine)
    want = {1: [[3, 3, 0], [24, 24, 0]], "AICOnly": [[0, 0, 36]] * 2, "Mix": [[63] * 3] * 2}.get(how, [[27, 27, 0]] * 2)
    assert totals[..., 0].tolist() == want


@scene("syncall-1", how=["AIVOnly", "AICOnly", "Mix"], engines=ENGINES)
def cores_meet_in_software(engine, how):
    """Twice, the cores mark their lines, meet, add the marks up and meet. Without `Mix`, two of three blocks do."""
    kinds = {"AICOnly": [pt.cube], "Mix": [pt.cube, pt.vector]}.get(how, [pt.vector])
    used, arrivals = {"AIVOnly": (4, 4), "AICOnly": (2, 2), "Mix": (0, 9)}[how]

    @pt.kernel
    def kernel(totals, marks, counter):
        for kind in kinds:
            with kind():
                block, core = pt.block_idx(), 2 if kind is pt.cube else pt.subblock_idx()
                for trip in range(2 * (block < 2 or how == "Mix")):
                    marks[block, core, 0] = 1 + trip
                    pt.syncall(counter, used, core_type=how)
                    for other in range(3):
                        totals[block, core, 0] += marks[other, 0, 0] + marks[other, 1, 0] + marks[other, 2, 0]
                    pt.syncall(counter, used_cores=used, core_type=how)

    (totals, marks), counter = (
        np.zeros((2, 3, 3, 16), np.int32),
        np.int32([5 * arrivals]),
    )  # as earlier launches left it
    assert kernel.check(totals.copy(), marks.copy(), counter.copy(), blocks=3).findings == []
    kernel.run(totals, marks, counter, blocks=3, engine=engine)
    assert counter[0] == 9 * arrivals and totals[..., 0][totals[..., 0] > 0].tolist() == [3 * arrivals] * arrivals


@scene("tpush tpop")
def vector_cores_swap_their_halves(engine):
    """Each pushes its rows as the other's half, and pops its own. A second trip does the reverse."""
    a, b, product = factors(np.float16)

    @pt.kernel(sync="auto")
    def kernel(out, a, b, ring):
        fifo = pt.Fifo(0, "DIR_BOTH", 4096, 2, gm=ring)
        with pt.cube():
            left, right = (pt.Tile(pt.f16, (32, 32), loc=loc) for loc in ("Left", "Right"))
            pt.tload(staged := pt.Tile(pt.f16, (32, 32), loc="Mat"), b)
            pt.tmov(right, staged)
            for _ in range(2):
                pt.tpop(fifo, popped := pt.Tile(pt.f16, (32, 32), loc="Mat"), split="TILE_UP_DOWN")
                pt.tmov(left, popped)
                pt.tmatmul(acc := pt.Tile(pt.f32, (32, 32), loc="Acc"), left, right)
                pt.tpush(fifo, acc, split="TILE_UP_DOWN")
        with pt.vector():
            own = pt.subblock_idx()
            pt.tload(rows := pt.Tile(pt.f16, (16, 32)), a[16 * own : 16 * own + 16])
            for trip in range(2):
                pt.tpush(fifo, rows, split="TILE_UP_DOWN", subblock=own ^ trip ^ 1)
                pt.tpop(fifo, result := pt.Tile(pt.f32, (16, 32)), split="TILE_UP_DOWN", subblock=own ^ trip)
                pt.tstore(out[trip, 16 * own : 16 * own + 16], result)

    kernel.run(out := np.zeros((2, 32, 32), np.float32), a, b, np.zeros(1 << 14, np.uint8), engine=engine)
    assert_same(out, np.stack([np.roll(product, 16, 0)] * 2))
