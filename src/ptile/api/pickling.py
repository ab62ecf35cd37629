"""Sends a Python kernel to another process: its function and its options, and nothing that was compiled."""

import io
import linecache
import pickle
import sys
from functools import lru_cache, reduce
from types import FunctionType
from typing import Any

import cloudpickle

from ptile.api.kernel import parse_sync
from ptile.api.python_kernel import PythonKernel
from ptile.isa.declare.table import TABLE, Instruction
from ptile.machine import targets


def _is_importable(kernel: PythonKernel) -> bool:
    """A script does not count: its kernel may be made under `if __name__ == "__main__":`, or after a fork."""
    module, path = sys.modules.get(kernel.__module__), kernel.__wrapped_kernel__.__qualname__.split(".")
    found: object = reduce(lambda owner, name: getattr(owner, name, None), path, module)
    return found is kernel and kernel.__module__ not in ("__main__", "__mp_main__")


class _KernelPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Writes the kernels that a function refers to into the same stream, so that one may refer to itself."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Instruction):
            return _instruction, (value.name,)
        if not isinstance(value, PythonKernel) or _is_importable(value):
            return super().reducer_override(value)
        function = value.__wrapped_kernel__
        state = function, value._target.name, value._sync, linecache.getlines(function.__code__.co_filename)
        return object.__new__, (PythonKernel,), state, None, None, _restore


def _instruction(name: str) -> Instruction[...]:
    return TABLE[name]


def _restore(kernel: PythonKernel, state: tuple[FunctionType, str, str, list[str]]) -> None:
    function, target, sync, lines = state
    file = function.__code__.co_filename
    if not linecache.getlines(file):  # a notebook's cell
        linecache.cache[file] = (sum(map(len, lines)), None, lines, file)
    PythonKernel.__init__(kernel, function, targets.parse(target), parse_sync(sync))


@lru_cache(maxsize=64)
def _unpickled(data: bytes) -> Any:
    """A pool sends the kernel with every task, and it is compiled for the first alone."""
    return pickle.loads(data)


def reduced(kernel: PythonKernel) -> str | tuple[Any, ...]:
    """The kernel's `__reduce__`: its name if another process can import it, and otherwise its function by value."""
    if _is_importable(kernel):
        return kernel.__wrapped_kernel__.__qualname__
    _KernelPickler(stream := io.BytesIO()).dump(kernel)
    return _unpickled, (stream.getvalue(),)
