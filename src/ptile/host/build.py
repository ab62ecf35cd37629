"""Compiles a program's files for the host and links them. What has not changed comes from the cache."""

import hashlib
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ptile import cache
from ptile.cpp.reader.clang import CUDA, LANGUAGE, SourceFile, compile_error, toolchain
from ptile.cpp.reader.declarations import declarations
from ptile.cpp.reader.library_headers import HEADERS, users_texts
from ptile.errors import PtileError
from ptile.host.acl import CALLS
from ptile.host.device_bodies import without_device_bodies
from ptile.host.toolchain import host_tools, run_tool, zig_cache
from ptile.machine.targets import Target

RUNTIME = HEADERS / "ptile" / "host" / "runtime.cpp"

# A kernel's helpers are compiled for the host too, and call what only a device has. The linker drops them unused.
_HOST = "-O0 -fPIC -ffunction-sections -fdata-sections -ffp-contract=off"
_KERNELS = f"--cuda-host-only {CUDA}"
_DEVICE_CODE = re.compile(rb"\b__global__\b|\bAICORE\b|\b__aicore__\b|pto-inst\.hpp|<<<[^<>]*,[^;]*>>>\s*\(")
_COMMENT = re.compile(rb"//[^\n]*|/\*.*?\*/", re.DOTALL)
_UNDEFINED = re.compile(r"undefined (?:reference to [`']|symbol: )([^'\n]+)")
_REPEATED = re.compile(r"(?:multiple definition of [`']|duplicate symbol: )([^'\n]+)")
_ACL_NAME = re.compile(r"(?:acl|rt)[A-Za-z]*[A-Z]\w*|ACL_\w+")
_MOST_LISTED = 10


def has_kernels(source: SourceFile) -> bool:
    """Whether the file has device code. Another is plain C++, without the names that a device's compiler adds."""
    texts = users_texts(source.path, source.text, source.include)
    return any(_DEVICE_CODE.search(_COMMENT.sub(b"", text)) for text in texts)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A folder in the cache, or among the temporary files if the cache cannot be written."""
    with tempfile.TemporaryDirectory(prefix="ptile-", dir=_writable_cache()) as name:
        yield Path(name)


def _writable_cache() -> Path | None:
    try:
        cache.folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:
        return None
    return cache.folder().absolute() if os.access(cache.folder(), os.W_OK) else None


def _key(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()


def _with_head(source: SourceFile, is_device_code: bool, after: str) -> bytes:
    if is_device_code:
        head = f"{declarations()}\n#include <ptile/prelude.h>\n#include <ptile/host/launches.h>\n"
    else:  # CANN's builds add the two headers
        head = next(line for line in declarations().splitlines() if line.startswith("#define PTILE_ENUMERATIONS"))
        head += "\n#include <stddef.h>\n#include <stdint.h>\n"
    return source.between(head, after)


class HostBuild:
    """Compiles and links the files of one host program.

    `announce` is told of each step that takes time.
    """

    def __init__(self, target: Target, scratch: Path, announce: Callable[[str], None] = lambda step: None) -> None:
        self._target, self._scratch, self._announce = target, scratch, announce
        self._tools = host_tools(scratch)

    def compile(self, source: SourceFile, is_device_code: bool, after: str = "") -> bytes:
        """The object code. It is made from the preprocessed text, which is therefore all that the cache needs."""
        command = [*self._tools.compile, *f"{LANGUAGE} {_HOST} {_KERNELS * is_device_code}".split()]
        language = "cuda" if is_device_code else "c++"
        options = [*source.options(self._target), *["-D__PTILE_HOST__"] * (source.path != str(RUNTIME))]
        text = self._clang(
            [*command, *options, "-E", "-x", language], source, _with_head(source, is_device_code, after)
        )
        key = _key(repr((command, (toolchain() / "zig").stat().st_size)).encode(), text)
        if (code := cache.fetch(key)) is None:
            self._announce(f"compiling {'the runtime' if source.path == str(RUNTIME) else source.name}")
            if is_device_code:  # the program hands this back with each kernel, to say which file that came from
                (binary := self._scratch / key).write_bytes(os.fsencode(source.path) + b"\0")
                command += ["-Xclang", "-fcuda-include-gpubinary", "-Xclang", str(binary)]
                text = without_device_bodies(text)
            code = self._clang([*command, "-c", "-x", f"{language}-cpp-output"], source, text)
            cache.store(key, code)
        return code

    def _clang(self, command: list[str], source: SourceFile, text: bytes) -> bytes:
        output, complaint = run_tool([*command, "-o", "-", "-"], self._scratch, text, os.path.dirname(source.path))
        if not complaint:
            return output
        error = compile_error(complaint, source)
        missing = re.match(r"(?:use of undeclared identifier|unknown type name|no \w+ named) '(\w+)'", error.message)
        if missing and _ACL_NAME.fullmatch(missing[1]):
            raise _unknown_call(missing[1]).at(error.location)
        raise error

    def link(self, objects: Sequence[bytes], libraries: Sequence[str] = ()) -> Path:
        """The program. One with libraries of the user's is linked every time, as those may have changed."""
        objects = [*objects, self.compile(SourceFile.read(str(RUNTIME), (), ()), False)]
        program, key = self._scratch / "program", _key(repr(self._tools.link).encode(), *objects)
        if not libraries and (code := cache.fetch(key)):
            program.write_bytes(code)
            program.chmod(0o700)
            return program
        paths = [self._scratch / f"{k}.o" for k in range(len(objects))]
        for path, code in zip(paths, objects):
            path.write_bytes(code)
        is_first = self._tools.builds_library and not any(zig_cache(self._scratch).glob("o/*/libc++.a"))
        self._announce("building the C++ library, which takes a few minutes, once" if is_first else "linking")
        command = [*self._tools.link, *map(str, paths), *libraries, "-o", str(program)]
        if complaint := run_tool(command, self._scratch)[1]:
            raise _link_error(complaint)
        if not libraries:
            cache.store(key, program.read_bytes())
        return program


def _unknown_call(name: str) -> PtileError:
    if name in CALLS:
        header = "runtime/rt.h" if name.startswith("rt") else "acl/acl.h"
        return PtileError("syntax", f"`{name}` is not declared", f"include <{header}>")
    error = PtileError("syntax", f"ptile's runtime does not have `{name}`", "do without it, or define it yourself")
    error.details = [f"its calls are: {', '.join(sorted(CALLS))}"]
    return error


def _link_error(complaint: str) -> PtileError:
    missing, repeated = (list(dict.fromkeys(pattern.findall(complaint))) for pattern in (_UNDEFINED, _REPEATED))
    if "main" in missing:
        fix = "add the file that has it; for googletest, that is gtest_main.cc"
        return PtileError("syntax", "the program has no `main`", fix)
    if unknown := next((name for name in missing if _ACL_NAME.fullmatch(name.partition("(")[0])), None):
        return _unknown_call(unknown.partition("(")[0])
    if any(name.startswith(("__ptile_", "block_")) for name in missing):
        return PtileError("syntax", "the host's code calls device code", "call it only from a `__global__` function")
    names, problem, fix = complaint.strip().splitlines(), "", "check the files and libraries that are given"
    if missing:
        names, problem = missing, ", as nothing defines"
        fix = "add the file that defines it; a template also needs an explicit instantiation there"
    elif repeated:
        names, problem, fix = repeated, ", as several files define", "define it in one file, or make it inline"
    error = PtileError("syntax", f"the program cannot be linked{problem}:", fix)
    error.details = [name[:400] for name in names[:_MOST_LISTED]]
    return error
