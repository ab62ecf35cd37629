"""Tiles for tests of single instructions."""

import numpy as np
import pytest

import ptile as pt


class Bench:
    """A `Core`, with shorthand for filled tiles."""

    def __init__(self, core):
        self.read, self.write = core.read, core.write

    def tile(self, values, dtype=None, **options):
        values = np.atleast_2d(values)
        tile = pt.Tile(dtype or values.dtype, values.shape, **options)
        self.write(tile, values)
        return tile


def bench_on(target):
    @pytest.fixture
    def fixture(engine):
        with pt.Core(target, engine) as core:
            yield Bench(core)

    return fixture
