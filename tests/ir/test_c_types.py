"""C's scalar types against NumPy's, in both engines, through `.pto` text and back, and in C++."""

import ctypes
import json
import re
import shutil
import subprocess

import ml_dtypes
import numpy as np
import pytest

import ptile as pt
from ptile.ir import c_types
from tests.support.common import assert_same

INTEGER_TYPES = ["i8", "ui16", "i32", "ui32", "i64", "ui64"]
REALS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
OPERATIONS = {  # LLVM's name: how it reads its operands, and NumPy's operation
    "add": ("u", np.add),
    "sub": ("u", np.subtract),
    "mul": ("u", np.multiply),
    "udiv": ("u", np.floor_divide),
    "urem": ("u", np.mod),
    "umin": ("u", np.minimum),
    "umax": ("u", np.maximum),
    "srem": ("i", np.fmod),
    "smax": ("i", np.maximum),
    "shl": ("u", np.left_shift),
    "lshr": ("u", np.right_shift),
    "ashr": ("i", np.right_shift),
    "ult": ("u", np.less),
    "uge": ("u", np.greater_equal),
    "slt": ("i", np.less),
}


def integers(seed, count=64):
    """Numbers of every size, after those at the edges of each width."""
    edges = [sign * (1 << bits) + step for bits in (7, 15, 31, 62) for sign in (1, -1) for step in (0, -1)]
    generator = np.random.default_rng(seed)
    spread = generator.integers(-(2**63), 2**63, count) >> generator.integers(0, 2, count) * (np.arange(count) % 60)
    return generator.permutation(np.concatenate([edges, [-(2**63), 2**63 - 1, -1, 1, 2**60 + 2**36 + 1], spread]))


