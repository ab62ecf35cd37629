"""A whole source file: the helpers that it needs, the kernel, and a launcher for the host."""

from ptile.cpp.writer import helpers
from ptile.cpp.writer.fifos import fifo_of
from ptile.cpp.writer.interface import Interface
from ptile.cpp.writer.operands import INDENT, wrapped
from ptile.cpp.writer.statements import CORE_MACROS, Statements
from ptile.ir.program import Call
from ptile.machine.targets import Target
from ptile.passes.export import Export


def write(export: Export) -> str:
    interface = Interface(export)
    program, out, name, ffts = interface.program, interface.out, interface.name, interface.ffts
    calls, kinds, idle_vectors, has_meta = interface.calls, interface.kinds, interface.idle_vectors, interface.has_meta
    parameters, launcher = list(interface.parameters), _launcher(interface)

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

    lines = [*_heading(interface), "#include <cstdint>", "", "#include <pto/pto-inst.hpp>", ""]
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


def _heading(interface: Interface) -> list[str]:
    line = f"// {interface.name} for {interface.program.target}, written by ptile."
    if interface.architecture is None:
        return [line, "// No device's rules have been checked: emit for a2a3 or a5 to have that done."]
    return [line, f"// Compile it with --cce-aicore-arch={interface.architecture}."]


def _launcher(interface: Interface) -> list[str]:
    """Its arrays are addresses in device memory."""
    out, kernel, parameters, ffts = interface.out, interface.name, interface.parameters, interface.ffts
    with out.names.block():
        blocks, stream, size = map(out.names.fresh, ("blocks", "stream", "ffts_size"))
    declared = [f"{'void*' if kind.endswith('*') else kind} {name}" for kind, name in parameters]
    passed = [f"({kind}){name}" if kind.endswith("*") else name for kind, name in parameters]
    lines, setup = ["#ifndef __CPU_SIM"], []
    if ffts:
        lines += ['extern "C" int32_t rtGetC2cCtrlAddr(uint64_t* address, uint32_t* size);', ""]
        setup = [f"uint64_t {ffts} = 0;", f"uint32_t {size} = 0;", f"rtGetC2cCtrlAddr(&{ffts}, &{size});"]
        passed.append(ffts)
    head = f'extern "C" void {interface.launcher}('
    lines += [*wrapped(head, [f"uint32_t {blocks}", f"void* {stream}", *declared], ")"), "{"]
    lines += [INDENT + line for line in setup]
    return [*lines, *wrapped(f"{kernel}<<<{blocks}, nullptr, {stream}>>>(", passed, ");", INDENT), "}", "#endif"]
