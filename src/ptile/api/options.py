"""Keeps the options of a launch, such as `threads=`, apart from a kernel's parameters of the same names."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from ptile.errors import PtileError, blame_call_site, call_site

Method = TypeVar("Method", bound=Callable[..., Any])


def takes_options(method: Method) -> Method:
    """Marks a method whose keywords are both its own options and the arguments of a kernel.

    A keyword that could mean either is refused. One whose parameter is filled by position can only be the option. The
    kernel is the method's parameter `kernel`, or else `self`. Errors get the user's line, as with `at_call_site`.
    """
    parameters = inspect.signature(method).parameters.values()
    options = {p.name for p in parameters if p.kind == p.KEYWORD_ONLY}
    leading = [p.name for p in parameters if p.kind == p.POSITIONAL_ONLY]
    where = leading.index("kernel") if "kernel" in leading else 0

    @wraps(method)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        for name in kwargs:
            if name in options and 0 <= len(args) - len(leading) <= args[where]._positions.get(name, -1):
                message = f"`{name}=` is both an option of {method.__name__}() and a parameter of `{args[where]._name}`"
                raise PtileError("operand", message, "pass the parameter by position, or rename it", call_site())
            if name not in options and name not in args[where]._positions:
                from difflib import get_close_matches

                for meant in get_close_matches(name, options - args[where]._positions.keys(), 1, 0.8):
                    message = f"`{name}=` is no option of {method.__name__}(), and no parameter of the kernel"
                    raise PtileError("operand", message, f"did you mean `{meant}=`?", call_site())
        try:
            return method(*args, **kwargs)
        except PtileError as error:
            blame_call_site(error)
            raise

    return cast(Method, guarded)