def on_host(kernel, arrays, tmp_path):
    """Compiles the emitted C++ of a kernel of scalars, and runs it."""
    if not (compiler := shutil.which("g++")):
        pytest.skip("needs g++")
    for_devices = r"#include.*|using namespace pto;|\b(dcci|dsb|pipe_barrier|set_\w+|wait_flag)\(.*;|<<<.*>>>"
    text = re.sub(for_devices, "", kernel.emit("cpp", *arrays))
    (source := tmp_path / "k.cpp").write_text("#include <cstdint>\n" + text)
    empty = [f"-D{name}=" for name in ("__gm__", "__global__", "AICORE")]
    subprocess.run([compiler, "-shared", "-fPIC", *empty, source, "-o", tmp_path / "k.so"], check=True)
    parameters = json.loads(kernel.emit("json", *arrays))["parameters"]
    named = {parameter["name"]: array for parameter, array in zip(parameters, arrays)}
    sizes = []
    for parameter in parameters[len(arrays) :]:
        array, axis = named[parameter["array"]], parameter["axis"]
        sizes.append(array.shape[axis] if parameter["kind"] == "size" else array.strides[axis] // array.itemsize)
    pointers = [ctypes.c_void_p(array.ctypes.data) for array in arrays]
    ctypes.CDLL(str(tmp_path / "k.so")).launch_each(1, None, *pointers, *map(ctypes.c_int64, sizes))


@pytest.fixture(params=["reference", "native", "pto", "cpp"])
def run(request, load, tmp_path):
    def run(kernel, *arrays):
        if request.param == "cpp":
            on_host(kernel, arrays, tmp_path)
        elif request.param == "pto":
            load(kernel.emit("pto", *arrays)).run(*arrays, engine="reference")
        else:
            kernel.run(*arrays, engine=request.param)

    return run


@pytest.mark.parametrize("type", INTEGER_TYPES)
def test_integer_operations(type, run):
    bits, own = c_types.width(type), "u" if type[0] == "u" else "i"
    a, b = (integers(seed).astype(f"{own}{bits // 8}") for seed in (1, 2))
    b[b == 0], count = 3, len(a)

    @pt.kernel(target="generic")
    def each(out, x, y):
        for i in range(count):
            for k, name in enumerate(OPERATIONS):
                function = c_types.compare if name[1:] in ("lt", "ge") else c_types.arithmetic
                out[k, i] = function(name, x[i], y[i] & bits - 1 if "sh" in name else y[i], type)

    run(each, out := np.zeros((len(OPERATIONS), count), np.int64), a.astype(np.int64), b.astype(np.int64))
    for row, (name, (sign, function)) in zip(out, OPERATIONS.items()):
        x, y = (array.view(f"{sign}{bits // 8}") for array in (a, b))
        with np.errstate(all="ignore"):
            want = function(x, y & bits - 1 if "sh" in name else y)
        assert row.tolist() == want.astype(a.dtype).astype(np.int64).tolist(), name


def test_conversions_round_once(run):
    x = integers(3)
    count = len(x)

    @pt.kernel(target="generic")
    def each(out, back, x):
        for i in range(count):
            out[0, i] = c_types.to_float(x[i], "f32")
            out[1, i] = c_types.to_float(x[i], "f32", is_u64=True)
            out[2, i] = c_types.to_float(x[i], "f64", is_u64=True)
            back[i] = c_types.to_integer(c_types.to_float(x[i] & -2048, "f64", is_u64=True), "ui64", is_unsigned=True)

    run(each, out := np.zeros((3, count)), back := np.zeros_like(x), x)
    u = x.view(np.uint64)
    assert_same(out, np.stack([x.astype(np.float32), u.astype(np.float32), u.astype(np.float64)]))
    assert_same(back, x & -2048)


@pytest.mark.parametrize("type", REALS)
def test_bit_casts(type, run, request):
    whole = f"i{c_types.width(type)}"
    if whole == "i16" and "cpp" in request.node.name:
        pytest.skip("the host has no `half`")
    dtype = np.dtype(f"int{whole[1:]}")
    infinity = np.array([np.inf, -np.inf], REALS[type]).view(dtype)
    x = np.concatenate([integers(4).astype(dtype), infinity, infinity + 1])  # the last are signalling NaNs
    count, is_quiet = len(x), "cpp" in request.node.name

    @pt.kernel(target="generic")
    def each(out, back, x):
        for i in range(count):
            out[i] = value = c_types.bit_cast(x[i], whole, type)
            back[i] = c_types.bit_cast(value, type, whole)

    run(each, out := np.zeros(count), back := np.zeros(count, np.int64), x.astype(np.int64))
    with np.errstate(invalid="ignore"):
        assert_same(out, x.view(REALS[type]).astype(np.float64))
    kept = ~np.isnan(out) | (not is_quiet)  # C++ for `generic` holds a float as a double, which makes a NaN quiet
    assert back[kept].tolist() == x[kept].tolist()


def test_a_device_computes_in_f32(run):
    generator = np.random.default_rng(5)
    a, b = (generator.standard_normal(64) * 10.0 ** generator.integers(-5, 6, 64) for _ in "ab")
    a, b, n = a.astype(np.float32), b.astype(np.float32), integers(6)[:64]

    @pt.kernel(sync="manual")
    def each(out, a, b, n):
        total = 0.1
        for i in range(64):
            x, y = a[i], b[i]
            total = total + x * 0.1 - y / 3
            out[0, i] = total
            out[1, i] = (x + y) - x
            out[2, i] = n[i] * 0.7
            out[3, i] = x // y
            out[4, i] = x % y
            out[5, i] = -x if x * y < 0.3 else 0.3

    run(each, out := np.zeros((6, 64), np.float32), a, b, n)
    totals = [np.float32(0.1)]
    for x, y in zip(a, b):
        totals.append(totals[-1] + x * 0.1 - y / 3)
    want = [totals[1:], (a + b) - a, n.astype(np.float32) * 0.7, a // b, a % b, np.where(a * b < 0.3, -a, 0.3)]
    assert_same(out, np.array(want, np.float32))


JUST_OVER_A_TIE = 1 + 2.0**-11 + 2.0**-40  # of f16. In f32 it is the tie, which goes down to 1.


@pytest.mark.parametrize(("target", "argument"), [("a2a3", 1.0), ("a5", 1.0), ("generic", 1 + 2.0**-10)])
def test_an_argument_is_f32_on_a_device_and_a_constant_is_rounded_once(target, argument, engine, load):
    @pt.kernel(target=target)
    def fill(out, value):
        out[0] = value
        out[1] = JUST_OVER_A_TIE

    out = np.zeros(2, np.float16)
    text = fill.emit("pto", out, 0.0)
    for kernel in (fill, load(text)):
        kernel.run(out := np.zeros(2, np.float16), JUST_OVER_A_TIE, engine=engine)
        assert out.tolist() == [argument, 1 + 2.0**-10]
    assert target == "generic" or "f64" not in text
