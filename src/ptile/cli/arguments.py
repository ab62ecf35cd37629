"""From the ARGs of a command line to a kernel's arguments."""

import ast
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ptile.api.kernel import Kernel
from ptile.api.pto_kernel import LoadedKernel, required
from ptile.api.python_kernel import PythonKernel
from ptile.cli import arrays
from ptile.errors import PtileError
from ptile.ir.expr import Var
from ptile.ir.program import BLOCK_IDX, BLOCK_NUM, SUBBLOCK_IDX, SUBBLOCK_NUM
from ptile.ir.tensor import ArrayParam
from ptile.machine import dtypes
from ptile.machine.dtypes import DType

_FILE = re.compile(r"(.+\.(?:npy|bin))(?::([^:]*)(?::([^:]*))?)?", re.DOTALL | re.IGNORECASE)
_SHAPE = re.compile(r"\d{1,18}(x\d{1,18}){0,7}", re.ASCII)


def files(words: Sequence[str]) -> list[Path]:
    return [Path(match[1]) for match in map(_FILE.fullmatch, words) if match]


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
    if is_constant:
        with suppress(ValueError, SyntaxError):
            return ast.literal_eval(word)
        return word
    if file := _FILE.fullmatch(word):
        path, dtype, shape = file.groups()
        given = None if dtype is None else dtypes.parse(dtype)
        return arrays.from_file(Path(path), given, None if shape is None else _shape(shape), expected)
    name, *rest = word.split(":")
    if name not in arrays.GENERATORS or len(rest) != 2:
        fix = f"a generator is NAME:DTYPE:SHAPE, as in randn:f16:64x128, with one of: {', '.join(arrays.GENERATORS)}"
        raise PtileError("syntax", "this is not a .npy file, a .bin file, a number or a generator", fix)
    return arrays.generated(name, dtypes.parse(rest[0]), _shape(rest[1]), seed)


def parse(kernel: Kernel, words: Sequence[str] | None, blocks: int = 1) -> list[Any]:
    """Random arrays are seeded with their position, so a command gives the same result each time."""
    words = words or ()
    params = kernel._reading.program.params if isinstance(kernel, LoadedKernel) else ()
    constants = [const for _, const in kernel._parameters] if isinstance(kernel, PythonKernel) else []
    values = []
    for position, word in enumerate(words):
        param = params[position] if position < len(params) else None
        try:
            expected = param.dtype if isinstance(param, ArrayParam) else None
            values.append(_value(word, position, expected, any(constants[position : position + 1])))
        except PtileError as error:
            raise PtileError(error.kind, f"argument {position} (`{word:.200}`): {error.message}", error.fix) from None
    scalars = [param for param in required(params) if isinstance(param, Var)]
    only_numbers = len(values) in (0, len(scalars)) and all(isinstance(value, int | float) for value in values)
    return (
        _inferred(kernel, dict(zip(scalars, values)), blocks)
        if isinstance(kernel, LoadedKernel) and only_numbers
        else values
    )


def _inferred(kernel: LoadedKernel, given: dict[Var, Any], blocks: int) -> list[Any]:
    """Arrays of the sizes that the file's views imply. Floats that are read are random; integers may be indices."""
    from ptile.pto.reader.sizes import implied_shape, read_arrays

    known = given | {BLOCK_IDX: blocks - 1, BLOCK_NUM: blocks, SUBBLOCK_IDX: 1, SUBBLOCK_NUM: 2}
    read, values, words = read_arrays(kernel._example((), {}, kernel._target).lowered), [], []
    for position, param in enumerate(required(kernel._reading.program.params)):
        if isinstance(param, Var):
            value: Any = given.get(param, 1.0 if param.kind == "float" else 0)
            words.append(str(value))
        elif (shape := implied_shape(kernel._reading, param, known)) is None:
            message = f"the size of `{param.name}` is not constant, so the arguments must be given"
            raise PtileError("operand", message, f"pass ({kernel._signature}); an array can be randn:f32:64x128")
        else:
            name = "randn" if param in read and param.dtype.is_float and param.dtype.numpy_name else "zeros"
            value = arrays.generated(name, param.dtype, shape, position)
            words.append(f"{name}:{param.dtype}:{'x'.join(map(str, shape))}")
        values.append(value)
    if len(words) > len(given):
        print(f"note: using the arguments {' '.join(words)}", file=sys.stderr)
    return values
