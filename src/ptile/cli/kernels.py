"""Finds the kernel that a command line names."""

import os
import re
import runpy
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

from ptile.api.kernel import Kernel, parse_sync
from ptile.api.loading import CPP_SUFFIXES, load
from ptile.api.python_kernel import PythonKernel
from ptile.errors import Location, PtileError
from ptile.machine import targets

_CPP_ENTRY = re.compile(rf"(.+(?:{'|'.join(map(re.escape, CPP_SUFFIXES))})):(.+)", re.IGNORECASE | re.DOTALL)


def split(name: str) -> tuple[Path, str | None]:
    """The file, and the name after a colon."""
    if (found := _CPP_ENTRY.fullmatch(name)) and not os.path.isfile(name):  # a C++ name has colons of its own
        return Path(found[1]), found[2]
    file, colon, entry = name.rpartition(":")
    has_entry = (
        colon and Path(file).suffix and not {"/", "\\"} & set(entry) and not entry.lower().endswith((".pto", ".py"))
    )
    return (Path(file), entry) if has_entry else (Path(name), None)


def find(
    name: str,
    target: str | None = None,
    sync: str | None = None,
    include: Sequence[str] = (),
    define: Sequence[str] = (),
    core: str | None = None,
    dialect: str | None = None,
) -> Kernel:
    path, entry = split(name)
    if path.suffix.lower() != ".py":
        macros = {name: value if equals else None for name, equals, value in (d.partition("=") for d in define)}
        kernel = load(path, entry, target=target, sync=sync, include=include, define=macros, core=core, dialect=dialect)
    elif include or define or core or dialect:
        raise PtileError("syntax", "-I, -D and --core are for C++ files, and --dialect is for .pto", "leave them out")
    else:
        kernel = _from_python(path, entry, target, sync)
    kernel._positions = {}  # a command's options have dashes, so none can be meant for a parameter
    return kernel


def _from_python(path: Path, entry: str | None, target: str | None, sync: str | None) -> Kernel:
    found = {key: value for key, value in _globals(path).items() if isinstance(value, PythonKernel)}
    names = [entry] if entry in found else [] if entry else list(found)
    if len(names) != 1:
        problem = f"no kernel `{entry}`" if entry else "several kernels" if found else "no kernel"
        fix = f"name one as {path}:NAME, from: {', '.join(found)}" if found else "mark a function with @pt.kernel"
        raise PtileError("syntax", f"{path} has {problem}", fix)
    kernel = found[names[0]]
    chosen = kernel._target if target is None else targets.parse(target)
    return PythonKernel(kernel.__wrapped_kernel__, chosen, kernel._sync if sync is None else parse_sync(sync))


def _globals(path: Path) -> dict[str, object]:
    """Runs the file as a module beside which its imports lie. Its `__main__` part does not run."""
    if not path.is_file():
        raise PtileError("syntax", f"there is no file {path}", "give the path of a .cpp, .pto or .py file")
    sys.path.insert(0, str(path.resolve().parent))
    try:
        return runpy.run_path(str(path), run_name="ptile_kernel_file")
    except PtileError:
        raise
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        line = lines[-1] if lines else getattr(error, "lineno", None)
        fix = 'correct it; keep what is only for running it as a script under `if __name__ == "__main__":`'
        message = f"{path} cannot be imported: {type(error).__name__}: {error}"
        raise PtileError("syntax", message, fix, Location(str(path), line or 1)) from None
