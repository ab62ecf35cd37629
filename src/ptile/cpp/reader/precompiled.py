"""Says when a file can start from ptile's headers in precompiled form. They cost clang more than most kernels do.

That form declares PTO's names ahead of the file's first line. It makes no difference if the file includes them before
it has any code of its own, and has defined no macro that would change them.
"""

import re
from collections.abc import Iterable
from functools import cache

from ptile.cpp.reader.library_headers import HEADERS

LIBRARY = "ptile/library.h"

_DEFINITION = re.compile(rb"\n#(?:define|undef) (\w+).*|\n#pragma once")
_OF_THE_SYSTEM = re.compile(rb"_LIBCPP|_\w*SOURCE$")  # macros that configure the standard headers


@cache
def own_headers() -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in sorted((HEADERS / "ptile").glob("*.h"))}


def is_harmless(users_text: Iterable[bytes], head: str) -> bool:
    """Whether these stretches of the preprocessor's output leave the library as it is. `head` has its lists."""
    text = b"\n".join([b"", *users_text])
    if _DEFINITION.sub(b"", text).strip():
        return False
    if not (macros := set(filter(None, _DEFINITION.findall(text)))):
        return True
    parts = re.findall(r"<ptile/(\w+\.h)>", own_headers()["library.h"].decode())
    library = re.sub(rb"//.*", b"", b"".join([head.encode(), *(own_headers()[name] for name in parts)]))
    return macros.isdisjoint(re.findall(rb"\w+", library)) and not any(map(_OF_THE_SYSTEM.match, macros))
