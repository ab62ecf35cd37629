"""Leads every header of PTO's library to ptile's own, whether or not a copy of the library is on the include path.

The library has hundreds of headers, and any of them may be included alone. So the file's `#include` lines are followed
beforehand, and clang is told to read one of ptile's for each that names a header under `pto/`.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

HEADERS = Path(__file__).parent.parent / "include"
MAX_SOURCE_BYTES = 16 << 20

_INCLUDE = re.compile(rb'#[ \t]*include[ \t]*[<"]([^>"\n;\0]+)')
_MAIN = "pto-inst.hpp"
_PARTS = re.compile(r"pto/(?:common|npu|comm)/.*")
# The names of the device's own vector instructions, and of A5's registers
_UNMODELLED = re.compile(
    r"(?:use of undeclared identifier|unknown type name|no \w+ named) '("
    r"v(?:abs|add|and|axpy|brcb|cadd|cg|ci|cm|conv|copy|cvt|dintlv|div|dup|ector_|exp|gather|intlv|ld|ln|max|min|mrg|mul"
    r"|neg|not|or|pack|rec|reduce|relu|rsqrt|scatter|sel|sh|sq|st|sub|trans|xor)\w*"
    r"|__VEC_SCOPE__|__simt\w*|RegTensor|MaskReg|UnalignReg|CreatePredicate|p(?:set|lt)_b\d+|mem_bar|mad(?:_mx)?"
    r"|(?:pto_)?(?:load_cbuf|copy_(?:gm|ubuf|cbuf|matrix))_\w+|set_\w+_para|TMPipe|GridPipe)'"
)


def remapping(path: str, text: bytes, folders: Sequence[str]) -> list[str]:
    """clang's options, for the file at `path` with this text and these include folders."""
    options = []
    for header in sorted({found for found in _included(path, text, folders) if isinstance(found, str)}):
        own = HEADERS / "ptile" / "by_name" / f"{Path(header).stem}.h"
        options += ["-Xclang", "-remap-file", "-Xclang", f"{header};{own if own.exists() else own.with_stem('other')}"]
    return options


def users_texts(path: str, text: bytes, folders: Sequence[str]) -> Iterator[bytes]:
    """The file's text, and that of each of the user's headers that it may include."""
    return (found for found in _included(path, text, folders) if isinstance(found, bytes))


def _included(path: str, text: bytes, folders: Sequence[str]) -> Iterator[str | bytes]:
    """The text of each of the user's files, and the path at which clang would find each header of the library.

    Conditions are ignored, so there may be more than it needs.
    """
    pending, seen = [(path, text)], {path}
    while pending:
        path, text = pending.pop()
        yield text
        for name in map(os.fsdecode, set(_INCLUDE.findall(text))):
            places = (os.path.join(folder, name) for folder in (os.path.dirname(path), str(HEADERS), *folders))
            found = next(filter(os.path.isfile, places), None)
            if found and found.startswith(str(HEADERS)):
                continue
            if _PARTS.fullmatch(name) and (found is None or _is_in_library(found)):
                yield str(HEADERS / name)
            if found and _is_in_library(found):
                yield found
            elif found and (real := os.path.realpath(found)) not in seen:
                seen.add(real)
                with suppress(OSError), open(found, "rb") as file:  # clang reports what cannot be read
                    pending.append((found, file.read(MAX_SOURCE_BYTES)))


def _is_in_library(path: str) -> bool:
    return any(folder.name == "pto" and (folder / _MAIN).exists() for folder in Path(os.path.normpath(path)).parents)


def unmodelled(message: str) -> str | None:
    """The name in one of clang's errors, if a device has it and ptile does not."""
    found = _UNMODELLED.match(message)
    return found[1] if found else None
