"""Runs a launch's scalar code alone, to learn whether the guesses that its code was compiled with hold.

A rehearsal writes no argument, and waits for no other core. The pass `defer` guesses only in programs whose branches
and addresses do not depend on what they compute, so the real run takes the same path.
"""

from ptile.ir.program import SUBBLOCK_IDX, SUBBLOCK_NUM
from ptile.native import frame
from ptile.native.codegen.entry import StopSite
from ptile.native.engine import NativeCode
from ptile.runtime.launch import Launch


def first_fault(code: NativeCode, launch: Launch) -> StopSite | None:
    """The site of a wrong guess, or of a fault that leaves later guesses untested."""
    worker, subblocks = code.take_worker(), 2 if code.core == "vector" else 1
    worker.set(frame.REHEARSES, True)
    worker.set(frame.CLEARS, False)
    worker.set(SUBBLOCK_NUM, subblocks)
    for subblock in range(subblocks):
        worker.counter.value, number = 0, 0
        worker.begin(launch, worker.counter, launch.blocks, frame.FULL_TANK)
        worker.set(SUBBLOCK_IDX, subblock)
        while number := code.function(worker.frame.address, number):
            if (site := code.sites[number]).kind == "fault":
                break
            worker.serve(site, launch)
        if number:
            break
    worker.set(frame.REHEARSES, False)
    worker.set(frame.CLEARS, True)
    code.release(worker)
    return code.sites[number] if number else None
