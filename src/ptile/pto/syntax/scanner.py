"""A cursor over the text of a file, and the errors that point into it."""

import linecache
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from ptile.errors import Kind, Location, PtileError
from ptile.ir.builder import MAX_NESTING

T = TypeVar("T")

_BLANK = re.compile(r"(?:\s++|//[^\n]*+)*+")
_ANYTHING = re.compile(r"[%@#!^]?[\w$.]{1,60}|->|.", re.DOTALL)
_BRACKET = re.compile(r'"(?:[^"\\\n]|\\.)*+"?|->|[][(){}<>]')
WORD = re.compile(r"[A-Za-z_][\w$.]*+", re.ASCII)
STRING = re.compile(r'"(?:[^"\\\n]|\\.)*+"')
_INTEGER = re.compile(r"-?\d{1,30}+(?!\d)", re.ASCII)
_ESCAPE = re.compile(rb"\\([0-9A-Fa-f]{2}|.)")
_EXCERPT = 100  # characters on either side of a fault


@dataclass(frozen=True)
class Position(Location):
    """A location whose column is marked under the line."""

    def describe(self) -> list[str]:
        line = linecache.getline(self.file, self.line).rstrip()
        before = line[: self.column - 1].lstrip()[-_EXCERPT:]
        shown = "".join(c if c.isprintable() else " " for c in before + line[self.column - 1 :][:_EXCERPT])
        return [f"  {self}", f"    {shown}", f"    {' ' * len(before)}^"]


class Source:
    """The text of a file, which turns offsets into lines and errors."""

    def __init__(self, file: str, text: str) -> None:
        self.file, self.text = file, text
        self._starts = [0, *(newline.end() for newline in re.finditer("\n", text))]
        # Messages quote the text that was read, even if the file changes afterwards.
        linecache.cache[file] = (len(text), None, text.split("\n"), file)

    def line(self, offset: int) -> int:
        return bisect_right(self._starts, offset)

    def error(self, offset: int, message: str, fix: str, kind: Kind = "syntax") -> PtileError:
        line = self.line(offset)
        return PtileError(kind, message, fix, Position(self.file, line, column=offset - self._starts[line - 1] + 1))


class Lack(NamedTuple):
    """An operation, a type or an attribute that ptile does not know."""

    offset: int
    message: str
    fix: str
    kind: Kind = "syntax"


class Scanner:
    """A cursor that reads tokens on demand.

    `at` is always the start of a token, or the end of the text. `last` is the end of the token before.

    Reading goes on past what ptile lacks, so that all of it can be reported at once. `lacks` has it by name.
    """

    def __init__(self, source: Source) -> None:
        self.source, self.text = source, source.text
        self.at = self.last = self._depth = 0
        self.lacks: dict[str, Lack] = {}
        self.move(0)

    def move(self, end: int) -> None:
        blank = _BLANK.match(self.text, end)
        assert blank
        self.last, self.at = end, blank.end()

    @property
    def done(self) -> bool:
        return self.at == len(self.text)

    def expected(self, what: str, fix: str = "") -> PtileError:
        token = _ANYTHING.match(self.text, self.at)
        found = "the end of the file" if not token else f"`{token[0]}`" if token[0].isprintable() else ascii(token[0])
        # What is missing at the end of a line is that line's fault.
        unfinished = self.last and not fix and (not token or "\n" in self.text[self.last : self.at])
        place = self.last if unfinished else self.at
        return self.source.error(place, f"expected {what}, and found {found}", fix or f"put {what} here")

    def sees(self, literal: str) -> bool:
        if literal[0].isalpha():
            word = WORD.match(self.text, self.at)
            return word is not None and word[0] == literal
        return self.text.startswith(literal, self.at)

    def accept(self, literal: str) -> bool:
        if found := self.sees(literal):
            self.move(self.at + len(literal))
        return found

    def expect(self, *literals: str) -> None:
        for literal in literals:
            if not self.accept(literal):
                raise self.expected(f"`{literal}`")

    def match(self, pattern: re.Pattern[str]) -> str | None:
        found = pattern.match(self.text, self.at)
        if found:
            self.move(found.end())
        return found[0] if found else None

    def take(self, pattern: re.Pattern[str], what: str) -> str:
        if (found := self.match(pattern)) is None:
            raise self.expected(what)
        return found

    def word(self) -> str:
        return self.take(WORD, "a name")

    def integer(self) -> int:
        return int(self.take(_INTEGER, "an integer"))

    def string(self) -> str:
        def unescape(escape: re.Match[bytes]) -> bytes:
            code = escape[1]
            return bytes.fromhex(code.decode()) if len(code) == 2 else {b"n": b"\n", b"t": b"\t"}.get(code, code)

        return _ESCAPE.sub(unescape, self.take(STRING, "a string in quotes")[1:-1].encode()).decode(errors="replace")

    def listed(self, item: Callable[[], T], close: str) -> list[T]:
        """Items between commas, up to and including the closing bracket."""
        items: list[T] = []
        while not self.accept(close):
            if items and not self.accept(","):
                raise self.expected(f"`,` or `{close}`")
            items.append(item())
        return items

    def skip_token(self) -> None:
        if self.text[self.at] in "([{<":
            self.skip_brackets()
        elif not self.match(STRING):
            self.match(_ANYTHING)

    def skip_brackets(self) -> None:
        """Passes over the bracket at the cursor, and all up to its partner."""
        depth = 0
        for token in _BRACKET.finditer(self.text, self.at):
            depth += (token[0] in "([{<") - (token[0] in ")]}>")
            if not depth:
                return self.move(token.end())
        raise self.source.error(self.at, "this bracket is never closed", "close it")

    @contextmanager
    def nested(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise self.source.error(self.at, f"brackets nest more than {MAX_NESTING} deep", "flatten them", "limit")
        yield
        self._depth -= 1


def quoted(text: str) -> str:
    """A string literal that `Scanner.string` reads back."""
    return '"' + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in text.encode()) + '"'
