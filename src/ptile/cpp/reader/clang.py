"""Runs the clang that comes with the `ziglang` package."""

import atexit
import hashlib
import importlib.util
import os
import re
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

from ptile import cache as disk
from ptile.cpp.reader import precompiled
from ptile.cpp.reader.declarations import declarations, macros
from ptile.cpp.reader.library_headers import HEADERS, MAX_SOURCE_BYTES, remapping, unmodelled
from ptile.errors import Location, PtileError
from ptile.ir.program import CoreKind
from ptile.machine.targets import Target

MAX_SECONDS = 120

# Plain C++ cannot parse a launch, `kernel<<<...>>>`, so the file is compiled as CUDA for a device. No optimisation is
# run here, as it would erase the undefined behaviour that the traps and the marked first values are there to show.
# `--hipstdpar` lets a kernel call plain functions, so that the host's code beside it is compiled as what it is.
_TRAPS = "signed-integer-overflow,integer-divide-by-zero,array-bounds,shift-exponent,return,unreachable"
_TRAPS += ",float-cast-overflow"
LANGUAGE = """-std=c++17 -w -Wno-c++11-narrowing -Wno-register -Wno-invalid-constexpr -ferror-limit=1
    -fno-crash-diagnostics -fno-color-diagnostics -fno-caret-diagnostics"""
CUDA = "-nocudainc -nocudalib -Xclang --hipstdpar"
_DEVICE = f"""-x cuda {CUDA} -fgpu-rdc -nostdinc --cuda-device-only --target=aarch64-linux-musl
    -fexceptions -fcxx-exceptions -fno-strict-aliasing -ffp-contract=off -fno-math-errno -fstrict-flex-arrays=3
    -O1 -Xclang -disable-llvm-passes -Xclang -disable-lifetime-markers -fno-discard-value-names
    -fno-threadsafe-statics"""
_TO_LLVM = f"""-S -emit-llvm -Xclang -debug-info-kind=constructor -ftrivial-auto-var-init=zero
    -Xclang -fsanitize={_TRAPS} -Xclang -fsanitize-trap={_TRAPS}"""
_LIBCXX = """ABI_VERSION=1 ABI_NAMESPACE=__1 HAS_THREADS=1 HAS_MONOTONIC_CLOCK HAS_MUSL_LIBC=1 HAS_FILESYSTEM=1
    HAS_LOCALIZATION HAS_UNICODE HAS_WIDE_CHARACTERS DISABLE_VISIBILITY_ANNOTATIONS PSTL_BACKEND_SERIAL
    HAS_VENDOR_AVAILABILITY_ANNOTATIONS=0 HARDENING_MODE=_LIBCPP_HARDENING_MODE_NONE
    ASSERTION_SEMANTIC_DEFAULT=_LIBCPP_ASSERTION_SEMANTIC_IGNORE"""
_SYSTEM = """libcxx/include libcxxabi/include include libc/include/aarch64-linux-musl libc/include/generic-musl
    libc/include/aarch64-linux-any libc/include/any-linux-any"""

_HOST_CODE = "ptile/host_code.h"
_PRELUDE = f"#include <ptile/prelude.h>\n#include <{_HOST_CODE}>\n"

_DIAGNOSTIC = re.compile(r"^(.+?):(\d+):(\d+): (fatal error|error|note): (.*)$", re.MULTILINE)
_LINE_MARKER = re.compile(rb'\n# \d+ "((?:[^"\\]+|\\.)*+)".*')
_STOPPED = -2, -9  # the exit statuses after SIGINT and SIGKILL
_MOST_NOTES = 6


@cache
def toolchain() -> Path:
    """The folder of the `ziglang` package."""
    found = importlib.util.find_spec("ziglang")
    if found is None or found.origin is None:
        raise PtileError("operand", "reading C++ needs clang, which is not installed", 'pip install "ptile[cpp]"')
    return Path(found.origin).parent


def is_own(file: str) -> bool:
    """Whether a file is one of ptile's headers or of the standard library's, at which no message should point."""
    return file.startswith((str(HEADERS) + os.sep, str(toolchain()) + os.sep, "<"))


def _version(target: Target) -> int:
    """`generic` is read as A5 is."""
    return 220 if target.name == "a2a3" else 310


def core_macros(target: Target, core: CoreKind) -> list[str]:
    """What the device's compiler defines for one kind of core."""
    version, kind = _version(target), "VEC" if core == "vector" else "CUBE"
    names = [f"__CCE_AICORE__={version}", f"__NPU_ARCH__={version}1", f"__DAV_{kind}__", f"__DAV_C{version}_{kind}__"]
    return names + ["__DAV_C310__"] * (version == 310)


