"""The lines of a function, and the names of its values."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from ptile.ir.records import Frozen


@dataclass(eq=False)
class TextBlock:
    """The lines of one region."""

    lines: list[str]
    depth: int
    is_open: bool = True
    known: dict[str, Name] = field(default_factory=dict)  # the operations without effects that it has, by their text


class Name(Frozen):
    """A value that has been written, and the block that can see it."""

    text: str
    type: str
    block: TextBlock

    def __str__(self) -> str:
        return self.text

    @property
    def typed(self) -> str:
        return f"{self.text} : {self.type}"


def listed(names: list[Name]) -> str:
    return ", ".join(name.text for name in names)


def typed(names: list[Name]) -> str:
    """`%a, %b : A, B`."""
    return f"{listed(names)} : {', '.join(name.type for name in names)}" if names else ""


def identifier(hint: str) -> str:
    return re.sub(r"\W+", "_", hint.replace("]", ""), flags=re.ASCII).lstrip("0123456789")


class Lines:
    """The text of a function that is being written, and the names that are taken in it."""

    def __init__(self) -> None:
        self.constants, self.top = TextBlock([], 0), TextBlock([], 0)
        self.block = self.top
        self._taken: dict[str, int] = {}
        self._numbered = 0

    def name(self, hint: str, type: str, block: TextBlock | None = None) -> Name:
        """A fresh name for a value, made from the hint. Without a hint, it is a number."""
        base = text = "" if hint.startswith("%") else identifier(hint)
        while base and text in self._taken:
            self._taken[base] += 1
            text = f"{base}_{self._taken[base]}"
        self._taken[text] = 0
        self._numbered += not text
        return Name(f"%{text or self._numbered - 1}", type, block or self.block)

    def add(self, *lines: str) -> None:
        self.block.lines += lines

    def result(self, hint: str, type: str, operation: str) -> Name:
        name = self.name(hint, type)
        self.add(f"{name} = {operation}")
        return name

    def pure(self, hint: str, type: str, operation: str, *operands: Name, here: bool = False) -> Name:
        """An operation without effects is written once, as far out as its operands allow."""
        block = max((self.top, *(operand.block for operand in operands)), key=lambda block: block.depth)
        block = self.block if here else self.constants if operation.startswith("arith.constant") else block
        if operation not in block.known:
            block.known[operation] = name = self.name(hint, type, block)
            block.lines.append(f"{name} = {operation}")
        return block.known[operation]

    def inner(self) -> TextBlock:
        return TextBlock([], self.block.depth + 1)

    @contextmanager
    def inside(self, block: TextBlock) -> Iterator[None]:
        outer, self.block, block.is_open = self.block, block, True
        yield
        self.block, block.is_open = outer, False


def indented(*blocks: TextBlock) -> list[str]:
    return [f"  {line}" for block in blocks for line in block.lines]
