"""The few LLVM passes that turn clang's output into what the lifter reads: one function for each entry, in SSA form."""

import re

from ptile.cpp.reader import address_spaces, tile_names
from ptile.cpp.reader.llvm_text import NAME
from ptile.errors import PtileError

UNSET = "__ptile_unset"  # whatever is loaded from this variable is a value that the program never set
PIN = "__ptile_pin"  # a call that keeps a variable in memory
MAX_INSTRUCTIONS = 3_000_000  # once every call is inlined

# Calls are inlined, locals become values, constants are folded, and each loop gets one entry, one way back, and a phi
# for each value that leaves it. Nothing that reshapes branches or arithmetic is run, so they stay as they were written,
# and nothing that removes unused code, in which a fault may lie.
_PASSES = """global_dead_code_eliminate sroa always_inliner global_dead_code_eliminate sroa sccp always_inliner
    global_dead_code_eliminate sroa sccp loop_simplify lcssa"""

_DEFINITION = re.compile(
    rf"^define ((?:\w+ )*?)((?:ptx_kernel )?)([^@\n]*@({NAME})\(.*\))[^()\n]*?"
    r"( !dbg !\d+)?(?: !\w+ !\d+)* \{$",
    re.MULTILINE,
)
_LINKAGE = re.compile(r"\b(?:private|internal|available_externally|linkonce\w*|weak\w*|dso_local|hidden|protected) ")
_FIRST_VALUE = re.compile(
    r"^  (?:store (.+?) (\S+), ptr (\S+), align \d+"
    r"|call void @llvm\.memset\S*\(ptr (?:align \d+ )?(\S+), i8 0, i64 (\S+), i1 false\))"
    r"((?:, !dbg !\d+)?), !annotation .*$",
    re.MULTILINE,
)
_DROPPED = re.compile(
    r"^(?:    #dbg_.*|\$.* = comdat .*|attributes #\d+ .*|@llvm\.(?:compiler\.)?used .*)\n"
    r"|,? comdat(?:\(\S+\))?(?=,| !| \{|$)| #\d+(?=,| !| \{|$)",
    re.MULTILINE,
)
_FUNCTION = re.compile(rf"^define [^@\n]*@({NAME})\(.*\n(?:[^}}\n].*\n|\n)*\}}", re.MULTILINE)
_CALLED = re.compile(rf" call [^@\n]*@({NAME})\(")
_POINTER_SUM = re.compile(
    r"^  %(?:arrayidx|add\.ptr|incdec\.ptr)\d* = getelementptr .*, ptr (%[\w.]+), i\d+ [^,]+(, !dbg !\d+)$",
    re.MULTILINE,
)
_COPY = "llvm.memcpy.p0.p0.i64"


def simplify(text: str, entry: str | None, every_kernel: bool = False) -> str:
    """Inlines every call into `entry`, or else into the only kernel. With several, that takes `every_kernel`."""
    kernels = [found[4].strip('"') for found in _DEFINITION.finditer(text) if "ptx_kernel " in found[0]]
    if entry is None and len(kernels) != 1 and not every_kernel:
        return text
    entries = {entry} if entry else set(kernels)
    import llvmlite.binding as llvm  # a cached file needs no LLVM

    def define(found: re.Match[str]) -> str:
        _, kernel, signature, name, debug = found.groups()
        signature = _LINKAGE.sub("", signature)
        if name.strip('"') in entries:
            return f"define {kernel}{signature} null_pointer_is_valid{debug or ''} {{"
        return f"define internal {kernel}{signature} alwaysinline{debug or ''} {{"

    names = tile_names.declared_names(text)
    text = _FUNCTION.sub(lambda found: tile_names.marked(found[0], names), text)
    text = _DEFINITION.sub(define, address_spaces.lowered(_DROPPED.sub("", text)))
    _check_size({found[1].strip('"'): found[0] for found in _FUNCTION.finditer(text)}, entries)
    text = _mark_unset(text)
    # LLVM would drop an access at a constant offset outside a variable, and only an array's index is checked.
    text = _POINTER_SUM.sub(rf"\g<0>\n  call void @{PIN}(ptr \1)\2", text) + f"declare void @{PIN}(ptr)\n"
    try:
        module = llvm.parse_assembly(text)
    except RuntimeError as error:
        message = f"LLVM cannot read what clang made of the file: {str(error).strip()[:400]}"
        raise PtileError("limit", message, "move the host's code to a file of its own") from None
    llvm.initialize_native_target()
    machine = llvm.Target.from_default_triple().create_target_machine()
    manager = llvm.create_new_module_pass_manager()
    for name in _PASSES.split():
        getattr(manager, f"add_{name}_pass")()
    manager.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1)))
    return str(module)


def _check_size(functions: dict[str, str], entries: set[str]) -> None:
    """Templates that each call the next one twice are quick to compile, and would take for ever to inline."""
    sizes: dict[str, int] = {}
    pending: list[tuple[str, list[str] | None]] = [(entry, None) for entry in entries]
    while pending:
        name, callees = pending.pop()
        if callees is not None:
            sizes[name] = functions[name].count("\n") + sum(sizes.get(callee, 0) for callee in callees)
        elif name in functions and name not in sizes:
            sizes[name], callees = 0, [callee.strip('"') for callee in _CALLED.findall(functions[name])]
            pending += [(name, callees), *((callee, None) for callee in callees)]
    if any(sizes.get(entry, 0) > MAX_INSTRUCTIONS for entry in entries):
        message = f"with every call inlined, the kernel has more than {MAX_INSTRUCTIONS} instructions"
        raise PtileError("limit", message, "repeat code with loops, rather than with templates")


def _mark_unset(text: str) -> str:
    """Replaces the zero that clang is asked to give each variable that has no initialiser with a load from `UNSET`.

    LLVM would take an unset variable to hold whatever suits it. It cannot know what this load gives, so the load
    reaches each place that reads the variable before it is set.
    """

    def replace(found: re.Match[str]) -> str:
        type, _, variable, block, size, debug = found.groups()
        if block:
            return f"  call void @{_COPY}(ptr {block}, ptr @{UNSET}, i64 {size}, i1 false){debug}"
        name = f"%{variable[1:] if variable[1].isalpha() else 'value'}.unset{found.start()}"
        return f"  {name} = load {type}, ptr @{UNSET}{debug}\n  store {type} {name}, ptr {variable}{debug}"

    declarations = f"@{UNSET} = external global i8\n"
    if f"declare void @{_COPY}(" not in text:
        declarations += f"declare void @{_COPY}(ptr, ptr, i64, i1)\n"
    return _FIRST_VALUE.sub(replace, text) + declarations
