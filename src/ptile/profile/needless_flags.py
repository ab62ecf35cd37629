"""Finds the lines whose flags and barriers order nothing, from the `credits` that each has earned."""

from collections import defaultdict

from ptile.errors import Location
from ptile.ir.program import Call, Program, walk
from ptile.ir.steps import ExpandedCall, Order

Line = tuple[str, int]  # a file, and a line of it


class Verdicts:
    """Which flags and barriers a launch needs. A set and the waits that take it are needed, or needless, together."""

    def __init__(self) -> None:
        self.partners: dict[ExpandedCall, set[ExpandedCall]] = defaultdict(set)
        self.needed: set[ExpandedCall] = set()

    def pair(self, issue: ExpandedCall, partner: ExpandedCall | None) -> None:
        """A set, a wait or a barrier has run, and has met this other end of its flag, if any."""
        partners = self.partners[issue]
        if partner:
            partners.add(partner)
            self.partners[partner].add(issue)

    def removable(self, source: Program) -> dict[ExpandedCall, Location]:
        """The flags and barriers that order nothing and that the author can delete, each with the line to delete.

        A line may stand for many calls: it is in a helper or an unrolled loop, or it calls a helper or a TileOp. It can
        go only if all of them can, so never if one does other work, was not reached, or has a partner that must stay.
        `source` is the program as written, which lacks the flags that ptile added.
        """
        lines = {stmt: _lines(stmt) for stmt in walk(source.body) if isinstance(stmt, Call)}
        calls_at: dict[Line, list[Call]] = defaultdict(list)
        for call, own in lines.items():
            for line in own:
                calls_at[line].append(call)
        partners: dict[Call, set[Call]] = defaultdict(set)
        for issue, others in self.partners.items():
            partners[issue.call].update(other.call for other in others)

        pending = [issue.call for issue in self.needed] + [call for call in lines if call not in partners]
        pending += [call for call in partners if not lines.get(call)]
        pending += [issue.call for issue in self.partners if not all(isinstance(step, Order) for step in issue.steps)]
        staying: set[Call] = set()
        while pending:
            if (call := pending.pop()) in staying:
                continue
            staying.add(call)
            pending += partners.get(call, ())
            for line in list(lines.get(call, ())):
                for other in calls_at.pop(line, ()):
                    del lines[other][line]
                    pending += [] if lines[other] else [other]
        return {issue: next(iter(lines[issue.call].values())) for issue in self.partners if issue.call not in staying}


def _lines(call: Call) -> dict[Line, Location]:
    """The lines whose deletion would delete this call: its own, and then its callers'."""
    return {(place.file, place.line): place for place in call.location.chain()} if call.location else {}
