"""Code for processors other than this one: its assembly is read, and its logic is run with the host's instructions."""

import re

import llvmlite.binding as llvm
import numpy as np
import pytest

import ptile as pt
from ptile import tileop
from ptile.demos.add_scalar import add_scalar
from ptile.demos.softmax import softmax
from ptile.kernels import products, rowwise
from ptile.native import engine, jit
from ptile.native.cpu import Cpu, host
from ptile.native.tuning import hints
from ptile.runtime.processor import CacheSizes
from tests.support.common import assert_same, random

X86 = "x86_64-unknown-linux-gnu"
AVX2 = Cpu(X86, "haswell", "+avx2,+fma,+f16c")
WIDE = "+avx2,+fma,+f16c,+avx512f,+avx512bw,+avx512dq,+avx512vl"
SKYLAKE = Cpu(X86, "skylake-avx512", WIDE, CacheSizes(32 << 10, 1 << 20, 33 << 20))
AVX512 = Cpu(X86, "icelake-server", f"{WIDE},+avx512vnni,+avx512vbmi", CacheSizes(48 << 10, 1280 << 10, 54 << 20))
AVX_VNNI = Cpu(X86, "alderlake", "+avx2,+fma,+f16c,+avxvnni")
NEON = Cpu("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon,+dotprod")
CPUS = pytest.mark.parametrize("cpu", [AVX2, AVX512, NEON], ids=["avx2", "avx512", "neon"])
FOUR = "{" + ", ".join(["<8 x float>"] * 4) + "}"
TIED = "\n".join(  # what the empty assembly that ties four registers does
    [f"\ndefine internal {FOUR} @plain.tied({', '.join(f'<8 x float> %p{k}' for k in range(4))}) #0 {{"]
    + [f"%r{k + 1} = insertvalue {FOUR} {f'%r{k}' if k else 'poison'}, <8 x float> %p{k}, {k}" for k in range(4)]
    + [f"ret {FOUR} %r4\n}}"]
)


def product(c, a, b):
    left, right = (
        pt.Tile(a.dtype, (48, 64), loc="Left", valid=a.shape),
        pt.Tile(a.dtype, (64, 80), loc="Right", valid=b.shape),
    )
    acc = pt.Tile(c.dtype, (48, 80), loc="Acc", valid=c.shape)
    pt.tload(left, a)
    pt.tload(right, b)
    pt.tmatmul(acc, left, right)
    pt.tstore(c, acc)


@pt.kernel(target="generic")
def sine(out, x):
    part = pt.TileTensor(x.dtype, (3, 208), valid=x.shape)
    tileop.load(part, x, (0, 0))
    tileop.sin(part, part)
    tileop.store(out, part, (0, 0))


def portable(declaration):
    """A definition in plain LLVM for one of the intrinsics that multiply groups of integers and add them up."""
    result, name, parameters = declaration.groups()
    *start, narrow, _ = parameters.split(", ")
    lanes, count = (int(re.match(r"<(\d+)", kind)[1]) for kind in (result, narrow))
    wide, group = f"<{count} x i32>", count // lanes
    extensions = {"a": "zext" if "vpdpbusd" in name else "sext", "b": "sext"}
    lines = [f"%{x}w = {extensions[x]} {narrow} %{x} to {wide}" for x in "ab"] + [f"%m = mul {wide} %aw, %bw"]
    for k in range(group):
        mask = ", ".join(f"i32 {lane * group + k}" for lane in range(lanes))
        lines.append(f"%p{k} = shufflevector {wide} %m, {wide} poison, <{lanes} x i32> <{mask}>")
        lines.append(f"%s{k + 1} = add {result} %p{k}, {f'%s{k}' if k or start else 'zeroinitializer'}")
    signature = ", ".join([f"{kind} %s0" for kind in start] + [f"{narrow} %a", f"{narrow} %b"])
    return (
        f"define internal {result} @plain.{name}({signature}) #0 {{\n"
        + "\n".join(lines)
        + f"\nret {result} %s{group}\n}}"
    )


@pytest.fixture
def run_as(monkeypatch):
    """Runs a kernel's function with the code that a processor would get, and returns that code."""
    texts, load = [], jit.load

    def load_here(text, _):
        texts.append(text)
        text = re.sub(r"declare (<.*>) @llvm\.(x86.*pmadd.*|x86.*vpdp.*|aarch64.*)\((.*)\)", portable, text)
        text = re.sub(r'call (\{.*\}) asm "", "[^"]*"\((.*)\)', r"call \1 @plain.tied(\2)", text) + TIED
        text = re.sub(r".*sfence.*", "", text)
        return load(re.sub(r"@llvm\.(x86|aarch64)", r"@plain.\1", text), host())

    def run(cpu, function, *arguments):
        monkeypatch.setattr(engine, "host", lambda: cpu)
        pt.kernel(function, target="generic").run(*arguments)
        return texts[-1]

    monkeypatch.setattr(jit, "load", load_here)
    monkeypatch.setattr(hints, "STREAMED_BYTES", 0)
    return run


