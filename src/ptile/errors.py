"""Errors, and the source locations that they point at."""

from __future__ import annotations

import linecache
import os
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from types import FrameType, TracebackType
from typing import Any, Literal, Self

Kind = Literal[
    "race",
    "block-race",
    "deadlock",
    "flag",
    "out-of-bounds",
    "uninitialized",
    "clobber",
    "capacity",
    "alignment",
    "operand",
    "syntax",
    "limit",
    "unused-ignore",
]

_PACKAGE = os.path.dirname(__file__) + os.sep
_STANDARD_LIBRARY = (os.path.dirname(linecache.__file__) + os.sep, "<frozen")
_DEMOS = _PACKAGE + "demos" + os.sep
_LONGEST_EXCERPT = 200


def printable(lines: Iterable[str]) -> str:
    """The lines as one text that is safe for a terminal.

    A name, a path or a line of source may hold control characters, which could hide or forge a verdict. They are
    spelled out, as in `\\x1b`.
    """

    def spelled(character: str) -> str:
        harmless = character.isprintable() or character == "\t" or unicodedata.category(character) == "Zs"
        return character if harmless else ascii(character)[1:-1]

    return "\n".join(line if line.isprintable() else "".join(map(spelled, line)) for line in lines)


@dataclass(frozen=True)
class Location:
    """A place in the user's source: its `file` and `line`, and in `caller` the place that called its function.

    `column` counts from 1, and is 0 where only the line is known. `function` names the function that holds the place,
    where the line alone does not say enough: one line of a C++ template belongs to each of its instantiations. `reword`
    puts the names in a message, which are Python's, into the language of the file.
    """

    file: str
    line: int
    caller: Location | None = None
    column: int = 0
    function: str = ""
    reword: Callable[[str], str] = field(default=str, compare=False, repr=False)

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" + (f":{self.column}" if self.column else "")

    @property
    def text(self) -> str:
        """The line of source."""
        return linecache.getline(self.file, self.line).strip()[:_LONGEST_EXCERPT]

    def chain(self) -> Iterator[Location]:
        """This line, then its callers from the inside out."""
        place: Location | None = self
        while place:
            yield place
            place = place.caller

    def describe(self) -> list[str]:
        """A line of text for each place in the chain, with its source."""
        lines = []
        for depth, place in enumerate(self.chain()):
            inside = f" in {place.function[:_LONGEST_EXCERPT]}" if place.function else ""
            lines.append(f"  {'  called from ' if depth else ''}{place}{inside}  {place.text}".rstrip())
        return lines


def worded(text: str, location: Location | None) -> str:
    """The text with its names in the language of the file."""
    return location.reword(text) if location else text


def is_users(file: str) -> bool:
    """Whether an error may point into this file. The demos stand for users' code."""
    if file.startswith(_STANDARD_LIBRARY) and "-packages" not in file:
        return False
    return not file.startswith(_PACKAGE) or file.startswith(_DEMOS)


def call_site() -> Location | None:
    """The innermost line on the Python stack that is not ptile's own."""
    frame: FrameType | None = sys._getframe(1)
    while frame and not is_users(frame.f_code.co_filename):
        frame = frame.f_back
    return Location(frame.f_code.co_filename, frame.f_lineno) if frame else None


class PtileError(Exception):
    """The error that ptile raises for anything wrong with a kernel or its input.

    `kind` is the class of fault, `message` says what is wrong, `location` where, and `fix` what to do about it.
    """

    def __init__(self, kind: Kind, message: str, fix: str = "", location: Location | None = None) -> None:
        super().__init__(kind, message)
        self.kind = kind
        self.message = message
        self.fix = fix
        self.location = location
        self.details: list[str] = []

    def at(self, location: Location | None) -> Self:
        """Gives the error a place, unless code closer to the fault already has. It is worded for that place."""
        self.location = self.location or location
        texts = self.message, self.fix, *self.details
        self.message, self.fix, *self.details = (worded(text, self.location) for text in texts)
        return self

    def __str__(self) -> str:
        lines = [f"error[{self.kind}]: {self.message}"]
        if self.location:
            lines += self.location.describe()
        lines += [f"  {detail}" for detail in self.details]
        if self.fix:
            lines.append(f"help: {self.fix}")
        return printable(lines)

    def __reduce__(self) -> tuple[Any, ...]:
        """What a subclass adds is of use only inside the run that raised it, and stays behind."""
        state = {name: value for name, value in vars(self).items() if name in ("details", "__notes__")}
        return PtileError, (self.kind, self.message, self.fix, self.location), state


def _users_frames(traceback: TracebackType | None) -> TracebackType | None:
    entries = []
    while traceback:
        entries += [traceback] * is_users(traceback.tb_frame.f_code.co_filename)
        traceback = traceback.tb_next
    for entry in reversed(entries):
        traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return traceback


def blame_call_site(error: PtileError) -> None:
    """What `at_call_site` does to an error, for code that cannot spare the microsecond that `with` takes."""
    error.at(call_site()).__suppress_context__ = True
    for each in () if os.environ.get("PTILE_FULL_TRACEBACK") else filter(None, (error, error.__cause__)):
        each.__traceback__ = _users_frames(each.__traceback__)


class _CallSite:
    """The context manager of `at_call_site`."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, PtileError):
            blame_call_site(error)


def at_call_site() -> AbstractContextManager[None]:
    """An error from inside gets the line on which the user called ptile, unless it has a place.

    Its traceback loses ptile's own frames, unless `PTILE_FULL_TRACEBACK` is set.
    """
    return _CallSite()


@contextmanager
def located_at(location: Location | None) -> Iterator[None]:
    """An error from inside gets this place, unless it has one."""
    try:
        yield
    except PtileError as error:
        raise error.at(location) from None
