"""What the whole-array operations share: their options, their arrays, and their `check`, `profile` and `emit`."""

import sys
from collections.abc import Callable, Hashable
from functools import partial, update_wrapper
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ptile.api.compiled import EngineName, Format
from ptile.api.kernel import Kernel, checks_every_launch
from ptile.errors import PtileError, at_call_site
from ptile.ir.arrays import UndefinedArray, host_array, is_tensor, share_memory
from ptile.kernels.repeats import Repeat, form_of, recorded
from ptile.machine.targets import TargetName
from ptile.native.pool import cores
from ptile.runtime.launch import begin_tensor_write

_BYTES_PER_BLOCK = 1 << 20
_MOST_REPEATS = 256
_MOST_BLOCKS = 24  # the cores of the largest device


class LaunchPlan(NamedTuple):
    """One launch, and what the operation returns after it.

    If each block more makes the kernel's runs through memory shorter, it `wants_few`, and gets one for each thread.

    One that `repeats` serves for every call of the same form. Of the arrays' contents, it may depend only on the
    `tests` that it has passed, which are made again.
    """

    kernel: Kernel
    args: tuple[Any, ...]
    result: Any
    blocks: int = 1
    wants_few: bool = False
    repeats: bool = False
    tests: tuple[partial[None], ...] = ()


class Operation:
    """The type of every function in `ptile.kernels`. Calling one runs a tile kernel on whole NumPy or torch arrays.

    Besides its own parameters, it takes `engine` and `threads`, as `Kernel.run` does.
    """

    def __init__(self, plan: Callable[..., LaunchPlan]) -> None:
        update_wrapper(self, plan)
        self._plan = plan
        self._repeats: dict[Hashable, Repeat | Literal["seen once"] | None] = {}

    def __reduce__(self) -> str:
        return self._plan.__qualname__

    def _planned(
        self, args: tuple[Any, ...], options: dict[str, Any], writes: bool = True
    ) -> tuple[LaunchPlan, TargetName]:
        """The plan and its target. A plan sees plain arrays, so what they cannot carry is dealt with here."""
        with at_call_site():
            plan = self._plan(*args, **options)
            given = options.get("out")
            marked = [v for v in (*args, *options.values(), *_parts(given)) if type(v) is UndefinedArray]
            if marked:
                results = tuple(v.array if type(v) is UndefinedArray else v for v in _parts(plan.result))
                result = results if isinstance(plan.result, tuple) else results[0]
                plan = plan._replace(args=tuple(_with_role(arg, marked) for arg in plan.args), result=result)
            for array in _parts(plan.result) if writes else ():
                if type(array) is not np.ndarray and is_tensor(array):
                    begin_tensor_write("out", array)
        return plan, options.get("target", "generic")

    def __call__(self, *args: Any, engine: EngineName = "native", threads: int | None = None, **options: Any) -> Any:
        form, arrays = form_of((*args, *options.values(), *options, len(args), threads))
        form = form if engine == "native" and not checks_every_launch() else None
        if type(repeat := self._repeats.get(form)) is Repeat and (result := repeat.run(arrays, threads)) is not None:
            return result
        plan, target = self._planned(args, options)
        blocks = plan.blocks
        if plan.wants_few:
            blocks = min(blocks, threads if type(threads) is int and threads > 0 else cores())
        plan.kernel.run(*plan.args, blocks=blocks, engine=engine, threads=threads, target=target)
        if plan.repeats and form is not None:
            self._remember(form, plan._replace(blocks=blocks), target, arrays)
        return plan.result

    def _remember(self, form: Hashable, plan: LaunchPlan, target: TargetName, arrays: list[NDArray[Any]]) -> None:
        """A form is recorded when it is seen again, so that calls whose shapes keep changing pay nothing."""
        if len(self._repeats) >= _MOST_REPEATS:
            self._repeats.clear()
        if form not in self._repeats:
            self._repeats[form] = "seen once"
        elif self._repeats.get(form) == "seen once":
            compiled, launch = plan.kernel._launch(plan.args, {}, plan.blocks, target)
            self._repeats[form] = recorded(compiled, launch, arrays, plan.result, plan.tests)

    def check(self, *args: Any, **options: Any) -> Any:
        """Runs the operation under the checker, and returns the `Report`."""
        plan, target = self._planned(args, options)
        return plan.kernel.check(*plan.args, blocks=plan.blocks, target=target)

    def profile(self, *args: Any, **options: Any) -> Any:
        """Returns the operation's `Profile`."""
        plan, target = self._planned(args, options)
        return plan.kernel.profile(*plan.args, blocks=plan.blocks, target=target)

    def emit(self, format: Format, *args: Any, **options: Any) -> Any:
        """The kernel that these arguments select, as `"pto"` or `"cpp"`."""
        plan, target = self._planned(args, options, writes=False)
        return plan.kernel.emit(format, *plan.args, target=target)


def _parts(result: Any) -> tuple[Any, ...]:
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def _with_role(argument: Any, marked: list[UndefinedArray]) -> Any:
    """A kernel's argument, marked as the user marked the array that it is a view of."""
    for array in marked if isinstance(argument, np.ndarray) else ():
        if share_memory(argument, as_numpy(array)):
            return UndefinedArray(argument, array.role)
    return argument


def empty_like(model: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    """A new array of the library of `model`, and on its device."""
    if is_tensor(model):
        torch = sys.modules["torch"]
        return torch.empty(shape, dtype=getattr(torch, dtype.name), device=model.device)
    return np.empty(shape, dtype)


def as_numpy(array: Any) -> NDArray[Any]:
    """The same memory as a NumPy array, of the same dtype."""
    if isinstance(array, np.ndarray):
        return array
    host = host_array(array)
    return host.array.view(host.dtype.array)


def result_like(model: Any, shape: tuple[int, ...], out: Any = None) -> Any:
    """`out`, if it has this shape and the dtype of `model`; or without one, a new array of the same library."""
    if out is None:
        return empty_like(model, shape, as_numpy(model).dtype)
    given, dtype = as_numpy(out), as_numpy(model).dtype
    if (given.shape, given.dtype) != (shape, dtype):
        message = f"`out` is {given.dtype} {given.shape}, and the result is {dtype} {shape}"
        raise PtileError("operand", message, "pass an array like the result, or leave `out` out")
    return out


def blocks_for(nbytes: int) -> int:
    """Enough blocks to share a large job between threads, and one for a small job."""
    return max(1, min(nbytes // _BYTES_PER_BLOCK, _MOST_BLOCKS))
