"""Flags, barriers and buffer tokens: each wait is paired with its signal, and misuse is reported."""

from __future__ import annotations

from collections import defaultdict, deque
from dataclasses import dataclass

from ptile.check.accesses import Visit
from ptile.check.pipes import Pipes, Queue, Token, Wait
from ptile.check.report import CitedLine, Finding, Findings
from ptile.ir.steps import Order
from ptile.machine.enums import Pipe
from ptile.machine.targets import EVENT_IDS

Name = tuple[Pipe, Pipe, int]
_FLAG = "flag {}->{} id {}"


def _spelled(function: str, name: Name) -> str:
    return f'{function}("{name[0]}", "{name[1]}", {name[2]})'


@dataclass(slots=True)
class _Holder:
    """A pipe that has asked for a buffer token, and what its release will raise."""

    visit: Visit
    release: Token


class Flags:
    """Of one core. The nth wait on a flag takes its nth set, whichever of the two comes first in the program."""

    def __init__(self, pipes: Pipes, findings: Findings) -> None:
        self.pipes, self.findings = pipes, findings
        self._raised: dict[Name, deque[tuple[Token, Visit]]] = defaultdict(deque)
        self._wanted: dict[Name, deque[tuple[Token, Visit]]] = defaultdict(deque)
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

    def _set(self, name: Name, visit: Visit) -> None:
        if wanted := self._wanted[name]:
            token = wanted.popleft()[0]
        else:
            if raised := self._raised[name]:
                message = f"{_FLAG.format(*name)} is set again before its wait, and a flag holds only one signal"
                fix = f"put {_spelled('wait_flag', name)} between them, or give each its own id"
                self._report(message, fix, name[:2], (raised[-1][1], "set"), (visit, "set again"))
            raised.append((token := Token(), visit))
        self.pipes.issue(name[0], Queue.release, token)

    def _wait(self, name: Name, visit: Visit) -> None:
        if raised := self._raised[name]:
            token = raised.popleft()[0]
        else:
            self._wanted[name].append((token := Token(), visit))
        self.pipes.issue(name[1], Queue.acquire, Wait(token, visit, (_FLAG, *name)))

    def _shake(self, name: Name, visit: Visit, amid: bool) -> None:
        """A set and a wait inside an instruction. They need the flag to be idle, and then order the pipes as any do."""
        if raised := self._raised.get(name):
            self._report_collision(name, (raised[-1][1], "set"), visit)
        elif wanted := self._wanted.get(name):
            self._report_collision(name, (wanted[0][1], "waited for"), visit)
        if not amid:
            self.pipes.issue(name[0], Queue.release, token := Token())
            self.pipes.issue(name[1], Queue.acquire, Wait(token, visit, (_FLAG, *name)))

    def _report_collision(self, name: Name, pending: tuple[Visit, str], visit: Visit) -> None:
        message = f"{visit.site.name} uses {_FLAG.format(*name)} inside, while the kernel is using that flag"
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

    def finish(self) -> None:
        for name, raised in self._raised.items():
            if raised:
                message = (
                    f"{_FLAG.format(*name)} is still set when the kernel ends, so the next kernel would find it set"
                )
                fix = f"add {_spelled('wait_flag', name)} at the end, or drop the set"
                self._report(message, fix, name[:2], (raised[-1][1], "last set"))
        for (pipe, number), holder in self._holders.items():
            message = f"{pipe} still holds buffer token {number} when the kernel ends"
            self._report(message, f'add rls_buf("{pipe}", {number})', (pipe,), (holder.visit, "taken"))

    def free_id(self, source: str, destination: str) -> int:
        """An id that this core has not used between these pipes so far, if there is one."""
        used = {number for *pair, number in (*self._raised, *self._wanted) if pair == [source, destination]}
        return min(set(range(EVENT_IDS)) - used, default=0)

    def _report(self, message: str, fix: str, pipes: tuple[Pipe, ...], *visits: tuple[Visit, str]) -> None:
        def describe() -> Finding:
            labels: list[CitedLine] = [visit.label(text) for visit, text in visits]
            return Finding("flag", message, labels, fix, pipes=tuple(map(str, pipes)))

        self.findings.add(("flag", pipes, *((visit.site.key, text) for visit, text in visits)), describe)