def quoted(text: str) -> str:
    """Any text as a C++ string literal."""
    return (
        '"' + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\?' else f"\\{b:03o}" for b in os.fsencode(text)) + '"'
    )


@dataclass(frozen=True)
class SourceFile:
    """A C++ file as it was read, with the options that it is compiled with. `name` is its path as the user gave it."""

    name: str
    path: str
    text: bytes
    include: tuple[str, ...]
    define: tuple[str, ...]

    @staticmethod
    def read(name: str, include: Sequence[str], define: Sequence[str]) -> "SourceFile":
        try:
            with open(name, "rb") as file:
                text = file.read(MAX_SOURCE_BYTES + 1)
        except OSError as error:
            raise PtileError("operand", f"{name} cannot be read: {error.strerror}", "check the path") from None
        if len(text) > MAX_SOURCE_BYTES:
            message = f"the file is larger than {MAX_SOURCE_BYTES >> 20} MB"
            raise PtileError("limit", message, "pass large data as an argument", Location(name, 1))
        if broken := [macro for macro in define if not macro.isprintable()]:
            raise PtileError("operand", f"the macro {broken[0]!r:.60} is not one line", "define it in a header")
        folders = tuple(map(os.path.abspath, include))
        return SourceFile(name, os.path.abspath(name), text.removeprefix(b"\xef\xbb\xbf"), folders, tuple(define))

    @cached_property
    def remapping(self) -> list[str]:
        return remapping(self.path, self.text, self.include)

    def options(self, target: Target) -> list[str]:
        """clang's options for finding headers, among which ptile's win over a copy of upstream's, and for macros."""
        early = [f"__PTILE_ARCH__={_version(target)}", *(macro for macro in self.define if macro[:1] == "_")]
        folders = [word for folder in (str(HEADERS), *self.include) for word in ("-I", folder)]
        return [*folders, *self.remapping, *(f"-D{macro}" for macro in early)]

    def between(self, head: str, after: str) -> bytes:
        """The text for clang's standard input. That way, what is compiled is just what was read."""
        head += '#line 1 "<command line>"\n'  # a macro such as -DN=8 must not change the names in the prelude
        for name, equals, value in (macro.partition("=") for macro in self.define if macro[:1] != "_"):
            head += f"#define {name} {value if equals else 1}\n\n"
        head += f"#line 1 {quoted(self.path)}\n"
        return os.fsencode(head) + self.text + f'\n\n#line 1 "<entry>"\n{after}\n'.encode()

    def shown(self, file: str) -> str:
        """A path from clang, which runs in the file's folder, as a path from where the user stands."""
        folder = os.path.dirname(self.path)
        full = os.path.normpath(os.path.join(folder, file))
        if file.startswith("<") or is_own(full) or not full.startswith(folder + os.sep):
            return file if file.startswith("<") else full
        return os.path.join(os.path.dirname(self.name), os.path.relpath(full, folder))


