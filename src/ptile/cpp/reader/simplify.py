"""The few LLVM passes that turn clang's output into what the lifter reads: one function for each entry, in SSA form."""

import re
from collections.abc import Callable

UNSET = "__ptile_unset"  # whatever is loaded from this variable is a value that the program never set

# Calls are inlined, locals become values, constants are folded, and each loop gets one entry, one way back, and a phi
# for each value that leaves it. Nothing that reshapes branches or arithmetic is run, so they stay as they were written.
_PASSES = """global_dead_code_eliminate always_inliner global_dead_code_eliminate sroa sccp always_inliner
    global_dead_code_eliminate sroa sccp dead_code_elimination loop_simplify lcssa"""

_NAME = r'(?:[-\w$.]+|"[^"]*")'
_DEFINITION = re.compile(
    rf"^define ((?:\w+ )*?)((?:ptx_kernel )?)([^@\n]*@({_NAME})\(.*\))[^()\n]*?"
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
_COPY = "llvm.memcpy.p0.p0.i64"


def simplify(text: str, is_entry: Callable[[str, bool], bool]) -> str:
    """`is_entry` is given each function's symbol, and whether it is `__global__`. All others are inlined."""
    import llvmlite.binding as llvm  # a cached file needs no LLVM

    def define(found: re.Match[str]) -> str:
        _, kernel, signature, name, debug = found.groups()
        signature = _LINKAGE.sub("", signature)
        if is_entry(name.strip('"'), "ptx_kernel " in found[0]):
            return f"define {kernel}{signature}{debug or ''} {{"
        return f"define internal {kernel}{signature} alwaysinline{debug or ''} {{"

    text = _mark_unset(_DEFINITION.sub(define, _DROPPED.sub("", text)))
    module = llvm.parse_assembly(text)
    llvm.initialize_native_target()
    machine = llvm.Target.from_default_triple().create_target_machine()
    manager = llvm.create_new_module_pass_manager()
    for name in _PASSES.split():
        getattr(manager, f"add_{name}_pass")()
    manager.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1)))
    return str(module)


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
