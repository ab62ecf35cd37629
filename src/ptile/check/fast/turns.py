"""Compiled: runs the cores' logging programs, and gives them their turns in the very order of `runtime.scheduler`."""

from __future__ import annotations

from typing import cast

from ptile.check.fast import asking, ordering, shadow, structs
from ptile.check.fast.cells import clone, new, pop, push
from ptile.check.fast.collector import collect
from ptile.check.fast.judge import read_record
from ptile.check.fast.structs import CHAIN, Berth, Judge, Runner
from ptile.native.subset import NULL, WORD, invoke
from ptile.runtime.scheduler import MOST_POLLING, PATIENCE

DEADLOCK, FAULT = "cores wait for one another", "the launch stops at a fault"
_PULSE = 1 << 17  # words of the log, or their worth in stops, after which Python may notice Ctrl-C
_STOP = 32


def prepare(judge: Judge) -> None:
    judge.ready, judge.woken, judge.hub = new(judge, CHAIN), new(judge, CHAIN), new(judge, structs.CORE)
    judge.stranger = clone(judge, structs.DEED, judge.stranger)
    for k in range(judge.memory_count):
        shadow.forget_searches(judge, judge.memories[k])


def run_launch(judge: Judge) -> None:
    prepare(judge)
    while judge.ready.count or _start_next(judge):
        _advance(judge, cast(Berth, pop(judge.ready).value))
    assert not judge.parked, DEADLOCK


def _start_next(judge: Judge) -> bool:
    """Python gives the next block an idle berth or a new one. If blocks never take turns, one berth runs them all."""
    berth: Berth = asking.ask(judge, asking.BERTH, judge.idle, NULL)
    if not berth:
        return False
    if berth is judge.idle:
        judge.idle = berth.next_idle
    berth.running, berth.spins, berth.signals_seen = judge.core_count, 0, 0
    for k in range(judge.core_count):
        berth.runners[k].is_running = True
    push(judge, judge.ready, NULL, cast(int, berth))
    return True


def _advance(judge: Judge, berth: Berth) -> None:
    while berth.running:
        stuck = 0
        for k in range(judge.core_count):
            if berth.runners[k].is_running:
                turn(judge, berth.runners[k])
        for k in range(judge.core_count):
            if berth.runners[k].awaiting:
                stuck += not ordering.awaited(judge, berth.runners[k]).count
        if stuck and stuck == berth.running:
            assert judge.joins_blocks, DEADLOCK
            berth.is_parked, judge.parked = True, judge.parked + 1
            return
        if berth.running and berth.spins > PATIENCE:
            if judge.ready.count < MOST_POLLING:
                _start_next(judge)
            assert not judge.holds_pipes or berth.signals_seen != judge.signal_count, DEADLOCK
            berth.spins, berth.signals_seen = 0, judge.signal_count
            push(judge, judge.ready, NULL, cast(int, berth))
            return
    if not judge.joins_blocks:
        berth.next_idle, judge.idle = judge.idle, berth


def turn(judge: Judge, runner: Runner) -> None:
    """Runs a core until it signals, has to wait, or makes way."""
    while True:
        if runner.awaiting:
            channel = ordering.awaited(judge, runner)
            if not channel.count:
                return
            ordering.receive(judge, runner, channel)
        stop = _run(judge, runner)
        if stop in (structs.CHECK_BUDGET, structs.MAKE_WAY) and runner.steps[0] > judge.budget:
            asking.ask(judge, asking.SERVE_SITE, runner, True)
        if stop == structs.DONE:
            runner.is_running, runner.berth.running = False, runner.berth.running - 1
        runner.berth.spins += stop == structs.MAKE_WAY
        if stop in (structs.DONE, structs.MAKE_WAY, structs.END_TURN):
            return


def _run(judge: Judge, runner: Runner) -> int:
    """Runs a core as far as its next stop, and reads what it has logged."""
    runner.site = invoke(runner.code, runner.frame, runner.site)
    stop, end = runner.stops[runner.site], runner.cursor[0]
    fault = asking.ask(judge, asking.SERVE_SITE, runner, False) if stop == structs.SERVE else 0
    runner.cursor[0], judge.cut_short = cast(int, judge.log), end * (fault > 1)
    judge.effort += (end - cast(int, judge.log)) // WORD + _STOP
    read_log(judge, runner, end)
    assert not fault, FAULT
    if judge.effort > _PULSE:
        judge.effort = asking.ask(judge, asking.PULSE, NULL, NULL)
    return stop


def read_log(judge: Judge, runner: Runner, end: int) -> None:
    judge.record = judge.log
    while cast(int, judge.record) < end:
        read_record(judge, runner)
        if judge.debt > 0:
            collect(judge)
