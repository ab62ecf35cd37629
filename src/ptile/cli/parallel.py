"""Many checks at once, each in a process of its own."""

import multiprocessing
import os
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import redirect_stdout

from ptile.cli.jobs import BAD_INPUT, CheckJob, CheckOutcome, perform, refused
from ptile.errors import PtileError, printable
from ptile.progress import progress


def _perform_quietly(job: CheckJob) -> CheckOutcome:
    with redirect_stdout(sys.stderr):
        return perform(job)


def _perform_apart(job: CheckJob) -> CheckOutcome:
    """In a new process, so that neither the modules that one kernel imports nor its crash can reach another."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(_perform_quietly, job).result()
        except BrokenProcessPool:
            fix = "it may have run out of memory: use fewer --jobs, or check this kernel alone"
            return refused(job, PtileError("limit", "the process of this check ended abruptly", fix), BAD_INPUT)


def perform_all(jobs: Sequence[CheckJob], workers: int | None) -> list[CheckOutcome]:
    """The outcomes in the order of the jobs. Standard error tells of each as it ends."""
    pool = ThreadPoolExecutor(workers or os.cpu_count())
    futures = [pool.submit(_perform_apart, job) for job in jobs]
    try:
        with progress("checking", lambda: f"{sum(each.done() for each in futures)} of {len(jobs)} done"):
            for number, future in enumerate(as_completed(futures), 1):
                job, status, *_ = future.result()
                verdict = ("passed", "failed", "was not checked")[status]
                print(printable([f"[{number}/{len(jobs)}] {job} {verdict}"]), file=sys.stderr, flush=True)
    finally:
        pool.shutdown(cancel_futures=True)
    return [future.result() for future in futures]
