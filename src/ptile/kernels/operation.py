"""What the whole-array operations share: their options, their arrays, and their `check`, `profile` and `emit`."""

import sys
from collections.abc import Callable
from functools import update_wrapper
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ptile.api.kernel import Kernel
from ptile.errors import PtileError, call_site
from ptile.ir.arrays import host_array

_BYTES_PER_BLOCK = 1 << 20
_MOST_BLOCKS = 24  # the cores of the largest device


class LaunchPlan(NamedTuple):
    """One launch, and what the operation returns after it."""

    kernel: Kernel
    args: tuple[Any, ...]
    result: Any
    blocks: int = 1


class Operation:
    """A function on whole arrays. Beside its own parameters it takes `target`, `engine` and `threads`.

    It is made from a function that has the keyword `target` and returns a `LaunchPlan`.
    """

    def __init__(self, plan: Callable[..., LaunchPlan]) -> None:
        update_wrapper(self, plan)
        self._plan = plan

    def _planned(self, args: tuple[Any, ...], options: dict[str, Any]) -> tuple[Any, LaunchPlan, str]:
        try:
            plan = self._plan(*args, **options)
        except PtileError as error:
            raise error.at(call_site()) from None
        return plan.kernel, plan, options.get("target", "generic")

    def __call__(self, *args: Any, engine: str = "native", threads: int | None = None, **options: Any) -> Any:
        kernel, plan, target = self._planned(args, options)
        kernel.run(*plan.args, blocks=plan.blocks, engine=engine, threads=threads, target=target)
        return plan.result

    def check(self, *args: Any, **options: Any) -> Any:
        """Runs the operation under the checker, and returns the `Report`."""
        kernel, plan, target = self._planned(args, options)
        return kernel.check(*plan.args, blocks=plan.blocks, target=target)

    def profile(self, *args: Any, **options: Any) -> Any:
        """Runs the operation, and returns its `Profile`."""
        kernel, plan, target = self._planned(args, options)
        return kernel.profile(*plan.args, blocks=plan.blocks, target=target)

    def emit(self, format: str, *args: Any, **options: Any) -> Any:
        """The kernel that these arguments select, as `"pto"` or `"cpp"`."""
        kernel, plan, target = self._planned(args, options)
        return kernel.emit(format, *plan.args, target=target)


def as_numpy(array: Any) -> NDArray[Any]:
    """The same memory as a NumPy array, of the same dtype."""
    if isinstance(array, np.ndarray):
        return array
    host = host_array(array)
    return host.array.view(host.dtype.array)


def result_like(model: Any, shape: tuple[int, ...], out: Any = None) -> Any:
    """`out`, if it has this shape and the dtype of `model`; or without one, a new array of the same library."""
    if out is None:
        torch = sys.modules.get("torch")
        if torch and isinstance(model, torch.Tensor):
            return torch.empty(shape, dtype=model.dtype)
        return np.empty(shape, as_numpy(model).dtype)
    given, dtype = as_numpy(out), as_numpy(model).dtype
    if (given.shape, given.dtype) != (shape, dtype):
        message = f"`out` is {given.dtype} {given.shape}, and the result is {dtype} {shape}"
        raise PtileError("operand", message, "pass an array like the result, or leave `out` out")
    return out


def blocks_for(nbytes: int) -> int:
    """Enough blocks to share a large job between threads, and one for a small job."""
    return max(1, min(nbytes // _BYTES_PER_BLOCK, _MOST_BLOCKS))
