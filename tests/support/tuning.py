"""Runs a kernel with the native passes on and off, and compares what it leaves."""

import os
from unittest import mock

import numpy as np

import ptile as pt
from ptile.native.tuning import hints
from ptile.native.tuning.switches import Pass
from tests.support.common import assert_same

SEEDS = int(os.environ.get("PTILE_TEST_SEEDS", 1))  # a multiplier, for a longer search


def outcome(function, disabled, make_arguments, **options):
    """The memory afterwards, and the error."""
    memory, arguments = make_arguments()
    # Every output is large enough to be streamed.
    with mock.patch.dict(os.environ, PTILE_DISABLE=disabled), mock.patch.object(hints, "STREAMED_BYTES", 0):
        try:
            pt.kernel(function, target="generic").run(*arguments, threads=1, **options)
        except pt.PtileError as error:
            return memory, str(error)
    return memory, None


def assert_agree(rng, function, make_arguments, **options):
    some = ",".join(rng.sample(list(Pass), 2)) if rng.random() < 0.2 else ""
    want, wanted_error = outcome(function, "all", make_arguments, **options)
    got, error = outcome(function, some, make_arguments, **options)
    assert error == wanted_error
    assert_same(got, want)
    return None if "its elements overlap" in str(error) else error  # `two_arrays` makes some such outputs


def numbers(shape, name):
    values = np.random.default_rng(0).standard_normal(shape) * 5
    return (values if "f" in name else values.astype(np.int64)).astype(getattr(pt, name))


def two_arrays(rng, name, rows, cols):
    """Apart, the same, shifted, transposed, or with rows that interleave."""
    kind = rng.choice(["apart"] * 5 + ["same", "shifted", "transposed", "across", "itself"])
    start = rng.randrange(17)

    def make():
        memory = numbers((2, cols + 1, cols + 16), name)
        out, x = memory[0, :rows, start:][:, :cols], memory[1, :rows, :cols]
        itself = np.lib.stride_tricks.as_strided(memory, out.shape, (2 * out.itemsize, (rows + 1) * out.itemsize))
        pairs = {"same": (x, x), "shifted": (memory[1, 1 : rows + 1, 1 : cols + 1], x), "itself": (itself, x)}
        pairs |= {"transposed": (x, memory[1, :cols, :rows].T), "across": (out, memory[1, :cols, :rows].T)}
        return memory, pairs.get(kind, (out, x))

    return make
