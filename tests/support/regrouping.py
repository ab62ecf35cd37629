"""Walks over narrow tiles, for the tests of the pass `regroup`."""

import os
from unittest import mock

import ptile as pt
from ptile.native import regroup, versions
from ptile.native.regroup import keeping

ROWS, COLS = 16, 8
MISHAPS = ["none", "overlap", "gap", "skew", "scalar", "again", "stale", "short", "narrow", "fault"]


def tiles(x, down, along, by_strips, span, mishap, when, visit):
    """Blocks take runs of `span` tiles in turn. Tile number `when` has a mishap."""
    (rows, cols), unusual = x.shape, {name: mishap == k for k, name in enumerate(MISHAPS)}
    bands, across = (rows + down - 1) // down, (cols + along - 1) // along
    for first in range(pt.block_idx() * span, bands * across, pt.block_num() * span):
        for number in range(first, min(first + span, bands * across)):
            i, j = (number % bands, number // bands) if by_strips else divmod(number, across)
            now = {name: holds & (number == when) for name, holds in unusual.items()}
            r, c = min(i * down + now["skew"], rows - 1), max(j * along - now["overlap"] - along * now["again"], 0)
            h, w = min(down, rows - r) + rows * now["fault"], min(along, cols - c) - now["gap"]
            visit(r, c, min(h, ROWS), w, now, (i == 0, i == bands - 1) if by_strips else (j == 0, j == across - 1))


def outcome(kernel, disabled, memory, *arguments, **options):
    with mock.patch.dict(os.environ, PTILE_DISABLE=disabled):
        try:
            kernel.run(*arguments, **options)
        except pt.PtileError as error:
            return memory, str(error)
    return memory, None


def offered(monkeypatch):
    """Offers every launch to the pass, and returns a list that says of each whether it ran by a plan."""
    answers, make = [], regroup.Regrouper.job
    monkeypatch.setattr(versions, "REGROUPED_BYTES", 0)
    monkeypatch.setattr(regroup, "_EAGER_PLANS", 1 << 30)
    monkeypatch.setattr(regroup, "_EAGER_WITH_TABLES", 1 << 30)
    monkeypatch.setattr(regroup, "_FEWEST_ROWS", 0)
    monkeypatch.setattr(keeping, "_is_due", lambda launches: True)

    def job(*given):
        answers.append((made := make(*given)) is not None)
        return made and made._replace(lasts=False)

    monkeypatch.setattr(regroup.Regrouper, "job", job)
    return answers
