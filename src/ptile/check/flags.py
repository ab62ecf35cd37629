"""Flags, barriers and buffer tokens: each wait is paired with its signal, and misuse is reported."""

from collections import defaultdict, deque
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ptile.check.accesses import Visit
from ptile.check.causes import FLAG, FlagName, Journal, JournalEntry, spelled
from ptile.check.pipes import Pipes, Queue, Token, Wait
from ptile.check.report import CitedLine, Finding, Findings
from ptile.ir.steps import Order
from ptile.machine.enums import Pipe
from ptile.machine.targets import EVENT_IDS


class _Pending(NamedTuple):
    """A set that awaits its wait, or the other way round."""

    token: Token
    entry: JournalEntry


def _resembles(wanted: FlagName, raised: FlagName) -> bool:
    """Whether one slip turns one name into the other."""
    return sum(a != b for a, b in zip(wanted, raised)) == 1 or raised == (wanted[1], wanted[0], wanted[2])


@dataclass(slots=True)
class _Holder:
    """A pipe that has asked for a buffer token, and what its release will raise."""

    visit: Visit
    release: Token


class Flags:
    """The flags and buffer tokens of one core.

    The nth wait on a flag takes its nth set, whichever of the two comes first in the program.
    """

    def __init__(self, pipes: Pipes, journal: Journal, findings: Findings) -> None:
        self.pipes, self.journal, self.findings = pipes, journal, findings
        self.is_mismatched = False  # a wait never ends because its set names another flag
        self._doubled: dict[FlagName, set[Hashable]] = defaultdict(set)  # the keys of the findings of a second set
        self._raised: dict[FlagName, deque[_Pending]] = defaultdict(deque)
        self._wanted: dict[FlagName, deque[_Pending]] = defaultdict(deque)
        self._holders: dict[tuple[Pipe, int], _Holder] = {}
        self._last_release: dict[int, Token] = {}

    def order(self, step: Order, number: int, visit: Visit) -> None:
        pipe = step.pipes[0]
        if step.action == "set":
            self._set((pipe, step.pipes[1], number), visit)
        elif step.action == "wait":
            self._wait((pipe, step.pipes[1], number), visit)
        elif step.action == "handshake":
            self._shake((pipe, step.pipes[1], number), visit, step.amid)
        elif step.action == "get_buf":
            self._get(pipe, number, visit)
        elif step.action == "rls_buf":
            self._release(pipe, number, visit)
        elif pipe is Pipe.ALL:
            self.pipes.drain(visit)
        else:
            self.pipes.issue(pipe, Queue.complete_flushes if step.flushes else Queue.barrier, None)

    def _set(self, name: FlagName, visit: Visit) -> None:
        if raised := self._raised[name]:
            message = f"{FLAG.format(*name)} is set again before its wait, and a flag holds only one signal"
            fix = f"put {spelled('wait_flag', *name)} between them, or give each its own id"
            key = self._report(message, fix, name[:2], (raised[-1].entry.visit, "set"), (visit, "set again"))
            self._doubled[name].add(key)
        self.pipes.issue(name[0], Queue.release, self._paired("set", name, visit))

    def _wait(self, name: FlagName, visit: Visit) -> None:
        self.pipes.issue(name[1], Queue.acquire, Wait(self._paired("wait", name, visit), visit, (FLAG, *name)))

    def _paired(self, action: Literal["set", "wait"], name: FlagName, visit: Visit) -> Token:
        """The token that this set or wait shares with its partner, which may be yet to come."""
        own, others = (self._raised, self._wanted) if action == "set" else (self._wanted, self._raised)
        entry = self.journal.note(action, name[0] if action == "set" else name[1], visit)
        entry.flag = name
        if not others[name]:
            own[name].append(_Pending(token := Token(), entry))
            return token
        token, entry.partner = others[name].popleft()
        entry.partner.partner = entry
        return token

    def _shake(self, name: FlagName, visit: Visit, amid: bool) -> None:
        """A set and a wait inside an instruction. They need the flag to be idle, and then order the pipes as any do."""
        if raised := self._raised.get(name):
            self._report_collision(name, (raised[-1].entry.visit, "set"), visit)
        elif wanted := self._wanted.get(name):
            self._report_collision(name, (wanted[0].entry.visit, "waited for"), visit)
        if not amid:
            self.pipes.issue(name[0], Queue.release, token := Token())
            self.pipes.issue(name[1], Queue.acquire, Wait(token, visit, (FLAG, *name)))

    def _report_collision(self, name: FlagName, pending: tuple[Visit, str], visit: Visit) -> None:
        message = f"{visit.site.name} uses {FLAG.format(*name)} inside, while the kernel is using that flag"
        fix = f"give the kernel's flag another id, or complete its set and its wait before the {visit.site.name}"
        self._report(message, fix, name[:2], pending, (visit, "used by PTO's library"))

    def _get(self, pipe: Pipe, number: int, visit: Visit) -> None:
        if holder := self._holders.get((pipe, number)):
            message = f"{pipe} asks for buffer token {number}, which it already holds"
            fix = f'put rls_buf("{pipe}", {number}) between them'
            self._report(message, fix, (pipe,), (holder.visit, "taken"), (visit, "asked for again"))
        if previous := self._last_release.get(number):
            self.pipes.issue(pipe, Queue.acquire, Wait(previous, visit, ("buffer token {}", number)))
        self._last_release[number] = Token()
        self._holders[pipe, number] = _Holder(visit, self._last_release[number])

    def _release(self, pipe: Pipe, number: int, visit: Visit) -> None:
        if holder := self._holders.pop((pipe, number), None):
            self.pipes.issue(pipe, Queue.release, holder.release)
        else:
            message = f"{pipe} releases buffer token {number}, which it does not hold"
            self._report(message, f'put get_buf("{pipe}", {number}) before it', (pipe,), (visit, "released"))

    def _report_mismatches(self) -> None:
        """A wait without a set, beside a set without a wait that has nearly the same name, is one fault."""
        for wanted, waits in self._wanted.items():
            alike = [name for name, sets in self._raised.items() if sets and _resembles(wanted, name)]
            if waits and alike:
                name = max(alike, key=lambda name: name[:2] == wanted[:2])
                self._report_mismatch(waits[0].entry, self._raised.pop(name)[0].entry)

    def _report_mismatch(self, wait: JournalEntry, raised: JournalEntry) -> None:
        self.is_mismatched = True
        for key in self._doubled[raised.flag]:
            self.findings.by_key.pop(key, None)
        wanted, name = FLAG.format(*wait.flag), FLAG.format(*raised.flag)
        message = f"{wait.pipe} waits for {wanted}, which never comes, while nothing waits for {name}"
        labels = [wait.visit.label(f"{wait.pipe} waits for {wanted}"), raised.visit.label(f"{name} is set")]
        fix = (
            f"a set and its wait name the same pipes and id: change the wait to {spelled('wait_flag', *raised.flag)},"
            f" or the set to {spelled('set_flag', *wait.flag)}"
        )
        finding = Finding("deadlock", message, labels, fix, pipes=(str(wait.pipe),))
        self.findings.add(("mismatch", wait.visit.site.key, raised.visit.site.key), lambda: finding)

    def finish(self) -> None:
        self._report_mismatches()
        for name, raised in self._raised.items():
            if raised:
                message = (
                    f"{FLAG.format(*name)} is still set when the kernel ends, so the next kernel would find it set"
                )
                fix = f"add {spelled('wait_flag', *name)} at the end, or drop the set"
                self._report(message, fix, name[:2], (raised[-1].entry.visit, "last set"))
        for (pipe, number), holder in self._holders.items():
            message = f"{pipe} still holds buffer token {number} when the kernel ends"
            self._report(message, f'add rls_buf("{pipe}", {number})', (pipe,), (holder.visit, "taken"))

    def mention(self, name: FlagName) -> None:
        """Counts a flag as used."""
        self._raised[name], self._wanted[name] = deque(), deque()

    def free_id(self, source: str, destination: str) -> int:
        """An id that this core has not used between these pipes so far, if there is one."""
        used = {number for *pair, number in (*self._raised, *self._wanted) if pair == [source, destination]}
        return min(set(range(EVENT_IDS)) - used, default=0)

    def _report(self, message: str, fix: str, pipes: tuple[Pipe, ...], *visits: tuple[Visit, str]) -> Hashable:
        def describe() -> Finding:
            labels: list[CitedLine] = [visit.label(text) for visit, text in visits]
            return Finding("flag", message, labels, fix, pipes=tuple(map(str, pipes)))

        self.findings.add(key := ("flag", pipes, *((visit.site.key, text) for visit, text in visits)), describe)
        return key
