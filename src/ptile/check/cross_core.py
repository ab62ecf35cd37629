"""Signals between cores: the order that they give, flags that overflow or are left over, and deadlocks."""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ptile.check.accesses import Visit
from ptile.check.pipes import MAX_QUEUED, Clock, Pipes, Queue, Token, Wait
from ptile.check.report import Finding, Findings
from ptile.ir.analysis import steps_in
from ptile.ir.ranks import Poll
from ptile.ir.steps import Await, Signal
from ptile.machine.enums import Pipe
from ptile.passes.cores import core_kinds
from ptile.runtime.launch import Launch
from ptile.runtime.scheduler import CrossCoreFlag, Request

COUNTER_LIMIT = 15  # a cross-core flag is a 4-bit counter
STALL_NOTE = f"{MAX_QUEUED} instructions were issued behind it, so the check stopped there"
_LISTED = 2  # of the cores that wait where another does


@dataclass(slots=True, eq=False)
class SentSignal:
    """One core's signal. `first` is the first slot of its block, and `meeting` is shared by all who wait for it."""

    token: Token
    visit: Visit
    step: Signal
    first: int
    meeting: Token | None = None


def awaited_flag(step: Await, number: int) -> tuple[str, int]:
    if isinstance(step, Poll):
        return str(step), number
    return "intra-block flag {}" if step.from_peer else "cross-core flag {}", number


class Meetings:
    """Applies cross-core signals to the vector clocks: work before a signal precedes work after the wait that takes it.

    `slots` is the length of a clock that covers all blocks.
    """

    def __init__(self, slots: int, findings: Findings) -> None:
        self.slots, self.findings = slots, findings

    def send(self, pipes: Pipes, step: Signal, visit: Visit) -> SentSignal:
        sent = SentSignal(Token(), visit, step, pipes.scalar.first)
        pipes.issue(step.pipe, Queue.release, sent.token)
        return sent

    def receive(self, pipes: Pipes, step: Await, number: int, signals: list[SentSignal], visit: Visit) -> None:
        what = awaited_flag(step, number)
        if signals[0].step.audience in ("kind", "all"):
            pipes.issue(step.pipe, self._meet, (signals, visit, what))
        else:
            for sent in signals:
                pipes.issue(step.pipe, Queue.acquire, Wait(sent.token, visit, what))

    def _meet(self, queue: Queue, wait: tuple[list[SentSignal], Visit, tuple[str, int]]) -> None:
        """Waits for cores of every block. Their clocks are merged once, so the cost is linear in their number."""
        signals, visit, what = wait
        if signals[0].meeting is None:
            if late := next((sent for sent in signals if sent.token.clock is None), None):
                queue.pending.appendleft((self._meet, wait))
                queue.acquire(Wait(late.token, visit, what, joins=False))
                return
            far = np.zeros(self.slots, np.int64)
            clocks = [(sent.first, sent.token.clock) for sent in signals if sent.token.clock]
            for earlier in {id(clock.far): clock.far for _, clock in clocks if clock.far is not None}.values():
                np.maximum(far, earlier, out=far)
            for first, clock in clocks:
                np.maximum(part := far[first : first + len(clock.near)], clock.near, out=part)
            signals[0].meeting = Token(Clock([0] * len(queue.clock.near), far))
        queue.acquire(Wait(signals[0].meeting, visit, what))

    def left_over(self, flags: dict[CrossCoreFlag, deque[list[SentSignal]]]) -> None:
        """Shipped kernels leave credits behind, so this is a warning."""
        for flag, counts in flags.items():
            if not (sent := counts[-1][-1]).step.credit:
                self._report_left(flag, len(counts), sent)

    def _report_left(self, flag: CrossCoreFlag, count: int, sent: SentSignal) -> None:
        message = f"{flag} of {flag.core} still counts {count} when the kernel ends"
        fix = "wait as often as the other side signals, or the next kernel will find the flag raised"
        finding = Finding("flag", message, [sent.visit.label("last signalled")], fix, severity="warning")
        self.findings.add(("left over", sent.visit.site.key), lambda: finding)


def most_blocks(launch: Launch) -> int:
    """How many blocks of this kernel the target runs at once."""
    program = launch.program
    if program.target.cube_cores is None:
        return launch.blocks
    return program.target.cube_cores * (1 if "cube" in core_kinds(program) else 2)


