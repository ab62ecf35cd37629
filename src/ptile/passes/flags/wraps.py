"""Shows that an index which is wrapped to a C type, such as `i32(first + 64 * trip)`, never wraps round.

Its span cannot show that when the number of trips is unknown, but the bounds check of the access can. If the index
moves by at most half of the type's range in each trip, it cannot wrap without first being negative, which the check
refuses. So in a run that passes its checks, the index is `i32(first) + 64 * trip`. The argument needs the check to be
made in every trip, or else in none.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ptile.analysis.polynomials import WRAPS
from ptile.ir.access import Access
from ptile.ir.steps import ExpandedCall
from ptile.passes.flags.forms import Atom, Form, Forms


class CountedLoop(NamedTuple):
    """A `for` loop: the atom that counts its trips, and the atoms that decide whether it takes any."""

    trip: Atom
    deciding: list[Atom]


def start_of(start: Form, access: Access, issue: ExpandedCall, loops: Sequence[CountedLoop], forms: Forms) -> Form:
    """The first byte of an access, whose base is `start`, without the wraps that cannot change it.

    `loops` are those round it, from the outside in, with no branch inside the first.
    """
    if not any(atom.op in WRAPS for atom in start.atoms):
        return start
    checked = _natural([forms(check.condition) for check in issue.checks], [forms(count) for count in access.shape])

    def unwrapped(atom: Atom) -> Form | None:
        if atom.op not in WRAPS or atom not in checked:
            return None
        deciding = list(checked[atom])
        for trip, more in reversed(loops):
            if step := atom.args[0].terms.get((trip,), 0):
                first, moved = atom.args[0] - Form.of(trip) * step, Form.of(trip) * step
                is_steady = all(len(other.nest) < len(trip.nest) for other in (*first.atoms, *deciding))
                is_slow = abs(step) <= 1 << WRAPS[atom.op] - 1
                return forms.wrap(atom.op, first) + moved if is_steady and is_slow else None
            deciding += more
        return None

    return start.substituted(unwrapped)


def _parts(condition: Form, joint: str) -> Iterator[Atom | None]:
    """The tests that `and`, or `or`, joins into a condition. None stands for one that is no atom."""
    atom = condition.sole
    yield from (part for arg in atom.args for part in _parts(arg, joint)) if atom and atom.op == joint else (atom,)


def _equated(test: Atom | None) -> tuple[Atom | None, int | None]:
    return (test.args[0].sole, test.args[1].constant) if test and test.op == "eq" else (None, None)


def _natural(conditions: list[Form], counts: list[Form]) -> dict[Atom, list[Atom]]:
    """The atoms that the conditions keep from being negative, each with the sizes whose being 0 would excuse it.

    A view is not checked if it is empty. That is no matter if the size is a factor of one of the access's counts, as
    the access is then empty too, or if another condition keeps the size from being 0.
    """
    required = [test for condition in conditions for test in _parts(condition, "and") if test]
    nonzero = {size for size, number in map(_equated, required) if size and number}
    factors = {atom for count in counts for atom in count.atoms if all(atom in term for term in count.terms)}
    found: dict[Atom, list[Atom]] = {}
    for requirement in required:
        inside, *excuses = _parts(Form.of(requirement), "or")
        sizes = [size if number == 0 else None for size, number in map(_equated, excuses)]
        if inside and all(size in nonzero or size in factors for size in sizes):
            for test in _parts(Form.of(inside), "and"):
                if test and test.op == "le" and test.args[0].constant == 0 and (index := test.args[1].sole):
                    found[index] = [size for size in sizes if size and size not in nonzero]
    return found
