"""A `.pto` file that the release 81fbaa3 wrote still loads, and gives the same bytes.

`data/released` has such files: the examples, the ways of joining cores and ranks, and one for each operation that
the release wrote in its own dialect or that PTOAS has since changed, or whose meaning on a device
ptile has since corrected. `launches.json` gives each file's arguments, and
the digest of its arrays after the release had run it. `inputs.xz` has the arrays' first contents, one after another.
These stand for what users have stored, so they are never written again: a failure here is mended in the reader.
"""

import functools
import hashlib
import io
import json
import lzma
import math

import ml_dtypes  # noqa: F401  It gives NumPy the names of the narrow floats.
import numpy as np
import pytest

import ptile as pt
from ptile import comm
from tests.support.common import ROOT

FOLDER = ROOT / "tests" / "data" / "released"
LAUNCHES = json.loads((FOLDER / "launches.json").read_text())


@functools.cache
def inputs():
    """The arrays of each launch, by position. A symmetric one has the ranks along its first axis."""
    stream = io.BytesIO(lzma.decompress((FOLDER / "inputs.xz").read_bytes()))

    def read(shape, array=None, symmetric=None):
        dtype = np.dtype(array or symmetric)
        return np.frombuffer(stream.read(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)

    return {
        name: {k: read(**argument) for k, argument in enumerate(launch["arguments"]) if isinstance(argument, dict)}
        for name, launch in LAUNCHES.items()
    }


def run_on_ranks(kernel, launch, arrays):
    with comm.World(launch["ranks"]) as world:
        arguments = [world if given == "world" else arrays.get(k, given) for k, given in enumerate(launch["arguments"])]
        symmetric = [k for k in arrays if "symmetric" in launch["arguments"][k]]
        for k in symmetric:
            arguments[k] = world.symmetric(arrays[k].shape[1:], arrays[k].dtype)
            for rank in world.local_ranks:
                arguments[k][rank][:] = arrays[k][rank]
        world.run(kernel, *arguments, engine="reference")
        for k in symmetric:
            arrays[k][:] = [arguments[k][rank] for rank in world.local_ranks]


@pytest.mark.parametrize("name", LAUNCHES)
def test_a_released_file_gives_the_same_bytes(name):
    kernel, launch = pt.load(FOLDER / f"{name}.pto"), LAUNCHES[name]
    arrays = {k: array.copy() for k, array in inputs()[name].items()}
    if "ranks" in launch:
        run_on_ranks(kernel, launch, arrays)
    else:
        arguments = [arrays.get(k, given) for k, given in enumerate(launch["arguments"])]
        kernel.run(*arguments, blocks=launch.get("blocks", 1), engine="reference")
    assert hashlib.sha256(b"".join(array.tobytes() for array in arrays.values())).hexdigest() == launch["sha256"]


def test_every_released_file_has_a_launch():
    assert {path.stem for path in FOLDER.glob("*.pto")} == LAUNCHES.keys()
