"""What the whole-array operations share: their options, their arrays, and their `check`, `profile` and `emit`."""

import sys
from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ptile.api.compiled import EngineName, Format
from ptile.api.kernel import Kernel, checks_every_launch
from ptile.api.repeats import Repeat, Repeats, form_of, recorded
from ptile.errors import PtileError, at_call_site
from ptile.ir.arrays import UndefinedArray, host_array, is_tensor, share_memory
from ptile.machine.targets import TargetName
from ptile.native.pool import cores
from ptile.runtime.launch import begin_tensor_write

_BYTES_PER_BLOCK = 1 << 20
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


class _RepeatedPlan(NamedTuple):
    """A plan, in terms of a call's distinct arrays. If the result is not one of those, it is `fresh` and counts as the
    last. Each of the `tests` of the arrays' contents comes with the places of those among its arguments.
    """

    launch: Repeat
    tests: list[tuple[Callable[..., None], list[Any], dict[int, int]]]
    result: int
    fresh: Callable[[], NDArray[Any]] | None

    def run(self, arrays: list[NDArray[Any]]) -> NDArray[Any] | None:
        """The result, or None if these arrays need a plan of their own."""
        arrays = [*arrays, self.fresh()] if self.fresh else arrays
        with at_call_site():
            for test, given, places in self.tests:
                test(*[arrays[places[k]] if k in places else value for k, value in enumerate(given)])
            return arrays[self.result] if self.launch.run(arrays) else None


def _repeated(
    plan: LaunchPlan, blocks: int, threads: int | None, target: TargetName, arrays: list[NDArray[Any]]
) -> _RepeatedPlan | None:
    result = plan.result
    fresh = None if any(array is result for array in arrays) else partial(np.empty, result.shape, result.dtype)
    arrays = [*arrays, result] if fresh else arrays
    if not (launch := recorded(*plan.kernel._launch(plan.args, {}, blocks, target), threads, arrays)):
        return None
    numbers, tests = {id(array): k for k, array in enumerate(arrays)}, []
    for test in plan.tests:
        places = {k: numbers[id(value)] for k, value in enumerate(test.args) if type(value) is np.ndarray}
        tests.append((test.func, [None if k in places else value for k, value in enumerate(test.args)], places))
    return _RepeatedPlan(launch, tests, numbers[id(result)], fresh)


class Operation:
    """The type of every function in `ptile.kernels`. Calling one runs a tile kernel on whole NumPy or torch arrays.

    Besides its own parameters, it takes `engine` and `threads`, as `Kernel.run` does.
    """

    def __init__(self, plan: Callable[..., LaunchPlan]) -> None:
        update_wrapper(self, plan)
        self._plan = plan
        self._repeats = Repeats[_RepeatedPlan]()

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
        form, arrays = form_of((*args, *options.values(), threads), [*options])
        form = form if engine == "native" and not checks_every_launch() else None
        if (repeat := self._repeats.get(form)) and (result := repeat.run(arrays)) is not None:
            return result
        plan, target = self._planned(args, options)
        blocks = plan.blocks
        if plan.wants_few:
            blocks = min(blocks, threads if type(threads) is int and threads > 0 else cores())
        plan.kernel.run(*plan.args, blocks=blocks, engine=engine, threads=threads, target=target)
        if plan.repeats and form is not None:
            self._repeats.remember(form, partial(_repeated, plan, blocks, threads, target, arrays))
        return plan.result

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
