"""Threads that run compiled code for another thread, and are handed it without Python's lock.

Waking a thread takes as long as a small launch, and so does passing Python's lock to it and back. So a helper that has
finished stays awake for about a millisecond, in native code that watches its *mailbox*. At each look it yields its
core to any thread that has work.
"""

import atexit
import ctypes
import os
import sys
import threading
import time
from collections.abc import Callable
from enum import IntEnum
from functools import cache
from typing import Any

from ptile.native import jit
from ptile.native.codegen.pack_cache import Seat
from ptile.native.cpu import host

_LOOKS = 2000  # at the mailbox, before a thread gives up
_LONGEST_NAP = 0.005  # seconds


class _Mail(IntEnum):
    """The first word of a mailbox. The next two are the function to run and its frame."""

    ASLEEP = 0
    IDLE = 1
    POSTED = 2
    BUSY = 3


class _Errand(IntEnum):
    """What the routine below is asked to do with a mailbox."""

    POST = 0  # gives the state before
    JOIN = 1  # takes back a job that has not begun, or waits a while for it to end; gives whether it is still running
    ATTEND = 2  # runs jobs; gives the site at which one has stopped, or 0 on falling asleep
    FINISH = 3  # ends the job that had stopped, and then attends


_YIELD = "SwitchToThread" if sys.platform == "win32" else "sched_yield"
_ROUTINE = f"""
declare i32 @{_YIELD}()
define i32 @run(ptr %box, i32 %errand) #0 {{
entry:
  switch i32 %errand, label %attend [i32 {_Errand.POST}, label %post  i32 {_Errand.JOIN}, label %join
                                     i32 {_Errand.FINISH}, label %finish]
post:
  %before = atomicrmw xchg ptr %box, i32 {_Mail.POSTED} acq_rel
  ret i32 %before
join:
  %waits = phi i32 [0, %entry], [%more_waits, %wait]
  %retraction = cmpxchg ptr %box, i32 {_Mail.POSTED}, i32 {_Mail.IDLE} acq_rel acquire
  %state = extractvalue {{i32, i1}} %retraction, 0
  %is_busy = icmp eq i32 %state, {_Mail.BUSY}
  br i1 %is_busy, label %wait, label %none
wait:
  call i32 @{_YIELD}()
  %more_waits = add i32 %waits, 1
  %is_patient = icmp slt i32 %more_waits, {_LOOKS}
  br i1 %is_patient, label %join, label %running
running:
  ret i32 1
finish:
  store atomic i32 {_Mail.IDLE}, ptr %box release, align 8
  br label %attend
attend:
  %looks = phi i32 [0, %entry], [0, %finish], [%more_looks, %rest], [0, %sleep]
  %taking = cmpxchg ptr %box, i32 {_Mail.POSTED}, i32 {_Mail.BUSY} acq_rel acquire
  %is_taken = extractvalue {{i32, i1}} %taking, 1
  br i1 %is_taken, label %work, label %rest
work:
  %at_function = getelementptr i64, ptr %box, i64 1
  %at_frame = getelementptr i64, ptr %box, i64 2
  %function = load ptr, ptr %at_function
  %frame = load ptr, ptr %at_frame
  %site = call i32 %function(ptr %frame, i32 0)
  %has_ended = icmp eq i32 %site, 0
  br i1 %has_ended, label %finish, label %stopped
stopped:
  ret i32 %site
rest:
  call i32 @{_YIELD}()
  %more_looks = add i32 %looks, 1
  %is_awake = icmp slt i32 %more_looks, {_LOOKS}
  br i1 %is_awake, label %attend, label %sleep
sleep:
  %closing = cmpxchg ptr %box, i32 {_Mail.IDLE}, i32 {_Mail.ASLEEP} acq_rel acquire
  %is_closed = extractvalue {{i32, i1}} %closing, 1
  br i1 %is_closed, label %none, label %attend
none:
  ret i32 0
}}
attributes #0 = {{ nounwind }}
"""


@cache
def _routine() -> Any:
    return jit.load(_ROUTINE, host())


class Helper:
    """A thread that runs one job at a time, for whoever has hired it."""

    def __init__(self) -> None:
        self.seat = Seat()
        self._words = (ctypes.c_int64 * 32)()  # the mailbox is in the middle, on a cache line of its own
        self._box, self._run = ctypes.addressof(self._words) + 16 * 8, _routine()
        self._go_on: Callable[[int], None] | None = None
        self._bell = threading.Lock()
        self._bell.acquire()
        threading.Thread(target=self._serve, name="ptile", daemon=True).start()

    def _serve(self) -> None:
        while self._bell.acquire():
            errand = _Errand.ATTEND
            while site := self._run(self._box, errand):
                assert self._go_on is not None
                self._go_on(site)
                errand = _Errand.FINISH

    def post(self, function: int, frame: int, go_on: Callable[[int], None]) -> None:
        """Starts the code at an address. If that stops at a site, `go_on` finishes the job, and must not raise."""
        self._words[17], self._words[18], self._go_on = function, frame, go_on
        if self._run(self._box, _Errand.POST) == _Mail.ASLEEP:
            self._bell.release()

    def join(self) -> None:
        """Waits for the job to end. One that has not begun never will."""
        start = time.perf_counter()
        if self._run(self._box, _Errand.JOIN):
            while self._words[16] == _Mail.BUSY or self._run(self._box, _Errand.JOIN):
                time.sleep(min((time.perf_counter() - start) / 32, _LONGEST_NAP))
        self._go_on = None

    @property
    def is_watching(self) -> bool:
        return bool(self._words[16] == _Mail.IDLE)


_unhired: list[Helper] = []


def hire() -> Helper:
    """The helper that worked last, which is the likeliest to be awake; or a new one."""
    try:
        return _unhired.pop()
    except IndexError:
        return Helper()


def dismiss(helper: Helper) -> None:
    _unhired.append(helper)


@atexit.register
def _let_sleep() -> None:
    """No thread may be in compiled code when Python frees that."""
    while any(helper.is_watching for helper in _unhired):
        time.sleep(0.001)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unhired.clear)  # threads do not survive a fork
