"""One run of a program: its arguments and its number of blocks."""

import sys
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from ptile.errors import Location, PtileError
from ptile.ir.arrays import HostArray, overlaps_itself
from ptile.ir.expr import Var
from ptile.ir.program import BLOCK_IDX, BLOCK_NUM, SUBBLOCK_IDX, SUBBLOCK_NUM, CoreKind, Program
from ptile.ir.tensor import ArrayParam


def begin_tensor_write(name: str, tensor: Any, written_at: Location | None = None) -> None:
    """Moves a torch tensor's version counter, as `copy_` does, so that autograd notices if it had saved the tensor."""
    torch = sys.modules["torch"]
    if tensor.requires_grad and torch.is_grad_enabled():
        message = f"`{name}` is written here, but it requires a gradient, and autograd cannot follow a kernel"
        raise PtileError("operand", message, "launch under torch.no_grad(), or pass tensor.detach()", written_at)
    if not tensor.is_inference():
        torch.autograd.graph.increment_version(tensor)
    elif not torch.is_inference_mode_enabled():
        message = f"`{name}` is written here, but it is an inference tensor"
        raise PtileError("operand", message, "launch under torch.inference_mode(), or pass a clone", written_at)


def check_writable(param: ArrayParam, argument: HostArray, written_at: Location | None) -> None:
    """Refuses an argument that cannot take the kernel's writes. A torch tensor then counts as written."""
    if not argument.array.flags.writeable:
        message = f"`{param.name}` is written here, but its array is read-only"
        raise PtileError("operand", message, "pass a writable array, such as a copy", written_at)
    if argument.geometry.crowded and overlaps_itself(argument.array):
        message = f"`{param.name}` is written here, but with the strides {argument.strides} its elements overlap"
        raise PtileError("operand", message, "pass an array with memory of its own, such as a copy", written_at)
    if argument.tensor is not None:
        begin_tensor_write(param.name, argument.tensor, written_at)


@dataclass(slots=True)
class Launch:
    """One run of a program. `arguments` has a `HostArray` or a number for each parameter of the program."""

    program: Program
    arguments: Sequence[Any]
    blocks: int

    def arrays(self) -> dict[ArrayParam, HostArray]:
        return {p: a for p, a in zip(self.program.params, self.arguments) if isinstance(p, ArrayParam)}

    def identity(self, block: int, subblock: int, subblocks: int) -> dict[Var, int]:
        """What one core is told about where it runs."""
        return {BLOCK_IDX: block, BLOCK_NUM: self.blocks, SUBBLOCK_IDX: subblock, SUBBLOCK_NUM: subblocks}

    def sizes(self) -> tuple[Hashable, ...]:
        """Equal for launches that differ only in where their arrays lie, and in what those hold."""
        return self.blocks, *[a.geometry if isinstance(a, HostArray) else repr(a) for a in self.arguments]

    def known_on(self, core: CoreKind | None) -> dict[Var, Any]:
        """The variables that are the same on every core of one kind."""
        return self.variables() | {BLOCK_NUM: self.blocks, SUBBLOCK_NUM: 1 + (core == "vector")}

    def variables(self) -> dict[Var, Any]:
        values: dict[Var, Any] = {}
        for param, argument in zip(self.program.params, self.arguments):
            if isinstance(param, Var):
                values[param] = argument
            else:
                values.update(zip(param.shape, argument.shape))
                values.update(zip(param.strides, argument.strides))
                values.update({param.low: argument.span[0], param.high: argument.span[1], param.dense: argument.dense})
        return values
