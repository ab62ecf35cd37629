"""`ptile demo`."""

from functools import partial

import click

from ptile.cli import options

BLOCKS = 64


@click.command()
@click.option("--threads", type=options.COUNT, default=1, help="Threads, for ptile and for NumPy's BLAS; 1 by default.")
def demo(threads: int) -> None:
    """Run a few tile kernels, and compare their results and speed with NumPy's."""
    from rich.console import Console
    from rich.table import Column, Table
    from threadpoolctl import threadpool_limits

    from ptile.demos import workloads as w

    console, all_correct = Console(), True
    figures = [Column(title, justify="right") for title in ("ptile ms", "NumPy ms", "speed-up")]
    table = Table("kernel", "result", *figures, caption=f"best of 5, on {threads} thread{'s' * (threads > 1)}")
    with threadpool_limits(threads), console.status("compiling and running"):
        for make in w.WORKLOADS:
            work = make()
            ours, theirs = w.best_times(partial(work.run, blocks=BLOCKS, threads=threads), work.peer, repeats=5)
            all_correct &= (correct := work.agrees())
            verdict = "[green]correct" if correct else "[red]WRONG"
            table.add_row(work.name, verdict, f"{ours * 1e3:.1f}", f"{theirs * 1e3:.1f}", f"{theirs / ours:.2f}x")
    console.print(table)
    if not all_correct:
        raise SystemExit(1)
