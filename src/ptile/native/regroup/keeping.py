"""Keeps the plans of one program, and decides when a launch is worth the making of another.

A plan serves every launch with the same *key*: its blocks, the geometry of its arrays, the numbers that its calls
depend on, and the contents of its tables. Making one takes as long as several launches, and many keys never come back.
"""

from collections import Counter
from collections.abc import Callable, Hashable
from typing import NamedTuple

from ptile.ir.arrays import Array
from ptile.native.regroup.plans import GroupPlan
from ptile.runtime.recent import Recent

_MOST_PLANS, _MOST_BYTES = 32, 64 << 20  # past either, all are dropped
_PATIENCE = 3  # the launch at which a key is planned, unless it was at its first
_LARGEST_TABLES = 1 << 20  # bytes, in a key
_LONGEST_WAIT = 64  # launches between two tries


def _is_due(launches: int) -> bool:
    """Whether to try again, at this number of launches since the last success."""
    return launches.bit_count() == 1 or launches % _LONGEST_WAIT == 0


class Planners(NamedTuple):
    """The ways to plan one launch.

    `quick` is cheap enough for a key that may never come back. `thorough` is told whether the key has recurred, in
    which case it may use more memory. With its plan, it says whether it could list the launch's calls.
    """

    quick: Callable[[], GroupPlan | None]
    thorough: Callable[[bool], tuple[GroupPlan | None, bool]] | None


class PlanKeeper:
    """`plans` has the plan for each key, or None if the key is known to have none.

    The first `eager` keys are planned at their first launch. Threads may share a keeper.
    """

    def __init__(self, eager: int) -> None:
        self.plans: dict[Hashable, GroupPlan | None] = {}
        self._launches: Counter[Hashable] = Counter()
        self._eager_left = eager
        self._tries = Recent[int]()
        self._contents: list[bytes] = []

    def sought(
        self, key: tuple[Hashable, ...], large: list[Array], kind: Hashable, planners: Planners
    ) -> GroupPlan | None:
        """For a key that is not in `plans`. It still lacks the `large` tables, which join it if they have not changed.

        Comparing those and planning quickly both take time. While they are in vain for launches of one `kind`, they
        are tried ever more rarely.
        """
        is_due = _is_due(self._tries.keep(kind, self._tries.get(kind, 0) + 1))
        if not large:
            plan = self._kept(key, planners if is_due else planners._replace(quick=lambda: None))
        elif not is_due:
            return None
        elif contents := self._unchanged(large):
            plan = self._kept((*key, *contents), planners)
        else:
            plan = planners.quick()
        if plan:
            self._tries.pop(kind, None)
        return plan

    def _unchanged(self, tables: list[Array]) -> list[bytes]:
        """Their contents if those are the same as last time, or else none. The old copies have their hashes cached."""
        if sum(map(len, tables)) > _LARGEST_TABLES:
            return []
        if (contents := [table.tobytes() for table in tables]) == (before := self._contents):
            return before
        self._contents = contents
        return []

    def _kept(self, key: Hashable, planners: Planners) -> GroupPlan | None:
        if key in self.plans:
            return self.plans.get(key)  # another thread may just have cleared them
        size = sum(plan.calls.nbytes for plan in list(self.plans.values()) if plan)
        if len(self._launches) >= _MOST_PLANS or size > _MOST_BYTES:
            self._launches.clear()
            self.plans.clear()
        self._launches[key] = launches = self._launches[key] + 1
        if not (plan := planners.quick()) and planners.thorough:
            recurs = launches >= _PATIENCE
            if not recurs and (launches > 1 or self._eager_left <= 0):
                return None
            self._eager_left -= 1
            plan, is_listed = planners.thorough(recurs)
            if not (is_listed or recurs):
                return None
        self.plans[key] = plan
        return plan
