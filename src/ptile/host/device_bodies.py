"""Empties the bodies of device functions in a file that is compiled for the host, as the device's compiler does.

Such a body may use names that are declared only under `#ifdef __CCE_AICORE__`. It would also take most of the time.
"""

import re

# The prelude makes AICORE the first of these when it is read for the host.
_MARK = b"__ptile_device_code__"
_START = re.compile(_MARK + rb"|__attribute__\(\(global\)\)")
_TEXT = rb"""R"([^(\s]*)\((?s:.*?)\)\1"|"(?:[^"\\\n]|\\.)*"|(?<![0-9a-fA-F])'(?:[^'\\\n]|\\.)*'"""
_TOKEN = re.compile(rb"^#.*|" + _TEXT + rb"|::|[(){};:]", re.MULTILINE)
_NEEDED = re.compile(rb"\b(?:constexpr|auto)\b")  # the body gives a constant or a type
_LINES = re.compile(rb"\n#.*|\n")
_BODY = b"{ __ptile_on_device(); %b}"  # a link error, if the host calls it


def without_device_bodies(text: bytes) -> bytes:
    """`text` has been preprocessed. Every line keeps its number."""
    parts, done = [], 0
    for found in _START.finditer(text):
        if found.start() >= done and (body := _body(text, found.end())):
            head = max(text.rfind(end, done, found.start()) for end in (b";", b"{", b"}"))
            if found[0] != _MARK or not _NEEDED.search(text, max(head, done), body[0]):
                lines = b"".join(_LINES.findall(text, *body))
                parts += [text[done : body[0]], _BODY % lines]
                done = body[1]
    return b"".join([*parts, text[done:]]).replace(_MARK, b"")


def _body(text: bytes, start: int) -> tuple[int, int] | None:
    """Where the braces of the function lie, unless it is only declared or is a constructor with initialisers."""
    depth, opening = 0, None
    for token in _TOKEN.finditer(text, start):
        if token[0] in (b"(", b"{"):
            opening = token.start() if token[0] == b"{" and not depth else opening
            depth += 1
        elif token[0] in (b")", b"}"):
            depth -= 1
            if not depth and opening is not None:
                return opening, token.end()
        if depth < 0 or (not depth and token[0] in (b";", b":")):
            break
    return None
