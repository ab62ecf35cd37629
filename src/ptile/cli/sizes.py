"""Sizes by name on a command line: `--for N=1..1000`, and the ARGs that use `N`."""

import ast
import operator
import re
from collections.abc import Callable, Mapping, Sequence

from ptile.errors import PtileError

_NUMBER = r"-?\d{1,18}"
_RANGE = re.compile(rf"({_NUMBER})\.\.({_NUMBER})(?::(\d{{1,18}}))?", re.ASCII)
_LIST = re.compile(rf"{_NUMBER}(,{_NUMBER})*", re.ASCII)
_ARITHMETIC = re.compile(r"[-+*/%()\d ]{1,400}", re.ASCII)
_PART = r"(?:(?<=[][{},=])|^)[^][{},=]+(?=[]{},]|$)"  # a value within an ARG, and not the name before `=`
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}


def parse_range(text: str, option: str) -> Sequence[int]:
    """`1..100` includes both ends, `8..64:8` has a step, and `1,2,5` is a list."""
    if _LIST.fullmatch(text):
        return list(map(int, text.split(",")))
    if (found := _RANGE.fullmatch(text)) and (step := int(found[3] or 1)) and int(found[1]) <= int(found[2]):
        return range(int(found[1]), int(found[2]) + 1, step)
    fix = "write 1..1000 for both ends and all between, 8..4096:8 for a step of 8, or a list such as 1,2,48"
    raise PtileError("syntax", f"`{text:.60}` in {option} is not a number or a range", fix)


def parse_ranges(options: Sequence[str]) -> dict[str, Sequence[int]]:
    ranges: dict[str, Sequence[int]] = {}
    for name, _, text in (option.partition("=") for option in options):
        if not (name.isascii() and name.isidentifier()) or name in ("x", "blocks", *ranges):
            fix = "write --for N=1..1000, once for each name. `x` parts a shape, and blocks have --blocks"
            raise PtileError("syntax", f"`{name:.60}` cannot name a size here", fix)
        ranges[name] = parse_range(text, f"--for {name}")
    return ranges


def _evaluated(node: ast.expr) -> int:
    match node:
        case ast.Constant(int() as value):
            return value
        case ast.UnaryOp(ast.USub(), operand):
            return -_evaluated(operand)
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_evaluated(left), _evaluated(right))
    raise SyntaxError


class Template:
    """The ARGs of a command, in which a scalar or a dimension may be arithmetic on the names of sizes."""

    def __init__(self, words: Sequence[str], names: Sequence[str]) -> None:
        choices = "|".join(sorted({*names, "blocks"}, key=len, reverse=True))
        self._words, self._name = words, re.compile(rf"(?<![^\Wx])({choices})(?![^\Wx])")
        parts = (part for word in words for part in re.findall(_PART, word))
        used = {name for part in parts for name in self._name.findall(part.rpartition(":")[2])}
        if unused := [name for name in names if name not in used]:
            fix = f"use it as a scalar or in a shape, as in randn:f32:{unused[0]}x64"
            raise PtileError("syntax", f"no argument uses the size `{unused[0]}`", fix)

    def __call__(self, sizes: Mapping[str, int]) -> list[str]:
        """The ARGs with numbers in place of the names."""
        return [re.sub(_PART, lambda part: self._part(part[0], sizes), word) for word in self._words]

    def _part(self, text: str, sizes: Mapping[str, int]) -> str:
        head, colon, tail = text.rpartition(":")
        filled, count = self._name.subn(lambda name: f"({sizes[name[0]]})", tail)
        terms = filled.split("x") if colon else [filled]
        if not (count and all(map(_ARITHMETIC.fullmatch, terms))):
            return text  # it may be a file, whose name holds that of a size
        try:
            return head + colon + "x".join(str(_evaluated(ast.parse(t.strip(), mode="eval").body)) for t in terms)
        except (SyntaxError, ZeroDivisionError):
            message = f"`{tail:.200}` has no value, as `{filled:.200}`"
            raise PtileError("syntax", message, "use integers, names, parentheses and + - * / %") from None
