"""`pt.load`: opens the kernel in a C++ or a `.pto` file."""

import importlib
import os
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from ptile.api.kernel import Kernel, parse_sync
from ptile.errors import PtileError, at_call_site
from ptile.ir.program import SyncMode
from ptile.machine import targets
from ptile.passes.collection import without_collection

if TYPE_CHECKING:
    from ptile.cpp.reader.core_text import CoreTexts

CPP_SUFFIXES = (".cpp", ".cc", ".cxx", ".cce", ".asc", ".hpp", ".h")


def is_cpp(path: str | os.PathLike[str]) -> bool:
    return os.fspath(path).lower().endswith(CPP_SUFFIXES)


def load(
    path: str | os.PathLike[str],
    entry: str | None = None,
    *,
    target: str | None = None,
    sync: str | None = None,
    include: Sequence[str | os.PathLike[str]] = (),
    define: Mapping[str, object] | None = None,
    core: str | None = None,
    dialect: str | None = None,
) -> Kernel:
    """The kernel in a C++ or a `.pto` file. `entry` names its function, where there are several.

    A pointer takes an array of any shape.

    C++ is compiled for `target`, by default `"a2a3"`, with the folders of `include` and the macros of `define`. The
    entry may be a template with its arguments, such as `"add<float, 64>"`. `core` is `"vector"`, `"cube"` or `"mixed"`,
    and by default follows from what the kernel does. No flag is added unless `sync="auto"` is given. The entry may also
    be a host function that launches kernels, and then the number of blocks comes from its launches.

    For a `.pto` file, `target` overrides the file's. Without `sync`, the file's flags are all there are if it has any
    sync operation, and otherwise ptile inserts them. `dialect` is `"2026-08"`, or `"2026-04"` for an older file that
    does not show its age.
    """
    with at_call_site(), without_collection():  # only those who read a language pay for loading its reader
        if not isinstance(path, str | os.PathLike):
            raise PtileError("operand", f"{path!r:.60} is not a path", "give the path of a C++ or a .pto file")
        if is_cpp(path) and dialect is not None:
            raise PtileError("operand", "dialect is for .pto files", "leave it out")
        if is_cpp(path):
            from ptile.cpp.reader.clang import SourceFile
            from ptile.cpp.reader.core_text import CoreTexts

            if entry is not None and not (isinstance(entry, str) and re.fullmatch(r"[\w:<>,*&()+\-/.'\\ ]+", entry)):
                raise PtileError("operand", f"{entry!r:.60} is not a C++ name", 'write it as in "add<float, 64>"')
            folders = [include] if isinstance(include, str | os.PathLike) else include
            source = SourceFile.read(os.fspath(path), [os.fspath(f) for f in folders], _macros(define or {}))
            mode = parse_sync(sync or ("auto" if "__PTO_AUTO__" in (define or {}) else "manual"))
            return _cpp_kernel(CoreTexts(source, entry, targets.parse(target or "a2a3")), mode, core)
        if include or define or core:
            raise PtileError("operand", "include, define and core are for C++ files", "leave them out")
        from ptile.api.pto_kernel import LoadedKernel
        from ptile.pto.reader import ModuleReader

        module = ModuleReader(path, dialect=dialect, target=None if target is None else targets.parse(target))
        return LoadedKernel(module, entry, sync)


def _cpp_kernel(texts: "CoreTexts", sync: SyncMode, core: str | None) -> Kernel:
    """The reader is imported while clang works, and so is what a run needs, if there is time to spare."""
    texts.start(core)
    from ptile.api.cpp_kernel import CppKernel
    from ptile.cpp.reader.core_code import NotAKernel
    from ptile.cpp.reader.kernel_file import EntryReader

    for module in ("llvmlite.binding", "ptile.native.versions"):
        if texts.is_busy:
            importlib.import_module(module)
    try:
        return CppKernel(EntryReader(texts), sync, core)
    except NotAKernel as error:
        found = error
    from ptile.api.launcher import Launcher

    return Launcher(texts.source, str(texts.entry), found, texts.target, sync, core)


def _macros(define: Mapping[str, object]) -> list[str]:
    """None defines a macro as `-DNAME` does."""
    values = {name: int(value) if isinstance(value, bool) else value for name, value in define.items()}
    return [name if value is None else f"{name}={value}" for name, value in values.items()]
