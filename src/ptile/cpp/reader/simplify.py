"""The few LLVM passes that turn clang's output into what the lifter reads: one function for each entry, in SSA form."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path

from ptile import cache as disk
from ptile.cpp.reader import address_spaces, tile_names
from ptile.cpp.reader.call_graph import LEFT_OUT, CallGraph
from ptile.cpp.reader.llvm_text import NAME
from ptile.errors import PtileError

UNSET = "__ptile_unset"  # whatever is loaded from this variable is a value that the program never set
PIN = "__ptile_pin"  # a call that keeps a variable in memory

# Calls are inlined, locals become values, constants are folded, and each loop gets one entry, one way back, and a phi
# for each value that leaves it. Nothing that reshapes branches or arithmetic is run, so they stay as they were written,
# and nothing that removes unused code, in which a fault may lie.
_PASSES = """global_dead_code_eliminate sroa always_inliner global_dead_code_eliminate sroa sccp always_inliner
    global_dead_code_eliminate sroa sccp loop_simplify lcssa"""

# A pattern that starts with `\n` is found many times faster than one that starts with `^`.
_HEADING = re.compile(
    rf"\ndefine (?:\w+ )*?((?:ptx_kernel )?)([^@\n]*@({NAME})\(.*\))[^()\n]*?( !dbg !\d+)?(?: !\w+ !\d+)* \{{"
)
_LINKAGE = re.compile(r"\b(?:private|internal|available_externally|linkonce\w*|weak\w*|dso_local|hidden|protected) ")
_FIRST_VALUE = re.compile(
    r"\n  (?:store (.+?) (\S+), ptr (\S+), align \d+"
    r"|call void @llvm\.memset\S*\(ptr (?:align \d+ )?(\S+), i8 0, i64 (\S+), i1 false\))"
    r"((?:, !dbg !\d+)?), !annotation .*"
)
_VARIABLE_NOTE = re.compile(r"\n    #dbg_.*")
_COMDAT = re.compile(r" comdat\(\S+\)")
_POINTER_SUM = re.compile(
    r"\n  %(?:arrayidx|add\.ptr|incdec\.ptr)\d* = getelementptr .*, ptr (%[\w.]+), i\d+ [^,]+(, !dbg !\d+)(?=\n)"
)
_OF_UNSET = re.compile(r"%[\w.]+\.copyload\d*\b(?!\.)")
_UNSET_LOAD = re.compile(rf"\n  (%[\w.]+\.copyload\d*) = load [^,\n]*, ptr [^\n@]*@{UNSET}\b.*")
_COPY = "llvm.memcpy.p0.p0.i64"


def simplified(graph: CallGraph, left_out: Collection[str] = ()) -> str:
    """The module with every call inlined into its entries, from the cache if it is there."""
    if not graph.entries:
        return graph.text
    functions, outside = graph.without(left_out)
    key = hashlib.sha256("\0".join([_own_code(), *graph.entries, *functions, outside]).encode()).hexdigest()
    if (stored := disk.fetch(key)) is None:
        disk.store(key, stored := _after_passes(_prepared(functions, outside, graph.entries)).encode())
    return stored.decode()


@cache
def _own_code() -> str:
    """What rewrites clang's output, on which a cached text depends too."""
    return "".join(
        Path(str(file)).read_text("utf-8") for file in (__file__, address_spaces.__file__, tile_names.__file__)
    )


def _prepared(functions: Sequence[str], outside: str, entries: Collection[str]) -> str:
    """Marks what the passes would erase, and has them inline every function but the entries."""

    def marked(function: str) -> str:
        end = function.index("\n", 1)
        found = _HEADING.fullmatch(_COMDAT.sub("", function[:end]))
        assert found
        kernel, signature, name, debug = found.groups("")
        linkage, attribute = ("", "null_pointer_is_valid") if name in entries else ("internal ", "alwaysinline")
        heading = f"\ndefine {linkage}{kernel}{_LINKAGE.sub('', signature)} {attribute}{debug} {{"
        return heading + _mark_unset(tile_names.marked(function[end:], names))

    names = tile_names.declared_names(outside)
    code = _VARIABLE_NOTE.sub("", "".join(map(marked, functions)))
    # LLVM would drop an access at a constant offset outside a variable, and only an array's index is checked.
    code = _POINTER_SUM.sub(rf"\g<0>\n  call void @{PIN}(ptr \1)\2", code)
    added = f"\n@{UNSET} = external global i8\ndeclare void @{PIN}(ptr)\ndeclare void {LEFT_OUT}(i64)\n"
    if f"declare void @{_COPY}(" not in outside:
        added += f"declare void @{_COPY}(ptr, ptr, i64, i1)\n"
    return address_spaces.lowered(outside + code + added)


def _after_passes(text: str) -> str:
    import llvmlite.binding as llvm  # a cached file needs no LLVM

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
    text = str(module)
    uses = Counter(_OF_UNSET.findall(text))  # most such loads are overwritten, as each view's are
    return _UNSET_LOAD.sub(lambda found: found[0] * (uses[found[1]] != 1), text)


def _mark_unset(function: str) -> str:
    """Replaces the zero that clang is asked to give each variable that has no initialiser with a load from `UNSET`.

    LLVM would take an unset variable to hold whatever suits it. It cannot know what this load gives, so the load
    reaches each place that reads the variable before it is set.
    """

    def replace(found: re.Match[str]) -> str:
        type, _, variable, block, size, debug = found.groups()
        if block:
            return f"\n  call void @{_COPY}(ptr {block}, ptr @{UNSET}, i64 {size}, i1 false){debug}"
        name = f"%{variable[1:] if variable[1].isalpha() else 'value'}.unset{found.start()}"
        return f"\n  {name} = load {type}, ptr @{UNSET}{debug}\n  store {type} {name}, ptr {variable}{debug}"

    return _FIRST_VALUE.sub(replace, function) if "!annotation" in function else function
