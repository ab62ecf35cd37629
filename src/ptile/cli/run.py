"""`ptile run`."""

import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import click

from ptile.api.compiled import EngineName
from ptile.cli import arguments, arrays, kernels, options
from ptile.errors import PtileError, printable
from ptile.files import write_whole
from ptile.ir.arrays import HostArray
from ptile.progress import progress


def _make(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise PtileError("operand", f"{folder} cannot be made: {error.strerror}", "choose another folder") from None


def _arrays(values: list[Any], owner: str = "") -> Iterator[tuple[str, HostArray]]:
    """Each array with its position, which for the second member of the first argument is `0.1`."""
    for k, value in enumerate(values):
        if isinstance(value, HostArray):
            yield f"{owner}{k}", value
        elif isinstance(value, list):
            yield from _arrays(value, f"{owner}{k}.")


@options.kernel_command(
    "ptile run add.pto",
    "ptile run add.pto x.npy y.npy zeros:f32:64x128 --out results",
    "ptile run scale.py:scale zeros:f16:64x128 randn:f16:64x128 2.5 --blocks 8",
)
@options.kernel_and_arguments
@click.option("--out", type=options.PATH, metavar="DIR", help="Saves each written array as DIR/argN.npy.")
@options.blocks
@click.option("--engine", default="native", metavar="native|reference", help="reference is NumPy.")
@click.option("--threads", type=options.COUNT, help="By default, every core.")
@options.for_loading
def run(
    kernel: str,
    args: Sequence[str],
    out: Path | None,
    blocks: int,
    engine: str,
    threads: int | None,
    **loading: Any,
) -> None:
    """Run a kernel, and summarise the arrays that it writes. Input files are never changed."""
    with progress("running"):
        found = kernels.find(kernel, **loading)
        values = arguments.parse(found, args, ("run", kernel), blocks)
        given = dict(_arrays(values))
        earlier = {position for position in given if out and os.path.exists(out / f"arg{position}.npy")}
        for only_runs in (True, False):  # code that the launch cannot reach may have written an earlier run's file
            compiled, launch = found._launch(values, {}, blocks, None, only_runs)
            written = {launch.arguments[position].address: param.name for position, param, _ in compiled.outputs}
            outputs = {position: array for position, array in given.items() if array.address in written}
            if earlier <= outputs.keys():
                break
        paths = {position: out / f"arg{position}.npy" for position in outputs} if out else {}
        if out:
            arguments.protect_inputs(paths.values(), kernel, args)
            _make(out)
        start = time.perf_counter()
        found.run(*values, blocks=blocks, engine=cast(EngineName, engine), threads=threads)
        seconds = time.perf_counter() - start
    count = f"{blocks} block{'s' * (blocks > 1)}"
    took = f"in {seconds * 1e3:.0f} ms, compiling included"
    print(printable([f"{found._name}: {count} on {compiled.program.target} {took}"]))
    for position, array in outputs.items():
        if out:
            write_whole(paths[position], arrays.saved(array))
        name = written[array.address]
        label = f"arg{position}" + f" ({name})" * (name != f"arg{position}")
        print(printable([f"  {label}: {arrays.summary(array)}" + (f" -> {paths[position]}" if out else "")]))
