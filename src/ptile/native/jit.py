"""From LLVM text to a function in this process."""

import ctypes
import hashlib
import itertools
import re
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from typing import Any

import llvmlite.binding as llvm

from ptile import cache as disk
from ptile.native.cpu import Cpu

_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32)  # calls release the GIL
_LOCK = threading.Lock()
_NUMBERS = itertools.count()
_LONGEST_TUNED = 5000  # lines of a driver. LLVM's quick code generator takes a sixth of the time, for slower code
# LLVM's whole optimiser would make the checker a fifth faster, but a first check would wait three seconds for it.
_PASSES = "sroa simplify_cfg ipsccp instruction_combine always_inliner instruction_combine jump_threading simplify_cfg"
_TOP_LEVEL = re.compile(r"\n(?=define|declare|attributes|!)")
_NAME = re.compile(r"@[\w.]+")
_FLOAT_OPCODE = re.compile(r"= (f\w+)")
_KERNELS_OWN = re.compile(r"define (?:internal )?(fastcc void @routine\w+\(.*\)|i32 @run\(.*\)) #0")


@cache
def _machine(cpu: Cpu, level: int = 2) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(cpu.triple).create_target_machine(
        cpu.name, cpu.features, level, "pic", "small", jit=True
    )


@cache
def _linker(cpu: Cpu) -> Any:
    """ORC, which reports a missing symbol where MCJIT would crash.

    JITLink keeps an object's sections together. The older linker maps each alone, and aborts the process when code
    and constants land more than 2 GiB apart.
    """
    return llvm.create_lljit_compiler(_machine(cpu), use_jit_link="windows" not in cpu.triple, suppress_errors=True)


def object_code(text: str, cpu: Cpu, optimise: bool = False, level: int = 2) -> bytes:
    """A kernel's text is already as it should run, so LLVM's optimiser is only for other code."""
    key = hashlib.sha256(f"{llvm.llvm_version_info} {cpu} {level}\n{text}".encode()).hexdigest()
    code = disk.fetch(key)
    if code is None:
        module = llvm.parse_assembly(text, llvm.create_context())
        module.triple, module.data_layout = cpu.triple, str(_machine(cpu).target_data)
        module.verify()
        if optimise:
            passes = llvm.create_new_module_pass_manager()
            for name in _PASSES.split():
                getattr(passes, f"add_{name}_pass")()
            passes.run(module, llvm.create_pass_builder(_machine(cpu), llvm.create_pipeline_tuning_options()))
        code = bytes(_machine(cpu, level).emit_object(module))
        disk.store(key, code)
    return code


def _linked(objects: Iterable[bytes], cpu: Cpu, names: Iterable[str]) -> Any:
    with _LOCK:
        builder = llvm.JITLibraryBuilder().add_current_process()
        for code in objects:
            builder.add_object_img(code)
        for name in names:
            builder.export_symbol(name)
        return builder.link(_linker(cpu), f"kernel{next(_NUMBERS)}")


def link(text: str, cpu: Cpu, names: Iterable[str], optimise: bool = False) -> Any:
    """The address of each of these functions of the module. Their code stays mapped for as long as the result lives."""
    return _linked((object_code(each, cpu, optimise) for each in (text,)), cpu, names)


def _separate_objects(text: str, cpu: Cpu) -> Iterator[bytes]:
    """A kernel's module in parts, which are compiled and cached one by one: the driver, and groups of routines.

    A routine is named by its text, so an edit changes only the parts that it touches. Each part costs LLVM some
    milliseconds, so routines with the same floating-point instructions, which an edit tends to change together, share
    one.
    """
    parts = _TOP_LEVEL.split(text)
    named = {match[0]: part for part in parts if (match := _NAME.search(part))}
    ending = [part for part in parts if not _NAME.search(part)]
    own = {name: match[1] for name, part in named.items() if (match := _KERNELS_OWN.match(part))}
    groups: dict[frozenset[str], list[str]] = defaultdict(list)
    for name in sorted(own):
        groups[frozenset((name,) if name == "@run" else _FLOAT_OPCODE.findall(named[name]))].append(name)
    for group in groups.values():
        defined = "\n".join(named[name].replace("define internal", "define", 1) for name in group)
        used = (name for name in dict.fromkeys(_NAME.findall(defined)) if name not in group)
        needed = [f"declare {own[name]}" if name in own else named[name] for name in used]
        is_long = group == ["@run"] and defined.count("\n") > _LONGEST_TUNED
        yield object_code("\n".join([defined, *needed, *ending]), cpu, level=0 if is_long else 2)


@lru_cache(maxsize=512)
def load(text: str, cpu: Cpu) -> Any:
    """The module's `run`, which keeps its code mapped for as long as it lives."""
    library = _linked(_separate_objects(text, cpu), cpu, ["run"])
    function: Any = _SIGNATURE(library["run"])
    function.library = library
    return function
