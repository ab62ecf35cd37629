"""The arguments that a command line leaves out. Plain data is made up; anything that steers the kernel is asked for."""

import inspect
import shlex
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from ptile.api.kernel import Kernel
from ptile.api.pto_kernel import LoadedKernel, required
from ptile.api.python_kernel import PythonKernel
from ptile.cli import arrays
from ptile.errors import PtileError, printable
from ptile.ir.c_types import kind_of_type
from ptile.ir.expr import Var
from ptile.ir.program import BLOCK_IDX, BLOCK_NUM, SUBBLOCK_IDX, SUBBLOCK_NUM
from ptile.ir.steps import Read
from ptile.ir.tensor import ArrayParam

if TYPE_CHECKING:  # only those who read C++ pay for loading its reader
    from ptile.api.cpp_kernel import CppKernel
    from ptile.cpp.reader.debug_info import KernelParameter

_EXAMPLES = {"int": 64, "float": 1.0, "bool": True}  # for a message to show; they are never run


def _ask(names: Sequence[str], why: str, command: Sequence[str], example: Sequence[str], blocks: int) -> PtileError:
    line = shlex.join([*command, *example, *["--blocks", str(blocks)] * (blocks > 1)])
    listed = ", ".join(f"`{name}`" for name in names)
    return PtileError("operand", f"no value is given for {listed}{why}", f"choose your own, as in: {line}")


def completed(
    kernel: Kernel, words: Sequence[str], values: list[Any], blocks: int, command: Sequence[str]
) -> list[Any]:
    """All of a kernel's arguments, from the `values` that `words` gave. `command` is what stood before those."""
    if isinstance(kernel, LoadedKernel):
        return _for_file(kernel, words, values, blocks, command)
    if not isinstance(kernel, PythonKernel):
        return _for_cpp(kernel, words, values, blocks, command)
    rest = list(kernel._signature.parameters.values())[len(values) :]
    if names := [p.name for p in rest if p.default is inspect.Parameter.empty and p.kind < p.VAR_POSITIONAL]:
        why = " (a number, or an array such as randn:f32:64x128)"
        raise _ask(names, why, command, [*words, *map(str.upper, names)], blocks)
    return values


def _for_cpp(kernel: Kernel, words: Sequence[str], values: list[Any], blocks: int, command: Sequence[str]) -> list[Any]:
    if missing := cast("CppKernel", kernel)._parameters[len(values) :]:
        why = "; a pointer does not say how long its array is" * any(not p.scalar for p in missing)
        raise _ask([p.name for p in missing], why, command, [*words, *map(_example, missing)], blocks)
    return values


def _example(parameter: "KernelParameter") -> str:
    if parameter.members is not None:
        return f"{{{','.join(map(_example, parameter.members))}}}"
    if parameter.scalar:
        return str(_EXAMPLES[kind_of_type(parameter.scalar) or "int"]).lower()
    return f"{'randn' if parameter.dtype and parameter.dtype.is_float else 'zeros'}:{parameter.dtype or 'u8'}:8192"


def _for_file(
    kernel: LoadedKernel, words: Sequence[str], values: list[Any], blocks: int, command: Sequence[str]
) -> list[Any]:
    params = required(kernel._reading.program.params)
    scalars = [param for param in params if isinstance(param, Var)]
    only_numbers = len(values) <= len(scalars) and all(isinstance(value, int | float) for value in values)
    order = scalars if only_numbers else params
    given, spelled = dict(zip(order, values)), dict(zip(order, words))
    if len(given) == len(params):
        return values
    numbers = {p: given[p] if isinstance(given.get(p), int | float) else _EXAMPLES[p.kind] for p in scalars}
    made = _made_up(kernel, [p for p in params if isinstance(p, ArrayParam) and p not in given], numbers, blocks)
    spelled |= {p: f"{name}:{p.dtype}:{'x'.join(map(str, shape or (64, 128)))}" for p, (name, shape) in made.items()}
    example = [spelled.get(p) or str(numbers[p]).lower() for p in params]  # type: ignore[index]
    if missing := [param.name for param in order if param not in given]:
        why = f"; `{kernel._name}` takes {len(params)} arguments ({kernel._signature})"
        raise _ask(missing, why, command, example, blocks)
    if unsized := [param.name for param, (_, shape) in made.items() if shape is None]:
        raise _ask(unsized, ", whose size the file does not fix", command, example, blocks)
    if steering := [param.name for param in _steering(kernel, params) if param in made]:
        raise _ask(steering, ", whose contents decide a loop, a branch or an index", command, example, blocks)
    print(printable([f"note: using the arguments {' '.join(example)}"]), file=sys.stderr)
    for param, (name, shape) in made.items():
        given[param] = arrays.generated(name, param.dtype, shape or (), params.index(param))
    return [given[param] for param in params]


def _made_up(
    kernel: LoadedKernel, params: Sequence[ArrayParam], numbers: Mapping[Var, Any], blocks: int
) -> dict[ArrayParam, tuple[str, arrays.Shape | None]]:
    """A generator for each array, and the size that the file's views imply. Floats that are read are random."""
    from ptile.pto.reader.sizes import implied_shape, read_arrays

    known = {**numbers, BLOCK_IDX: blocks - 1, BLOCK_NUM: blocks, SUBBLOCK_IDX: 1, SUBBLOCK_NUM: 2}
    read = read_arrays(kernel._read(kernel._target)[1].lowered)
    random = {param for param in params if param in read and param.dtype.is_float and param.dtype.numpy_name}
    return {p: ("randn" if p in random else "zeros", implied_shape(kernel._reading, p, known)) for p in params}


def _steering(kernel: LoadedKernel, params: Sequence[ArrayParam | Var]) -> list[ArrayParam]:
    """The arrays of lengths, indices and conditions. Zeros there would skip loops, and hide what an index does.

    The search cannot tell tiles at one address apart, so floats count only where a scalar is read from them.
    """
    from ptile.check.relevance import relevant_steps

    tensors = [param for param in params if isinstance(param, ArrayParam)]
    steps = relevant_steps(kernel._read(kernel._target)[1].lowered, {param: param for param in tensors})
    found = {a.space for step in steps for a in step.reads if isinstance(step, Read) or not a.dtype.is_float}
    return [param for param in tensors if param in found]
