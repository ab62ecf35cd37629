"""`ptile check`."""

import json
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ptile.api.loading import is_cpp
from ptile.check import Finding, Report
from ptile.cli import arguments, kernels, options
from ptile.errors import PtileError, printable
from ptile.files import write_whole

if TYPE_CHECKING:  # only this command pays for loading them
    from ptile.cli.jobs import CheckJob, CheckOutcome


_FORMATS = ("text", "json", "sarif")


def _named_jobs(words: Sequence[str]) -> list["CheckJob"]:
    """Each word that names a kernel's file starts another job."""
    from ptile.cli.jobs import CheckJob

    groups: list[list[str]] = []
    for word in words:
        path = kernels.split(word)[0]
        is_kernel = (is_cpp(path) or path.suffix.lower() in (".py", ".pto")) and not arguments.NAMED.match(word)
        if is_kernel or not groups:
            groups.append([])
        groups[-1].append(word)
    return [CheckJob(kernel, args) for kernel, *args in groups]


def _listed_jobs() -> list["CheckJob"]:
    from ptile.cli.project import listed_jobs

    return listed_jobs()


def _performed(jobs: Sequence["CheckJob"], workers: int | None) -> list["CheckOutcome"]:
    from ptile.cli.jobs import perform

    if len(jobs) == 1:
        return [perform(jobs[0])]
    from ptile.cli.parallel import perform_all

    return perform_all(jobs, workers)


def _with_options(job: "CheckJob", include: Sequence[str], define: Sequence[str], **chosen: Any) -> "CheckJob":
    """The command's folders and macros are added to a listed kernel's, and its other options replace that one's."""
    folders = [path if job.folder == Path() else os.path.abspath(path) for path in include]
    given = {name: value for name, value in chosen.items() if value is not None}
    return replace(job, include=[*folders, *job.include], define=[*job.define, *define], **given)


def _summary(outcomes: Sequence["CheckOutcome"]) -> str:
    passed, failed, unread = (sum(each.status == status for each in outcomes) for status in range(3))
    accepted = sum(len(each.data["accepted"]) for each in outcomes)
    text = f"{passed} passed, {failed} failed" + f", {unread} not checked" * bool(unread)
    return text + f"; {accepted} finding{'s' * (accepted > 1)} accepted" * bool(accepted)


def _written(outcomes: Sequence["CheckOutcome"], format: str, is_single: bool) -> str:
    if format == "sarif":
        from ptile.cli import sarif

        return sarif.write(outcomes)
    if is_single:
        return json.dumps(outcomes[0].data, indent=2) if format == "json" else outcomes[0].text
    if format == "text":
        reports = (f"{printable([f'== {each.job}'])}\n{each.text}" for each in outcomes)
        return "\n\n".join([*reports, _summary(outcomes)])
    each = [{"kernel": job.kernel, "target": job.target, "status": status} | data for job, status, _, data in outcomes]
    verdict = {"ok": not any(outcome.status for outcome in outcomes), "summary": _summary(outcomes)}
    return json.dumps(verdict | {"kernels": each}, indent=2)


@options.kernel_command(
    "ptile check abs.cpp:vabs randn:f16:5000 output:f16:5000 5000 --blocks 8",
    "ptile check 'add.cpp:add<float, 64>' -I include -DROWS=16 output:f32:16x64 randn:f32:16x64",
    "ptile check k.cpp:add output:f32:N randn:f32:N N --for N=1..100000 --blocks 1..48",
    "ptile check add.pto mul.pto --sync manual --json",
    "ptile check gemm.py:gemm zeros:f32:256x256 randn:f16:256x256 randn:f16:256x256 --blocks 4",
    "ptile check --strict --format sarif -o ptile.sarif",
)
@click.argument("words", nargs=-1, metavar="[KERNEL [ARG]...]...")
@click.option("--format", metavar="|".join(_FORMATS), help="By default, text.")
@click.option("--json", "as_json", is_flag=True, help="--format json.")
@click.option("--output", "-o", type=options.PATH, metavar="FILE", help="Takes that format; text is still printed.")
@click.option("--strict/--no-strict", default=None, help="Fails on warnings too.")
@click.option("--values/--no-values", default=None, help="Computes every value. By default, only what steers.")
@click.option("--jobs", "-j", "workers", type=options.COUNT, help="How many kernels at once.")
@click.option("--blocks", metavar="COUNT|RANGE", help="How many blocks; 1 by default.")
@click.option(
    "--for",
    "ranges",
    multiple=True,
    metavar="NAME=RANGE",
    help="Searches over a size that ARGs use by name, such as N=1..1000, N=8..4096:8 or N=1,2,48.",
)
@click.option("--seed", type=int, help="Of the search's random choices.")
@click.option("--effort", type=float, help="Scales the search's work.")
@options.for_loading
def check(
    words: Sequence[str],
    format: str | None,
    as_json: bool,
    output: Path | None,
    workers: int | None,
    ranges: Sequence[str],
    include: Sequence[str],
    define: Sequence[str],
    **chosen: Any,
) -> None:
    """Report what would go wrong on the device. Exits with 0 for no error, 1 for errors, and 2 for bad input.

    Without a KERNEL, it checks those that pyproject.toml lists.
    """
    from ptile.cli.jobs import BAD_INPUT

    format = format or ("json" if as_json else "text")
    if format not in _FORMATS or (as_json and format != "json"):
        raise PtileError("syntax", f"the format cannot be `{format:.40}`", f"give one of: {', '.join(_FORMATS)}")
    try:
        found = _named_jobs(words) if words else _listed_jobs()
    except PtileError as error:
        if format == "json" and not output:
            print(Report([Finding.of(error)]).to_json())
        raise
    jobs = [_with_options(job, include, define, sizes=ranges or None, **chosen) for job in found]
    for job in jobs:
        arguments.protect_inputs([output] if output else [], job.kernel, job.args, job.folder)
    is_single, shown = bool(words) and len(jobs) == 1, "text" if output else format
    with redirect_stdout(sys.stdout if is_single and shown == "text" else sys.stderr):
        outcomes = _performed(jobs, workers)
    status = max(outcome.status for outcome in outcomes)
    is_complaint = is_single and status == BAD_INPUT and shown == "text"
    print(_written(outcomes, shown, is_single), file=sys.stderr if is_complaint else sys.stdout)
    if output:
        write_whole(output, f"{_written(outcomes, format, is_single)}\n".encode())
    raise SystemExit(status)