@dataclass(frozen=True)
class Compilation:
    """The runs of clang for one kind of core. `after` is ptile's own line at the end of the file's text."""

    source: SourceFile
    target: Target
    core: CoreKind
    after: str

    def preprocess(self) -> tuple[bytes, list[str]]:
        """The text after preprocessing, and the user's headers that went into it."""
        text = self._run(self._command("-E -dD"), self.source.between(macros() + _PRELUDE, self.after))
        folder = os.path.dirname(self.source.path)
        names = map(_unquoted, set(_LINE_MARKER.findall(text)))
        paths = {os.path.join(folder, name) for name in names if not is_own(name)}
        return text, sorted(path for path in paths if path != self.source.path and os.path.isfile(path))

    def fingerprint(self, preprocessed: bytes, headers: Sequence[bytes]) -> str:
        """Changes with anything that could change the result.

        The preprocessed text shows which header each `#include` finds today. It has lost the columns, which findings
        give, so the user's files count as well.
        """
        return _key(self._command(_TO_LLVM), self._input(), preprocessed, *headers)

    def to_llvm(self, preprocessed: bytes) -> bytes:
        """If the precompiled headers do not serve, a plain run follows. That gives the error, if the file has one."""
        command = self._command(_TO_LLVM)
        try:
            if self._starts_with_library(preprocessed):
                with tempfile.TemporaryDirectory(prefix="ptile-") as folder:
                    (path := Path(folder, "library.pch")).write_bytes(self._library())
                    reading = ["-Xclang", "-include-pch", "-Xclang", str(path), "-Xclang", "-fno-validate-pch"]
                    return self._run([*command, *reading], self.source.between("", self.after))
        except (OSError, PtileError) as error:
            if isinstance(error, PtileError) and error.kind == "limit":
                raise
        return self._run(command, self._input())

    def _starts_with_library(self, preprocessed: bytes) -> bool:
        _, *parts = _LINE_MARKER.split(preprocessed)
        names, texts = list(map(_unquoted, parts[::2])), parts[1::2]
        if str(HEADERS / precompiled.LIBRARY) not in names:
            return False
        start, end = (len(names) - names[::-1].index(str(HEADERS / name)) for name in (_HOST_CODE, precompiled.LIBRARY))
        users = (text for name, text in zip(names[start:end], texts[start:end]) if name[0] == "<" or not is_own(name))
        return precompiled.is_harmless(users, declarations())

    def _library(self) -> bytes:
        """The precompiled headers. The key has all that they are made of, so clang need not compare their dates."""
        early = tuple(macro for macro in self.source.define if macro[:1] == "_")
        plain = replace(self, source=replace(self.source, text=b"", include=(), define=early))
        command = plain._command(f"{_TO_LLVM} -Xclang -emit-pch -Xclang -fno-pch-timestamp")
        text = f"{declarations()}{_PRELUDE}#include <{precompiled.LIBRARY}>\n".encode()
        if (stored := disk.fetch(key := _key(command, text, *precompiled.own_headers().values()))) is None:
            disk.store(key, stored := self._run(command, text))
        return stored

    def _input(self) -> bytes:
        return self.source.between(declarations() + _PRELUDE, self.after)

    def _command(self, action: str) -> list[str]:
        words = [str(toolchain() / "zig"), "clang", *f"{LANGUAGE} {_DEVICE} {action}".split()]
        words += self.source.options(self.target)
        for folder in _SYSTEM.split():
            words += ["-isystem", str(toolchain() / "lib" / folder)]
        defined = [*(f"_LIBCPP_{name}" for name in _LIBCXX.split()), *core_macros(self.target, self.core)]
        return [*words, *(f"-D{macro}" for macro in defined), "-o", "-", "-"]

    def _run(self, command: Sequence[str], text: bytes) -> bytes:
        home = Location(self.source.name, 1)
        pipe, folder = subprocess.PIPE, os.path.dirname(self.source.path)
        try:
            with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, cwd=folder) as process:
                atexit.register(process.kill)  # this may be a background thread, which Ctrl-C does not reach
                try:
                    output, errors = process.communicate(text, MAX_SECONDS)
                finally:
                    atexit.unregister(process.kill)
                    process.kill()
        except subprocess.TimeoutExpired:
            message = f"clang did not finish within {MAX_SECONDS} seconds"
            raise PtileError("limit", message, "instantiate fewer or smaller templates", home) from None
        except (OSError, ValueError) as error:
            fix = "check the file's folder and the options"
            raise PtileError("operand", f"clang could not be started: {error}", fix, home) from None
        if process.returncode in _STOPPED:
            fix = "if it ran out of memory, instantiate fewer or smaller templates"
            raise PtileError("limit", "clang was stopped by a signal", fix, home)
        if process.returncode:
            raise compile_error(os.fsdecode(errors), self.source)
        return output


@cache
def _unquoted(name: bytes) -> str:
    """A file's name, as the preprocessor's line markers spell it."""
    return os.fsdecode(name.decode("unicode_escape").encode("latin-1"))


def _key(command: Sequence[str], *inputs: bytes) -> str:
    version = (toolchain() / "zig").stat().st_size
    parts = repr((version, command)).encode(), *inputs
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()


def compile_error(output: str, source: SourceFile) -> PtileError:
    """clang's first error. One inside a library header is shown at the user's line that led there.

    One in the entry's name or in an option has no location.
    """
    found = [
        (Location(source.shown(file), int(line), column=int(column)), level, text)
        for file, line, column, level, text in _DIAGNOSTIC.findall(output)
    ]
    if not found:
        message = f"clang failed: {output.strip()[:400]}"
        return PtileError("syntax", message, "check the options that it is given", Location(source.name, 1))
    (_, _, message), *rest = found
    users = [place for place, _, _ in found if not is_own(place.file) and found[0][0].file != "<entry>"]
    fix = "give its folder with -I, or with include=" if message.endswith("file not found") else "correct the C++"
    if found[0][0].file == "<command line>":
        return PtileError("operand", f"a macro cannot be defined: {message}", "write it as -DNAME or -DNAME=VALUE")
    if name := unmodelled(message):
        message, fix = f"ptile does not model the device's `{name}`", "write it with PTO's instructions"
    error = PtileError("syntax", message, fix, users[0] if users else None)
    notes = [f"{place}: {text[:300]}" for place, level, text in rest if level == "note" and not is_own(place.file)]
    error.details = notes[:_MOST_NOTES]
    return error
