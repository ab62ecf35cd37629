"""Repeats a call's launch on other arrays of the same form, without reading the arguments again.

Programs make the same few calls over and over, and preparing a short launch takes longer than running it. The launch
depends only on the call's *form*: the shape, strides and dtype of each array, and the other arguments. That holds while
the arrays that it writes lie apart from the rest, which is tested each time.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, Literal, TypeVar

import numpy as np

from ptile.api.compiled import Compiled
from ptile.ir.arrays import Array, HostArray, address_of, host_array
from ptile.runtime.launch import Launch
from ptile.runtime.recent import Recent

_PLAIN = frozenset({type(None), bool, int, str})
Kept = TypeVar("Kept")
# In tenths of a microsecond:
_SAVED = 50  # what a repeat saves
_WASTED = 100  # what it costs to work out a form that has no repeat
_SPARED = 1  # what any call can spare for that
_MOST_CREDIT = 64 * _WASTED


class Repeats(Recent[Kept | Literal[False] | None]):
    """What has been recorded for each form: False if it has been seen once, and None if it cannot be repeated."""

    def remember(self, form: Hashable, record: Callable[[], Kept | None]) -> None:
        """A form is recorded when it is seen again, so that calls whose shapes keep changing pay little."""
        if form not in self:
            self.keep(form, False)
        elif self.get(form) is False:
            self.keep(form, record())


def form_of(values: Sequence[Any], options: Sequence[Hashable]) -> tuple[Hashable | None, list[Array]]:
    """The form, which is None unless the values are all NumPy arrays or plain; and the distinct arrays."""
    form: list[Any] = [len(values), *options]
    arrays: list[Array] = []
    numbers: dict[int, int] = {}
    for value in values:
        if (kind := type(value)) is np.ndarray:
            if (number := numbers.setdefault(id(value), len(arrays))) == len(arrays):
                arrays.append(value)
            form += number, value.shape, value.strides, value.dtype, value.flags.num
        elif kind in _PLAIN:
            form += kind, value
        elif kind is float:
            form += kind, value or repr(value)  # the two zeros are equal
        elif kind is tuple and {int}.issuperset(map(type, value)):
            form += kind, value
        else:
            return None, []
    return tuple(form), arrays


class Repeat:
    """A launch, in terms of a call's distinct arrays.

    `apart` has the pairs of those that must not meet, with the distances between them at which they would.
    """

    def __init__(
        self,
        compiled: Compiled,
        launch: Launch,
        threads: int | None,
        places: dict[int, tuple[int, int]],
        apart: list[tuple[int, int, int, int]],
    ) -> None:
        self.compiled, self._apart = compiled, apart
        self._launch = compiled.native.movable(launch, places, threads)

    def run(self, arrays: list[Array]) -> bool:
        """Whether the launch serves for these arrays. If so, it is made."""
        addresses = [*map(address_of, arrays)]
        for first, second, low, high in self._apart:
            if low < addresses[second] - addresses[first] < high:
                return False
        self._launch.run(addresses, arrays)
        return True


def recorded(compiled: Compiled, launch: Launch, threads: int | None, arrays: list[Array]) -> Repeat | None:
    """None if the arrays overlap, or if the kernel has one that is not a view of exactly one of them."""
    sources, places = [*map(host_array, arrays)], {}
    for position, part in enumerate(launch.arguments):
        if isinstance(part, HostArray):
            holders = [k for k, source in enumerate(sources) if _lies_in(part, source)]
            if len(holders) != 1:
                return None
            places[position] = holders[0], part.address - sources[holders[0]].address
    apart = [
        (j, k, sources[j].span[0] - other.span[1], sources[j].span[1] - other.span[0])
        for j in {places[position][0] for position, _, _ in compiled.outputs}
        for k, other in enumerate(sources)
        if j != k
    ]
    if any(low < sources[k].address - sources[j].address < high for j, k, low, high in apart):
        return None
    return Repeat(compiled, launch, threads, places, apart)


def _lies_in(part: HostArray, whole: HostArray) -> bool:
    distance = part.address - whole.address
    return whole.span[0] <= distance + part.span[0] < distance + part.span[1] <= whole.span[1]


class KernelRepeats:
    """The repeats of one kernel's launches.

    Working out a form that never comes back, as where a number counts up, only slows its launch. So the kernel has a
    *credit* of time, and looks for repeats only while some is left. Each repeat adds what it saved, each search in vain
    takes what it cost, and every call adds a little, so that the search is never given up for good.
    """

    def __init__(self) -> None:
        self._table, self._credit = Repeats[Repeat](), _MOST_CREDIT

    def are_worth_trying(self) -> bool:
        self._credit += _SPARED
        return self._credit > 0

    def run(
        self,
        values: Sequence[Any],
        options: Sequence[Hashable],
        threads: int | None,
        prepare: Callable[[], tuple[Compiled, Launch]],
    ) -> None:
        """Repeats a launch for a call with these arguments and options, or else makes the one from `prepare`."""
        form, arrays = form_of(values, options)
        if repeat := self._table.get(form):
            if not repeat.compiled.is_current():
                self._table.pop(form, None)
            elif repeat.run(arrays):
                self._credit += _SAVED
                return
        self._credit = min(self._credit, _MOST_CREDIT) - _WASTED
        compiled, launch = prepare()
        compiled.native.run(launch, threads)
        if form is not None and _passes_on(values, launch):
            self._table.remember(form, partial(recorded, compiled, launch, threads, arrays))


def _passes_on(values: Sequence[Any], launch: Launch) -> bool:
    """Whether the launch has just the call's arrays, so that none was read as a constant, a number or a struct."""
    given = [id(value) for value in values if type(value) is np.ndarray]
    return sorted(given) == sorted(id(each.array) for each in launch.arguments if isinstance(each, HostArray))
