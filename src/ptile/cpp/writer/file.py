"""A whole source file: the helpers that it needs, the kernel, and a launcher for the host."""

from dataclasses import replace

from ptile.cpp.writer import helpers
from ptile.cpp.writer.fifos import fifo_of
from ptile.cpp.writer.operands import INDENT, Operands, wrapped
from ptile.cpp.writer.statements import CORE_MACROS, Statements
from ptile.cpp.writer.types import element_type
from ptile.cpp.writer.variables import joined
from ptile.ir.program import Call, CoreKind, walk
from ptile.ir.tensor import ArrayParam
from ptile.isa.control.comm import STAGED
from ptile.machine.dtypes import BY_NAME
from ptile.machine.targets import Target
from ptile.passes.cores import core_kinds
from ptile.passes.export import Export
from ptile.passes.static_sizes import static_valid_sizes

_BETWEEN_CORES = frozenset({"set_cross_core_flag", "wait_cross_core_flag", "syncall", "tpush", "tpop", "talloc"})
_MEETINGS = frozenset({"set_cross_core_flag", "syncall"})
_ARCHITECTURES = {"a2a3": "dav-c220", "a5": "dav-c310"}


def write(export: Export) -> str:
    program = joined(export.program)
    out = Operands(replace(export, program=program, valid=static_valid_sizes(program, STAGED)))
    calls = [stmt for stmt in walk(program.body) if isinstance(stmt, Call)]
    name = out.names.fresh(program.name)
    parameters = _parameters(out)
    needs_ffts = program.target.name == "a2a3" and any(call.op in _BETWEEN_CORES for call in calls)
    ffts = out.names.fresh("ffts") if needs_ffts else None
    launcher = _launcher(out, name, parameters, ffts)
    kinds = core_kinds(program)
    # On A2A3, cores meet only in a kernel that is launched as a mixed one. Vector cores get that from the kernel's
    # metadata, and cube cores from a mixed build in which the vector cores do nothing.
    meets = needs_ffts and any(call.op in _MEETINGS for call in calls)
    has_meta, idle_vectors = meets and kinds == {"vector"}, meets and kinds == {"cube"}

    if ffts:
        parameters.append(("uint64_t", ffts))
        out.lines += ["#ifndef __CPU_SIM", f"{INDENT}set_ffts_base_addr({ffts});", "#endif"]
    if "vector" in kinds:
        reset = [f"{INDENT}set_mask_norm();", f"{INDENT}set_vector_mask(-1, -1);"]
        out.lines += [f"#ifdef {CORE_MACROS['vector']}", *reset, "#endif"] if "cube" in kinds else reset
    if out.lines:
        out.line("")
    if idle_vectors:
        out.lines.append(f"#if defined({CORE_MACROS['cube']}) || defined(__CPU_SIM)")
    Statements(out).body(program.body)
    if idle_vectors:
        out.lines.append("#endif")

    lines = [*_heading(export, name, kinds, idle_vectors), "#include <cstdint>", "", "#include <pto/pto-inst.hpp>", ""]
    lines += [
        "using namespace pto;",
        "",
        *_simulator_directions(calls, program.target),
        *helpers.definitions(out.scalars.helpers, out.scalars.real),
    ]
    if has_meta:  # it finds the kernel by its symbol, which must not be mangled
        lines += [f"PTO_SYNCALL_AIV_KERNEL_META({name});", ""]
    linkage = 'extern "C" ' if has_meta else ""
    lines += wrapped(f"{linkage}__global__ AICORE void {name}(", [" ".join(parameter) for parameter in parameters], ")")
    return "\n".join([*lines, "{", *out.lines, "}", "", *launcher, ""])


def _simulator_directions(calls: list[Call], target: Target) -> list[str]:
    """The CPU simulator lacks A5's names for FIFOs in global memory, and tells those by their pointer."""
    used = {fifo.direction for fifo in map(fifo_of, calls) if fifo and target.name == "a5"}
    lines = [f"#define {name} {name.removesuffix('_GM')}" for name in sorted(used) if name.endswith("_GM")]
    return ["#ifdef __CPU_SIM", *lines, "#endif", ""] if lines else []


def _parameters(out: Operands) -> list[tuple[str, str]]:
    """The type and name of each."""
    parameters = []
    for param in (*out.export.program.params, *out.export.sizes):
        name = out.names.fresh(param.name)
        if isinstance(param, ArrayParam):
            out.objects[param] = name
            parameters.append((f"__gm__ {element_type(param.dtype)}*", name))
        else:
            usual = out.scalars.type(param.kind)
            declared = BY_NAME.get(str(getattr(param, "type", "")).replace("ui", "u").removeprefix("s"))
            kind = element_type(declared) if declared else usual  # a `.pto` file states the width
            out.scalars.names[param] = name if kind == usual else f"{usual}({name})"
            parameters.append((kind, name))
    return parameters


def _heading(export: Export, name: str, kinds: set[CoreKind], idle_vectors: bool) -> list[str]:
    target = export.program.target
    lines = [f"// {name} for {target}, written by ptile."]
    if not target.is_device:
        return [*lines, "// No device's rules have been checked: emit for a2a3 or a5 to have that done."]
    suffix = "" if len(kinds) > 1 or idle_vectors else "-cube" if "cube" in kinds else "-vec"
    return [*lines, f"// Compile it with --cce-aicore-arch={_ARCHITECTURES[target.name]}{suffix}."]


def _launcher(out: Operands, kernel: str, parameters: list[tuple[str, str]], ffts: str | None) -> list[str]:
    """Its arrays are addresses in device memory."""
    with out.names.block():
        blocks, stream, size = map(out.names.fresh, ("blocks", "stream", "ffts_size"))
    declared = [f"{'void*' if kind.endswith('*') else kind} {name}" for kind, name in parameters]
    passed = [f"({kind}){name}" if kind.endswith("*") else name for kind, name in parameters]
    lines, setup = ["#ifndef __CPU_SIM"], []
    if ffts:
        lines += ['extern "C" int32_t rtGetC2cCtrlAddr(uint64_t* address, uint32_t* size);', ""]
        setup = [f"uint64_t {ffts} = 0;", f"uint32_t {size} = 0;", f"rtGetC2cCtrlAddr(&{ffts}, &{size});"]
        passed.append(ffts)
    head = f'extern "C" void launch_{kernel.rstrip("_")}('
    lines += [*wrapped(head, [f"uint32_t {blocks}", f"void* {stream}", *declared], ")"), "{"]
    lines += [INDENT + line for line in setup]
    return [*lines, *wrapped(f"{kernel}<<<{blocks}, nullptr, {stream}>>>(", passed, ");", INDENT), "}", "#endif"]
