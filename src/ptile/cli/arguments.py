"""From the ARGs of a command line to a kernel's arguments."""

import ast
import inspect
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ptile.api.kernel import Kernel
from ptile.api.pto_kernel import LoadedKernel
from ptile.api.python_kernel import PythonKernel
from ptile.cli import arrays
from ptile.cli.kernels import split
from ptile.cli.omitted import completed
from ptile.errors import PtileError
from ptile.machine import dtypes
from ptile.machine.dtypes import DType

_FILE = re.compile(r"(.+\.(?:npy|bin))(?::([^:]*)(?::([^:]*))?)?", re.DOTALL | re.IGNORECASE)
_LIST = re.compile(r"(\[.*\])(?::(\w+))?", re.DOTALL)
NAMED = re.compile(r"([^\W\d]\w*)=(.*)", re.DOTALL)
_SHAPE = re.compile(r"\d{1,18}(x\d{1,18}){0,7}", re.ASCII)


def protect_inputs(outputs: Iterable[Path], kernel: str, words: Sequence[str], folder: Path = Path()) -> None:
    """Refuses to write over the kernel's file or an argument's, by whatever name."""
    values = (part for word in words for part in (word, word.partition("=")[2]))
    inputs = [folder / split(kernel)[0], *(folder / match[1] for match in map(_FILE.fullmatch, values) if match)]
    for path in filter(os.path.exists, outputs):
        if any(map(path.samefile, filter(os.path.exists, inputs))):
            raise PtileError("operand", f"{path} is an input, and would be overwritten", "write somewhere else")


def _number(word: str) -> int | float | None:
    for convert in (int, lambda text: int(text, 0), float):
        with suppress(ValueError):
            return convert(word)
    return {"true": True, "false": False}.get(word.lower())


def _shape(text: str) -> arrays.Shape:
    if not _SHAPE.fullmatch(text):
        raise PtileError("syntax", f"`{text}` is not a shape", "write it as 1024 or 64x128")
    return tuple(map(int, text.split("x")))


def _value(word: str, seed: int, expected: DType | None, is_constant: bool) -> Any:
    if (number := _number(word)) is not None:
        return number
    if word.startswith("-"):
        raise PtileError("syntax", "there is no such option", "see --help")
    if word.lower() in ("null", "nullptr", "none") and not is_constant:
        return None
    if word.startswith("{") and not is_constant:
        return _braced(word, seed)
    if is_constant:
        with suppress(ValueError, SyntaxError):
            return ast.literal_eval(word)
        return word
    if listed := _LIST.fullmatch(word):
        return arrays.literal(listed[1], dtypes.parse(listed[2]) if listed[2] else expected)
    if file := _FILE.fullmatch(word):
        path, dtype, shape = file.groups()
        given = None if dtype is None else dtypes.parse(dtype)
        return arrays.from_file(Path(path), given, None if shape is None else _shape(shape), expected)
    name, *rest = word.split(":")
    if name not in arrays.GENERATORS or len(rest) != 2:
        fix = f"a generator is NAME:DTYPE:SHAPE, as in randn:f16:64x128, with one of: {', '.join(arrays.GENERATORS)}"
        raise PtileError("syntax", "this is not a .npy file, a .bin file, a number or a generator", fix)
    return arrays.generated(name, dtypes.parse(rest[0]), _shape(rest[1]), seed)


def _braced(word: str, seed: int) -> Any:
    """The members of a struct, as C++ lists them: `{64, 0.5, {1, 2}, randn:f32:8}`."""
    lists: list[list[Any]] = [[]]
    for k, token in enumerate(re.findall(r"[{}]|[^{},\s][^{},]*", word)):
        if token == "{":
            lists.append([])
        elif token != "}":
            lists[-1].append(_value(token.strip(), seed + 1000 * k, None, False))
        elif len(lists) > 1:
            lists[-2].append(lists.pop())
    if len(lists) != 1 or len(lists[0]) != 1 or word.count("{") != word.count("}"):
        raise PtileError("syntax", "the braces do not match", "write a struct as '{64, 0.5}', in quotes")
    return lists[0][0]


def parse(kernel: Kernel, words: Sequence[str], command: Sequence[str], blocks: int = 1) -> list[Any]:
    """The kernel's arguments. `command` is what stands before `words`, for a message to repeat.

    Random arrays are seeded with their position, so a command gives the same result each time.
    """
    params = kernel._reading.program.params if isinstance(kernel, LoadedKernel) else getattr(kernel, "_parameters", ())
    constants = [const for _, const in kernel._parameters] if isinstance(kernel, PythonKernel) else []
    words, named = _separated(kernel, words)

    def value(position: int, word: str) -> Any:
        try:
            expected = getattr(params[position], "dtype", None) if position < len(params) else None
            return _value(word, position, expected, any(constants[position : position + 1]))
        except PtileError as error:
            raise PtileError(error.kind, f"argument {position} (`{word:.200}`): {error.message}", error.fix) from None

    values, declared = [value(*each) for each in enumerate(words)], kernel._declared()
    order = list(range(len(declared)))
    if isinstance(kernel, LoadedKernel) and all(isinstance(each, int | float) for each in values):
        scalars = [k for k in order if declared[k].kind != "array"]
        order = scalars if named.keys() <= set(scalars) else order  # its arrays may be left out
    if twice := [k for k in order[: len(words)] if k in named and not declared[k].by_keyword]:
        raise PtileError("syntax", f"`{declared[twice[0]].name}` is given twice", "give it by position or by name")
    for k in order[len(words) :]:
        if declared[k].by_keyword or k > max(named, default=-1):
            break
        if k not in named and declared[k].default is inspect.Parameter.empty:
            raise PtileError("syntax", f"no value is given for `{declared[k].name}`", f"add {declared[k].name}=VALUE")
        values.append(value(k, named[k]) if k in named else declared[k].default)
        words.append(named.get(k, repr(values[-1])))
    if isinstance(kernel, PythonKernel):
        _set_defaults(kernel, {declared[k].name: value(k, word) for k, word in named.items() if declared[k].by_keyword})
    return completed(kernel, words, values, blocks, ["ptile", *command])


def _separated(kernel: Kernel, words: Sequence[str]) -> tuple[list[str], dict[int, str]]:
    """The words that go by position, and each `NAME=ARG` by the position of its parameter."""
    names, plain = [parameter.name for parameter in kernel._declared()], []
    named: dict[int, str] = {}
    for word in words:
        found = NAMED.fullmatch(word)
        if not found or (found[1] not in names and _FILE.fullmatch(word)):
            plain.append(word)
        elif found[1] not in names:
            fix = f"use one of: {', '.join(names):.400}; options have dashes, as in --blocks 8"
            raise PtileError("syntax", f"`{kernel._name}` has no parameter `{found[1]:.60}`", fix)
        elif (position := names.index(found[1])) in named:
            raise PtileError("syntax", f"`{found[1]}` is given twice", "give it once")
        else:
            named[position] = found[2]
    return plain, named


def _set_defaults(kernel: PythonKernel, values: Mapping[str, Any]) -> None:
    """Keyword-only parameters get their values as defaults, since a keyword could be taken for an option."""
    parameters = kernel._signature.parameters.values()
    filled = [each.replace(default=values.get(each.name, each.default)) for each in parameters]
    kernel._signature = kernel._signature.replace(parameters=filled)
