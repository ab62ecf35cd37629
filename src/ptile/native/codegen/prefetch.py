"""A stride predictor: guesses an access's next address from its past ones.

In two nested loops, an address moves by one step several times and then jumps. The predictor learns the step, the jump
and the period. A wrong guess only wastes a prefetch.
"""

from collections import defaultdict
from collections.abc import Hashable

from ptile.native.codegen.entry import EntryFunction
from ptile.native.codegen.routine import Routine

_LAST, _USUAL, _JUMP, _RUN, _PERIOD, _GUESS = _FIELDS = range(6)
_MOST_APART = 4


class Predictors:
    """Emits the calls of the stride predictor into the driver.

    Each access has its own state, unless many are `alike`, as in an unrolled loop.
    """

    def __init__(self, entry: EntryFunction) -> None:
        self._entry = entry
        self._states: dict[Hashable, list[int]] = defaultdict(list)

    def distance(self, address: str, alike: Hashable) -> str:
        """How many bytes further on an access that is now at `address` will be next time."""
        code, states = self._entry.code, self._states[alike]
        if len(states) < _MOST_APART:
            states.append(self._entry.layout.reserve(len(_FIELDS)))
        state = code.offset("%frame", states[-1], "i64")
        name = code.module.shared(_routine, lambda: _routine(Routine(code.module)))
        code.invoke(name, ("ptr", state), ("i64", code.as_word("ptr", address)))
        return code.word(state, _GUESS)


def _routine(code: Routine) -> str:
    state, address = code.parameter("ptr", 0), code.parameter("i64", 0)
    last, usual, jump, run, period = (code.word(state, field) for field in _FIELDS[:_GUESS])
    step = code.sub(address, last)
    jumps = code.all([code.compare("ne", step, usual), code.compare("ne", run, 0)])  # never twice running
    usual, jump, period = (
        code.select(jumps, usual, step),
        code.select(jumps, step, jump),
        code.select(jumps, run, period),
    )
    run = code.select(jumps, 0, code.add(run, 1))
    guess = code.select(code.compare("eq", run, period), jump, usual)
    for field, value in zip(_FIELDS, (address, usual, jump, run, period, guess)):
        code.set_word(state, field, value)
    return code.finish()
