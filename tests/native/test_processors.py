"""Code for processors other than this one: its assembly is read, and its logic is run with the host's instructions."""

import re

import llvmlite.binding as llvm
import numpy as np
import pytest

import ptile as pt
from ptile.demos.add_scalar import add_scalar
from ptile.demos.softmax import softmax
from ptile.native import engine, jit
from ptile.native.cpu import Cpu, host
from ptile.native.tuning import hints
from tests.support.common import assert_same, random

X86 = "x86_64-unknown-linux-gnu"
AVX2 = Cpu(X86, "haswell", "+avx2,+fma,+f16c")
AVX512 = Cpu(X86, "icelake-server", "+avx2,+fma,+f16c,+avx512f,+avx512bw,+avx512dq,+avx512vl,+avx512vnni")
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


def portable(declaration):
    """A definition in plain LLVM for one of the intrinsics that multiply groups of integers and add them up."""
    result, name, parameters = declaration.groups()
    *start, narrow, _ = parameters.split(", ")
    lanes, count = (int(re.match(r"<(\d+)", kind)[1]) for kind in (result, narrow))
    wide, group = f"<{count} x i32>", count // lanes
    lines = [f"%{x}w = sext {narrow} %{x} to {wide}" for x in "ab"] + [f"%m = mul {wide} %aw, %bw"]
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
        text = re.sub(r"declare (<.*>) @llvm\.(x86.*pmadd.*|aarch64.*)\((.*)\)", portable, text)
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


MULTIPLIES = {  # the instruction, and how many of them a turn of the main loop has
    ("f16", AVX2): (r"vfmadd\d+ps\t.*ymm", 4 * 6 * 2),
    ("f16", AVX512): (r"vfmadd\d+ps\t.*zmm", 4 * 12 * 2),
    ("f16", NEON): (r"fmla\tv\d+\.4s", 4 * 6 * 4),
    ("i8", AVX2): (r"vpmaddwd\t.*ymm", 2 * 6 * 2),
    ("i8", AVX512): (r"(?:vpdpwssd|vpmaddwd)\t.*zmm", 2 * 12 * 2),  # LLVM splits some, to shorten chains
    ("i8", NEON): (r"sdot\tv\d+\.4s", 2 * 6 * 4),
}


@CPUS
@pytest.mark.parametrize("name", ["f16", "i8"])
def test_products(cpu, name, run_as):
    whole, sums = random((2, 64, 80), np.int8), np.int32 if name == "i8" else np.float32
    a, b = whole.astype(getattr(pt, name))  # small enough for every sum to be exact
    for m, k, n in [(48, 64, 80), (31, 63, 41), (5, 2, 16), (14, 1, 3), (1, 43, 77)]:
        c = np.zeros((m, n), sums)
        kernel = run_as(cpu, product, c, a[:m, :k], b[:k, :n])
        np.testing.assert_array_equal(c, whole[0, :m, :k].astype(int) @ whole[1, :k, :n].astype(int))
    instruction, count = MULTIPLIES[name, cpu]
    loop = busiest_block(assembly(kernel, cpu), instruction)
    assert len(re.findall(instruction, loop)) == count
    assert ("vpdpwssd" in loop) == ((name, cpu) == ("i8", AVX512))
    assert not re.search(r"[xyz]mm.*\(%rsp\)|\(%rsp\).*[xyz]mm|\tst[rp]\tq", loop), "the sums do not fit the registers"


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
