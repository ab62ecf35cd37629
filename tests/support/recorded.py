"""Runs the recorded vectors: the operands and results of upstream's tests, which lie beside the checkout.

An instruction's `NAME.json` lists its cases, and `NAME.npz` holds their arrays. A case has the instruction's `options`
and its `args`. An argument is a tile, a view of global memory, a number, or another argument again, and names the
arrays that it holds `before` and `after` the call.
"""

import json
import re

import ml_dtypes
import numpy as np

import ptile as pt
from tests.support.common import shared

STORED_AS_BITS = {
    "bf16": ml_dtypes.bfloat16,
    "f8e4m3": ml_dtypes.float8_e4m3fn,
    "f8e5m2": ml_dtypes.float8_e5m2,
    "f8e8m0": ml_dtypes.float8_e8m0fnu,
}
TILE_OPTIONS = ("loc", "blayout", "slayout", "fractal", "pad", "pad_bits", "compact", "k_aligned")

# Floats are compared exactly, except for the instructions that round more than once or sum in an order of their own.
TOLERANCE = {"f32": 1e-5, "f16": 2e-3, "bf16": 1.6e-2}
ROUNDS_ONCE_MORE = re.compile("EXP$|EXPDIF|LOG|POW|SQRT|RECIP|DIV")
CANCELS = re.compile("SUM|PROD|MATMUL|GEMV|AXPY|MULADD|FMOD|REM|DEQ|(ADD|SUB)S?C$")


def cases(op):
    """The cases of one instruction. Without the vectors, the calling test skips."""
    path = shared(f"vectors/{op}.json")
    return [{**case, "arrays": path.with_suffix(".npz")} for case in json.loads(path.read_text())]


def check(case, engine, target="generic"):
    """Runs one case, and compares every result with the recorded one."""
    with np.load(case["arrays"]) as arrays, pt.Core(target, engine) as core:
        operands, memory = [], {}
        for position, arg in enumerate(case["args"]):
            if arg["kind"] == "tile":
                options = {name: arg[name] for name in TILE_OPTIONS if name in arg}
                operand = pt.Tile(_dtype(arg), (arg["rows"], arg["cols"]), valid=tuple(arg["valid"]), **options)
                core.write(operand, before := _typed(arrays[arg["before"]], arg))
                if arg.get("loaded"):  # a load pads the last block of each row
                    pt.tload(operand, before[: arg["valid"][0], : arg["valid"][1]])
            elif arg["kind"] == "global":
                memory[position] = _in_memory(arrays[arg["before"]], arg)
                shape, stride = tuple(arg["shape"]), tuple(arg["stride"])
                operand = pt.GlobalTensor(memory[position], shape, stride, layout=arg["layout"], dtype=_dtype(arg))
            else:
                operand = operands[arg["of"]] if arg["kind"] == "alias" else arg["value"]
            operands.append(operand)

        getattr(pt, case["op"].lower())(*operands, **case["options"])

        for position, arg in enumerate(case["args"]):
            if "after" in arg and arg["kind"] == "global":
                _compare(case, arg, memory[position], _in_memory(arrays[arg["after"]], arg))
            elif "after" in arg:
                region = tuple(slice(n) for n in arg.get("check", arg["valid"]))
                _compare(case, arg, core.read(operands[position])[region], _typed(arrays[arg["after"]], arg)[region])


def _dtype(arg):
    return getattr(pt, arg["dtype"])


def _typed(array, arg):
    return array.view(STORED_AS_BITS.get(arg["dtype"], array.dtype))


def _in_memory(array, arg):
    """A copy as global memory holds it. The recording has a byte for each fp4 code, and memory has two in a byte."""
    if not arg["dtype"].startswith("f4"):
        return _typed(array, arg).copy()
    codes = np.pad(array, (0, array.size % 2))
    return codes[0::2] | codes[1::2] << 4


def _compare(case, arg, got, want):
    assert got.dtype == want.dtype, f"{arg['name']} is {got.dtype}, not {want.dtype}"
    op = case["op"]
    if arg["dtype"] not in TOLERANCE or "SORT" in op:  # sort records hold indices in the place of floats
        bits = f"u{want.itemsize}"
        np.testing.assert_array_equal(got.view(bits), want.view(bits), err_msg=arg["name"])
        return
    got, want = got.astype(np.float64), want.astype(np.float64)
    cancels = CANCELS.search(op) or case["numpy"] == "close"
    rtol = TOLERANCE[arg["dtype"]] if cancels or ROUNDS_ONCE_MORE.search(op) else 0
    atol = 4 * rtol * np.abs(want[np.isfinite(want)]).max(initial=0) if cancels else 0
    np.testing.assert_allclose(got, want, rtol=rtol, atol=atol, err_msg=arg["name"])
