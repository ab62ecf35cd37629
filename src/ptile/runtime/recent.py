"""A table for answers that launches ask for again."""

from collections.abc import Hashable
from typing import TypeVar

Answer = TypeVar("Answer")
_MOST_ANSWERS = 256


class Recent(dict[Hashable, Answer]):
    """A dict that starts afresh when it is full, so that a look-up keeps no account. Threads may share it."""

    def keep(self, key: Hashable, answer: Answer) -> Answer:
        if len(self) >= _MOST_ANSWERS and key not in self:
            self.clear()
        self[key] = answer
        return answer
