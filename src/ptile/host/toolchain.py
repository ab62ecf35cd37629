"""The commands that compile and link for the host, all with the clang of the `ziglang` package.

Where GCC is installed, a program gets its C++ library, as do the libraries that the user links. Elsewhere it gets zig's
libc++, which zig compiles at the first link.
"""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ptile import cache
from ptile.cpp.reader.clang import toolchain
from ptile.errors import PtileError


class HostTools(NamedTuple):
    """The commands that compile and link a host program."""

    compile: tuple[str, ...]
    link: tuple[str, ...]
    builds_library: bool


def zig_cache(scratch: Path) -> Path:
    """Where zig keeps the libraries that it has built: in the cache, if the scratch folder could be made there."""
    return (scratch.parent if scratch.parent == cache.folder().absolute() else scratch) / "zig"


def _finished(
    command: Sequence[str], scratch: Path, text: bytes = b"", folder: str | None = None
) -> subprocess.CompletedProcess[bytes]:
    """Whatever the tool writes besides its output goes to the scratch folder or to zig's cache."""
    zig = str(zig_cache(scratch))
    settings = {"TMPDIR": str(scratch), "ZIG_GLOBAL_CACHE_DIR": zig, "ZIG_LOCAL_CACHE_DIR": zig, "LC_ALL": "C"}
    try:
        return subprocess.run(command, input=text, capture_output=True, cwd=folder, env=os.environ | settings)
    except (OSError, ValueError) as error:
        raise PtileError("operand", f"{command[0]} could not be started: {error}", "check the options") from None


def run_tool(command: Sequence[str], scratch: Path, text: bytes = b"", folder: str | None = None) -> tuple[bytes, str]:
    """Its output, and its complaint if it failed."""
    done = _finished(command, scratch, text, folder)
    return done.stdout, os.fsdecode(done.stderr) or f"exit code {done.returncode}" if done.returncode else ""


def host_tools(scratch: Path) -> HostTools:
    if sys.platform == "win32":
        raise PtileError("operand", "host programs cannot be run on Windows", "use WSL")
    zig = str(toolchain() / "zig")
    clang = zig, "clang", "-resource-dir", str(toolchain() / "lib")
    if sys.platform == "linux" and (gcc := shutil.which("g++")):
        library = run_tool([gcc, "-print-libgcc-file-name"], scratch)[0]
        home = f"--gcc-install-dir={os.path.dirname(os.fsdecode(library.strip()))}"
        return HostTools((*clang, home), (gcc, "-pthread", "-Wl,--gc-sections"), False)
    # zig's own driver cannot compile CUDA, so clang is given the headers and macros that the driver would add.
    (empty := scratch / "empty.cpp").touch()
    shown = os.fsdecode(_finished([zig, "c++", "-###", "-c", str(empty), "-o", f"{empty}.o"], scratch).stderr)
    options = re.findall(r'"(-isystem|-D)" "((?:[^"\\]|\\.)*)"', shown)
    words = (word for option, value in options for word in (option, re.sub(r"\\(.)", r"\1", value)))
    return HostTools(
        (*clang, "-nostdinc", *words), (zig, "c++", "-w", "-fno-sanitize=undefined", "-Wl,--gc-sections"), True
    )
