"""Repeats the launch of an operation on other arrays of the same form, without planning it again.

A model makes the same few calls for every token, and planning one takes longer than running it. Its launch depends
only on the call's *form*: the shape, strides and dtype of each array, and the other arguments. That holds while the
arrays that it writes lie apart from the rest, which is tested each time.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ptile.api.compiled import Compiled
from ptile.errors import at_call_site
from ptile.ir.arrays import HostArray, MovedArray, address_of, host_array
from ptile.runtime.launch import Launch

_PLAIN = frozenset({type(None), bool, int, float, str})
Array = NDArray[Any]


def form_of(values: Sequence[Any]) -> tuple[Hashable | None, list[Array]]:
    """The form, which is None unless they are all NumPy arrays and plain values; and the distinct arrays."""
    form: list[Any] = []
    arrays: list[Array] = []
    numbers: dict[int, int] = {}
    for value in values:
        if (kind := type(value)) is np.ndarray:
            if (number := numbers.setdefault(id(value), len(arrays))) == len(arrays):
                arrays.append(value)
            form += number, value.shape, value.strides, value.dtype, value.flags.writeable
        elif kind in _PLAIN:
            form += kind, value
        else:
            return None, []
    return tuple(form), arrays


class _View(NamedTuple):
    """A kernel's array, which starts `offset` bytes into the call's array number `source`."""

    source: int
    offset: int
    model: HostArray


class Repeat(NamedTuple):
    """A launch, in terms of a call's arrays. If the result is not one of those, it is `fresh` and counts as the last.

    `apart` has the pairs of arrays that must not meet, with the distances between them at which they would. Each of the
    `tests` of the arrays' contents comes with the places of those among its arguments.
    """

    compiled: Compiled
    blocks: int
    parts: list[Any]
    apart: list[tuple[int, int, int, int]]
    tests: list[tuple[Callable[..., None], list[Any], dict[int, int]]]
    result: int
    fresh: Callable[[], Array] | None

    def run(self, arrays: list[Array], threads: int | None) -> Array | None:
        """The result, or None if these arrays need a plan of their own."""
        arrays = [*arrays, self.fresh()] if self.fresh else arrays
        addresses = [*map(address_of, arrays)]
        for first, second, low, high in self.apart:
            if low < addresses[second] - addresses[first] < high:
                return None
        arguments = [
            MovedArray(part.model, addresses[part.source] + part.offset, arrays[part.source])
            if type(part) is _View
            else part
            for part in self.parts
        ]
        with at_call_site():
            for test, given, places in self.tests:
                test(*[arrays[places[k]] if k in places else value for k, value in enumerate(given)])
            self.compiled.native.run(Launch(self.compiled.program, arguments, self.blocks), threads)
        return arrays[self.result]


def recorded(
    compiled: Compiled, launch: Launch, arrays: list[Array], result: Array, tests: Sequence[partial[None]]
) -> Repeat | None:
    """None if the arrays overlap, or if the kernel has one that is not a view of exactly one of them."""
    fresh = None if any(array is result for array in arrays) else partial(np.empty, result.shape, result.dtype)
    arrays = [*arrays, result] if fresh else arrays
    sources, numbers = [*map(host_array, arrays)], {id(array): k for k, array in enumerate(arrays)}
    parts = list(launch.arguments)
    for position, part in enumerate(parts):
        if isinstance(part, HostArray):
            holders = [k for k, source in enumerate(sources) if _lies_in(part, source)]
            if len(holders) != 1:
                return None
            parts[position] = _View(holders[0], part.address - sources[holders[0]].address, MovedArray(part, 0, None))
    apart = [
        (j, k, sources[j].span[0] - other.span[1], sources[j].span[1] - other.span[0])
        for j in {parts[position].source for position, _, _ in compiled.outputs}
        for k, other in enumerate(sources)
        if j != k
    ]
    if any(low < sources[k].address - sources[j].address < high for j, k, low, high in apart):
        return None
    unbound = []
    for test in tests:
        places = {k: numbers[id(value)] for k, value in enumerate(test.args) if type(value) is np.ndarray}
        unbound.append((test.func, [None if k in places else value for k, value in enumerate(test.args)], places))
    return Repeat(compiled, launch.blocks, parts, apart, unbound, numbers[id(result)], fresh)


def _lies_in(part: HostArray, whole: HostArray) -> bool:
    distance = part.address - whole.address
    return whole.span[0] <= distance + part.span[0] < distance + part.span[1] <= whole.span[1]