def assembly(text, cpu):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(cpu.triple).create_target_machine(cpu.name, cpu.features, 2, "pic", "small")
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = cpu.triple, str(machine.target_data)
    code = machine.emit_assembly(module)
    assert not re.findall(r"\t(?:callq|bl)\t(?!routine|memset|memcpy).*", code), "a call of a library"
    return code


def busiest_block(code, instruction):
    return max(
        re.split(r"\n\.LBB\w+:|\n\t(?:j\w+|b\.\w+)\t.*", code), key=lambda block: len(re.findall(instruction, block))
    )


SPILL = r"[xyz]mm.*\(%rsp\)|\(%rsp\).*[xyz]mm|\tst[rp]\tq"
MULTIPLIES = {  # the instruction, and how many of them a turn of the main loop has
    ("f16", AVX2): (r"vfmadd\d+ps\t.*ymm", 4 * 6 * 2),
    ("f16", AVX512): (r"vfmadd\d+ps\t.*zmm", 4 * 12 * 2),
    ("f16", NEON): (r"fmla\tv\d+\.4s", 4 * 6 * 4),
    ("i8", AVX2): (r"vpmaddwd\t.*ymm", 2 * 6 * 2),
    ("i8", SKYLAKE): (r"vpmaddwd\t.*zmm", 2 * 12 * 2),
    ("i8", AVX512): (r"vpdpbusd\t.*zmm", 2 * 12 * 2),
    ("i8", AVX_VNNI): (r"vpdpbusd\t.*ymm", 2 * 6 * 2),
    ("i8", NEON): (r"sdot\tv\d+\.4s", 2 * 6 * 4),
}


@pytest.mark.parametrize(("name", "cpu"), MULTIPLIES, ids=lambda value: getattr(value, "name", value))
def test_products(cpu, name, run_as):
    whole, sums = random((2, 64, 80), np.int8), np.int32 if name == "i8" else np.float32
    whole[:, :2, :2] = [[-128, 127], [-128, -128]]
    a, b = whole.astype(getattr(pt, name))  # small enough for every sum to be exact
    for m, k, n in [(48, 64, 80), (31, 63, 41), (5, 2, 16), (14, 1, 3), (1, 43, 77)]:
        c = np.zeros((m, n), sums)
        kernel = run_as(cpu, product, c, a[:m, :k], b[:k, :n])
        np.testing.assert_array_equal(c, whole[0, :m, :k].astype(int) @ whole[1, :k, :n].astype(int))
    instruction, count = MULTIPLIES[name, cpu]
    loop = busiest_block(assembly(kernel, cpu), instruction)
    assert len(re.findall(instruction, loop)) == count
    assert not re.search(SPILL, loop), "the sums do not fit the registers"


def small_products(c, a, b):
    left, right = pt.Tile(a.dtype, (32, 16), loc="Left"), pt.Tile(a.dtype, (16, 32), loc="Right")
    acc = pt.Tile(c.dtype, (32, 32), loc="Acc")
    for p in range(0, a.shape[1], 16):
        pt.set_valid(left, 32, depth := min(16, a.shape[1] - p))
        pt.set_valid(right, depth, 32)
        pt.tload(left, a[:32, p : p + depth])
        pt.tload(right, b[p : p + depth, :32])
        if p == 0:
            pt.tmatmul(acc, left, right)
        else:
            pt.tmatmul_acc(acc, acc, left, right)
    pt.tstore(c, acc)


@pytest.mark.parametrize(("name", "cpu"), [("f16", AVX512), ("i8", AVX512), ("f16", NEON), ("i8", NEON)])
def test_a_chain_of_small_products(cpu, name, run_as):
    whole, c = random((2, 32, 555), np.int8) // 4, np.ones((32, 32), np.int32 if name == "i8" else np.float32)
    a, b = whole.astype(getattr(pt, name))
    kernel = run_as(cpu, small_products, c, a, b.T)
    np.testing.assert_array_equal(c, whole[0].astype(int) @ whole[1].T.astype(int))
    instruction, count = MULTIPLIES[name, cpu]
    loop = busiest_block(assembly(kernel, cpu), instruction)
    assert len(re.findall(instruction, loop)) == count and not re.search(SPILL, loop)


