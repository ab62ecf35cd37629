"""Compiled: questions for Python. Its replies are kept as memos, so that each is asked once."""

from __future__ import annotations

from typing import Any

from ptile.check.fast.structs import EXACT, Judge, Occasion
from ptile.native.memos import Memo, recall
from ptile.native.subset import NULL, invoke

# Requests, each with the name of the method that serves it
REQUESTS = "pulse", "berth", "serve", "plan", "answer", "compare", "word", "finish", "retire", "call", "pins"
PULSE, BERTH, SERVE_SITE, PLAN, ANSWER, COMPARE, WORD, FINISH, RETIRE, CALL, PINS = range(len(REQUESTS))
REQUEST_WORDS = 6

# Findings, likewise
FINDINGS = "race", "reversal", "stale", "clobber", "misread", "undefined", "overlap", "flag", "crowd", "overflow", "far"
RACE, REVERSAL, STALE, CLOBBER, MISREAD, UNDEFINED, OVERLAP, FLAG, CROWD, OVERFLOW, FAR = range(len(FINDINGS))

RAISED = "Python has raised an exception"
SUSPECT = "something may be found"
NEEDS_VALUES = "a finding depends on values that are not computed"
_FINDING_KEY = 4  # words


def ask(judge: Judge, request: int, a: Any, b: Any) -> Any:
    """Python replies with anything but -1."""
    judge.request[0], judge.request[1], judge.request[2], judge.reply = request, a, b, -1
    invoke(judge.callback, NULL, 0)
    assert judge.reply != -1, RAISED
    return judge.reply


def tally(judge: Judge, finding: int, a: int, b: int, c: int) -> Memo:
    """The memo of a kind of finding with this key. Plans have keys that start with 0 or more, and answers with -1."""
    assert judge.closeness == EXACT, SUSPECT
    key = judge.request
    key[0], key[1], key[2], key[3] = -2 - finding, a, b, c
    return recall(judge.heap, judge.memos, key, _FINDING_KEY)


def report(judge: Judge, memo: Memo, occasion: Occasion, x: Any, y: Any, z: Any) -> None:
    """`Findings.add`. The first time, Python words the finding from `x`, `y` and `z`."""
    if not memo.said:
        judge.request[3], judge.request[4], judge.request[5] = x, y, z
        memo.said = ask(judge, WORD, memo, -2 - memo.key[0])
    elif not occasion or occasion.serial != memo.last_visit:
        memo.repeats += 1
    memo.last_visit = occasion.serial if occasion else 0
