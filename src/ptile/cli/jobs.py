"""The check of one kernel as a command or a project describes it."""

import io
import shlex
from collections.abc import Sequence
from contextlib import chdir, redirect_stderr
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ptile.api.compiled import check_count
from ptile.api.kernel import Kernel
from ptile.api.loading import is_cpp
from ptile.check import Finding, Report
from ptile.cli import arguments, kernels, sizes
from ptile.cli.failure import for_terminal
from ptile.errors import PtileError
from ptile.progress import progress

if TYPE_CHECKING:
    from ptile.check.search.result import SearchResult

PASSED, FAILED, BAD_INPUT = range(3)  # the exit codes


@dataclass(frozen=True)
class CheckJob:
    """The words and options of `ptile check` for one kernel. Its paths are relative to `folder`."""

    kernel: str
    args: Sequence[str] = ()
    folder: Path = Path()
    target: str | None = None
    blocks: str = "1"
    sizes: Sequence[str] = ()
    seed: int = 0
    effort: float = 1
    sync: str | None = None
    dialect: str | None = None
    include: Sequence[str] = ()
    define: Sequence[str] = ()
    core: str | None = None
    values: bool = False
    strict: bool = False

    def __str__(self) -> str:
        return self.kernel + (f" on {self.target}" if self.target else "")

    def command(self, args: Sequence[str], blocks: int) -> str:
        """The command that checks one launch of this kernel."""
        chosen = {"target": self.target, "sync": self.sync, "dialect": self.dialect, "core": self.core}
        rest = [f"--{name}={value}" for name, value in chosen.items() if value]
        rest += [*(f"-I{folder}" for folder in self.include), *(f"-D{macro}" for macro in self.define)]
        return shlex.join(["ptile", "check", self.kernel, *args, "--blocks", str(blocks), *rest])


class CheckOutcome(NamedTuple):
    """A job's exit code, and its report as `text` and as the `data` of its JSON."""

    job: CheckJob
    status: int
    text: str
    data: dict[str, Any]


def _search(kernel: Kernel, job: CheckJob, ranges: dict[str, Sequence[int]]) -> "SearchResult":
    from ptile.api.search import search

    template = sizes.Template(job.args, [size for size in ranges if size != "blocks"])

    def make_args(blocks: int, **named: int) -> list[Any]:
        with redirect_stderr(io.StringIO()):  # the note on arrays that are made up would come for every size
            return arguments.parse(kernel, template(named | {"blocks": blocks}), ("check", job.kernel), blocks)

    result = search(kernel, make_args, ranges, None, job.seed, job.effort)
    result.command = lambda at: job.command(template(at), at["blocks"])
    return result


def refused(job: CheckJob, error: PtileError, status: int) -> CheckOutcome:
    report = Report([Finding.of(error)])
    return CheckOutcome(job, status, str(error if status == BAD_INPUT else report), report.to_dict())


def perform(job: CheckJob) -> CheckOutcome:
    is_loaded = False
    report: Report | SearchResult
    with chdir(job.folder):
        try:
            grid = sizes.parse_ranges(job.sizes) | {"blocks": sizes.parse_range(job.blocks, "--blocks")}
            is_search, count = bool(job.sizes) or len(grid["blocks"]) > 1, grid["blocks"][0]
            check_count("blocks", count)
            with progress("checking"):
                found = kernels.find(job.kernel, job.target, job.sync, job.include, job.define, job.core, job.dialect)
                is_loaded = True
                if not is_search:
                    given = arguments.parse(found, job.args, ("check", job.kernel), count)
                    report = found.check(*given, blocks=count, values=job.values)
            if is_search:
                report = _search(found, job, grid)
        except PtileError as error:
            for_terminal(error)
            is_unread = not is_loaded and is_cpp(kernels.split(job.kernel)[0])  # loading C++ only compiles it
            is_bad_input = error.kind in ("syntax", "limit") or error.location is None or is_unread
            return refused(job, error, BAD_INPUT if is_bad_input else FAILED)
        except MemoryError:
            return refused(job, PtileError("limit", "the arrays do not fit in memory", "use smaller ones"), BAD_INPUT)
        passes = not report.findings if job.strict else report.ok
        return CheckOutcome(job, PASSED if passes else FAILED, str(report), report.to_dict() | {"ok": passes})