def test_the_librarys_product_keeps_its_sums_in_registers(run_as):
    """It prefetches too, and LLVM schedules Skylake's loads earlier than others'."""
    whole = random((2, 40, 40), np.int8)
    c, shape = np.zeros((40, 40), np.float32), products.blocking(SKYLAKE.caches)
    kernel = run_as(SKYLAKE, products.product.__wrapped_kernel__, c, *whole.astype("f4"), None, (False, False), shape)
    np.testing.assert_array_equal(c, whole[0].astype(int) @ whole[1].astype(int))
    loop = busiest_block(assembly(kernel, SKYLAKE), "vfmadd")
    assert "prefetch" in loop and not re.search(SPILL, loop)


def test_which_factor_of_vnni_is_unsigned():
    """`portable` must read the intrinsic as LLVM does, which also picks the instruction for plain IR."""
    head = "define i32 @f(<64 x i8> %unsigned, <64 x i8> %signed) #0 {"
    tail = [
        "%total = call i32 @llvm.vector.reduce.add(WIDE %sums)",
        "ret i32 %total\n}",
        'attributes #0 = { nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512" }',
    ]
    plain = [
        "%a = zext <64 x i8> %unsigned to <64 x i32>",
        "%b = sext <64 x i8> %signed to <64 x i32>",
        "%sums = mul <64 x i32> %a, %b",
    ]
    operands = "<16 x i32> zeroinitializer, <64 x i8> %unsigned, <64 x i8> %signed"
    intrinsic = [f"%sums = call <16 x i32> @llvm.x86.avx512.vpdpbusd.512({operands})"]
    texts = [
        "\n".join([head, *body, *tail]).replace("WIDE", f"<{n} x i32>") for body, n in ((plain, 64), (intrinsic, 16))
    ]
    first, second = (re.findall(r"vpdpbusd\t%zmm\d+, %zmm\d+", assembly(text, AVX512)) for text in texts)
    assert first == second != []


@pytest.mark.parametrize("cpu", [SKYLAKE, NEON], ids=["skylake", "neon"])
def test_long_formulas_and_bf16_give_the_hosts_bits(cpu, run_as):
    x, weight = (random((3, 200)) * 30).astype(pt.bf16), random((200,))
    x[1, 77], x[2, 130] = np.nan, 1e20
    for kernel, arguments in [(rowwise.norm_rows, (weight, None, 1e-5, True, (16, 256), False)), (sine, ())]:
        got, want = np.zeros((2, *x.shape), x.dtype)
        code = assembly(run_as(cpu, kernel.__wrapped_kernel__, got, x, *arguments), cpu)
        kernel.run(want, x, *arguments, engine="reference")
        assert_same(got, want)
        assert cpu is NEON or ("zmm" in busiest_block(code, "vmulps") and "vmovnt" not in code)


def test_exp_has_the_same_bits_with_one_instruction_for_scaling(run_as):
    def exponential(out, x):
        tile = pt.Tile(pt.f32, (1, 4096), valid=x.shape)
        pt.tload(tile, x)
        pt.texp(tile, tile)
        pt.tstore(out, tile)

    edges = [
        0,
        -0.0,
        1e-40,
        88.72283,
        88.72284,
        -87.33655,
        -103.97208,
        -104,
        3e38,
        -3e38,
        -5e6,
        np.inf,
        -np.inf,
        np.nan,
    ]
    x = np.float32([[*edges, *np.linspace(-110, 95, 4001), *edges]])
    got, want = np.zeros((2, *x.shape), np.float32)
    assert "vscalefps" in assembly(run_as(SKYLAKE, exponential, got, x), SKYLAKE)
    run_as(AVX2, exponential, want, x)
    assert_same(got, want)


@CPUS
def test_one_row_times_a_transposed_matrix(cpu, run_as):
    whole = random((2, 77, 43), np.int8)
    a, b = whole.astype(np.float16)
    c = np.zeros((1, 77), np.float32)
    assembly(run_as(cpu, product, c, a[:1], b.T), cpu)
    np.testing.assert_array_equal(c, whole[0, :1].astype(int) @ whole[1].T.astype(int))


@CPUS
def test_streaming_and_prefetching(cpu, run_as):
    x = random((70, 1000), np.float16)
    out = np.zeros_like(x)
    code = assembly(run_as(cpu, add_scalar.__wrapped_kernel__, out, x, 1.5), cpu)
    assert_same(out, x + np.float16(1.5))
    assert re.search({AVX2: r"vmovnt\w+\t%ymm", AVX512: r"vmovnt\w+\t%zmm", NEON: r"stnp\tq"}[cpu], code)

    x = random((9, 200))
    got, want = np.zeros((2, *x.shape), np.float32)
    code = assembly(run_as(cpu, softmax.__wrapped_kernel__, got, x, 200), cpu)
    softmax.run(want, x, 200, engine="reference")
    np.testing.assert_allclose(got, want, rtol=1e-6)
    assert re.search("prefetcht1|prfm", code)