def report_too_many_blocks(findings: Findings, visit: Visit, blocks: int, most: int) -> None:
    """A device starts a further block only when one has ended, so blocks that all wait for one another must fit."""
    target = visit.site.program.target
    message = f"{visit.site.name} joins {blocks} blocks, and {target} runs at most {most} of them at once"
    fix = "launch no more blocks than the device has cores, and loop over the work inside the kernel"
    findings.add(("blocks", visit.site.key), lambda: Finding("deadlock", message, [visit.label("it waits")], fix))


class Counters:
    """Warns when nothing keeps one core's flags from counting past their limit."""

    def __init__(self, findings: Findings) -> None:
        self.findings = findings
        self._taken: dict[tuple[str, int], deque[int]] = defaultdict(deque)

    def take(self, queue: Queue, wait: tuple[list[SentSignal], Visit, tuple[str, int]]) -> None:
        """Signal n + 15 must follow wait n."""
        (signals, visit, what), slot = wait, queue.start(writes=False) - queue.first
        (taken := self._taken[what]).append(queue.tick)
        if len(taken) <= COUNTER_LIMIT:
            return
        tick = taken.popleft()
        if all(sent.token.clock and sent.token.clock.near[slot] < tick for sent in signals):
            report_overflow(self.findings, signals[0].visit, visit, what)


def report_overflow(findings: Findings, signal: Visit, wait: Visit, what: tuple[Any, ...]) -> None:
    message = f"{what[0].format(what[1])} may count past {COUNTER_LIMIT}, the most that it holds"
    fix = "make the core that signals wait for the other now and then, as a FIFO's credits do"
    finding = Finding("flag", message, [signal.label("signalled"), wait.label("awaited")], fix, severity="warning")
    findings.add(("overflow", signal.site.key, wait.site.key), lambda: finding)


def report_wrong_id(
    findings: Findings, waits: Iterable[tuple[Visit, Request]], raised: Mapping[CrossCoreFlag, SentSignal]
) -> bool:
    """Reports a core that waits for ever while it has been sent a flag for which its code never waits."""
    for visit, request in waits:
        if isinstance(request.step, Poll) or not isinstance(request.step, Await) or visit.site.fifo:
            continue
        ids = [step.id for step in steps_in(visit.site.program) if isinstance(step, Await)]
        for flag, sent in raised.items() if all(isinstance(number, int) for number in ids) else ():
            if flag.core == visit.core and flag.id not in ids and not sent.visit.site.fifo:
                wanted = CrossCoreFlag(visit.core, request.step.from_peer, request.id)
                message = f"{visit.core} waits for {wanted}, which never comes, and never takes {flag}"
                labels = [visit.label(f"{wanted} is awaited"), sent.visit.label(f"{flag} is signalled")]
                fix = f"give the {sent.visit.site.name} and the {visit.site.name} the same id"
                findings.add(("wrong id", visit.site.key), partial(Finding, "deadlock", message, labels, fix))
                return True
    return False


def report_deadlock(findings: Findings, queues: Iterable[Queue], notes: list[str]) -> None:
    """One finding names all these pipes. Those of other cores that wait at the same lines are only mentioned."""
    waits = [(queue.pipe, queue.waiting) for queue in queues if queue.waiting]
    waits.sort(key=lambda pair: "drain" in pair[1].what[0])  # a barrier is never the cause
    distinct: dict[object, tuple[Pipe, Wait]] = {}
    for pipe, wait in waits:
        distinct.setdefault((pipe, wait.visit.core.kind, wait.visit.core.rank, wait.visit.site.key), (pipe, wait))

    def describe() -> Finding:
        texts = [
            (wait.visit, f"{pipe} waits for {wait.what[0].format(*wait.what[1:])}") for pipe, wait in distinct.values()
        ]
        message = f"on {texts[0][0].core}, {texts[0][1]}, which never comes"
        shown = {visit.core for visit, _ in texts}
        others = list(dict.fromkeys(str(wait.visit.core) for _, wait in waits if wait.visit.core not in shown))
        rest = f" and {len(others) - _LISTED} more" * (len(others) > _LISTED)
        more = [f"the same lines hold up {', '.join(others[:_LISTED])}{rest}"] * bool(others)
        fix = (
            "give each wait one signal that does not depend on it, on every path; set a loop's backward flags before it"
        )
        labels = [visit.label(text) for visit, text in texts]
        pipes = tuple(str(pipe) for pipe, _ in distinct.values())
        return Finding("deadlock", message, labels, fix, notes + more, pipes=pipes)

    findings.add(("deadlock", next(iter(distinct))), describe)
