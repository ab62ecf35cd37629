"""From LLVM text to a function in this process."""

import ctypes
import hashlib
import itertools
import threading
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Any

import llvmlite.binding as llvm

from ptile import cache as disk
from ptile.native.cpu import Cpu

_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32)  # calls release the GIL
_LOCK = threading.Lock()
_NUMBERS = itertools.count()


@cache
def _machine(cpu: Cpu) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(cpu.triple).create_target_machine(
        cpu.name, cpu.features, 2, "pic", "small", jit=True
    )


@cache
def _linker(cpu: Cpu) -> Any:
    """ORC, which reports a missing symbol where MCJIT would crash.

    JITLink keeps an object's sections together. The older linker maps each alone, and aborts the process when code
    and constants land more than 2 GiB apart.
    """
    return llvm.create_lljit_compiler(_machine(cpu), use_jit_link="windows" not in cpu.triple, suppress_errors=True)


def object_code(text: str, cpu: Cpu, optimise: bool = False) -> bytes:
    """A kernel's text is already as it should run, so LLVM's optimiser is only for other code."""
    key = hashlib.sha256(f"{llvm.llvm_version_info} {cpu}\n{text}".encode()).hexdigest()
    code = disk.fetch(key)
    if code is None:
        module = llvm.parse_assembly(text, llvm.create_context())
        module.triple, module.data_layout = cpu.triple, str(_machine(cpu).target_data)
        module.verify()
        if optimise:
            passes = llvm.create_pass_builder(_machine(cpu), llvm.create_pipeline_tuning_options(speed_level=2))
            passes.getModulePassManager().run(module, passes)
        code = bytes(_machine(cpu).emit_object(module))
        disk.store(key, code)
    return code


def link(text: str, cpu: Cpu, names: Iterable[str], optimise: bool = False) -> Any:
    """The address of each of these functions of the module. Their code stays mapped for as long as the result lives."""
    with _LOCK:
        builder = llvm.JITLibraryBuilder().add_object_img(object_code(text, cpu, optimise)).add_current_process()
        for name in names:
            builder.export_symbol(name)
        return builder.link(_linker(cpu), f"kernel{next(_NUMBERS)}")


@lru_cache(maxsize=512)
def load(text: str, cpu: Cpu) -> Any:
    """The module's `run`, which keeps its code mapped for as long as it lives."""
    library = link(text, cpu, ["run"])
    function: Any = _SIGNATURE(library["run"])
    function.library = library
    return function
