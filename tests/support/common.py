"""What several test files need."""

import contextlib
import importlib.util
import linecache
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ptile as pt

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"


def shared(path):
    """A file of the material that lies beside the checkout. CI must have it; elsewhere its tests skip."""
    if not (SHARED / path).exists():
        reason = f"needs {SHARED / path}"
        pytest.fail(reason) if os.environ.get("CI") else pytest.skip(reason)
    return SHARED / path


def import_file(path):
    spec = importlib.util.spec_from_file_location(Path(path).stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def python(*args, timeout=300, **options):
    """Runs a new interpreter."""
    return subprocess.run([sys.executable, *map(str, args)], capture_output=True, text=True, timeout=timeout, **options)


def random(shape, dtype=np.float32, seed=0):
    """Normal floats, or integers over the whole range of the type."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return rng.standard_normal(shape).astype(dtype)


def tagged(array, layout):
    """The array as a view with this layout."""
    return pt.GlobalTensor(array, array.shape, [n // array.itemsize for n in array.strides], layout=layout)


def assert_same(got, want):
    """Bit for bit, except that any NaN equals any other."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    with np.errstate(invalid="ignore"):
        bits = [
            np.where(x != x, 1, np.ascontiguousarray(x).view(f"u{x.itemsize}").reshape(x.shape)) for x in (got, want)
        ]
        np.testing.assert_array_equal(got != got, want != want)
    np.testing.assert_array_equal(*bits, err_msg=f"got\n{got}\nand wanted\n{want}")


@contextlib.contextmanager
def refused(kind, *mentions, at=None):
    """The block raises this kind of error, with a fix, on a line of the test that holds the text `at`."""
    with pytest.raises(pt.PtileError) as caught:
        yield caught
    error, text = caught.value, str(caught.value)
    assert error.kind == kind, text
    assert "help: " in text
    assert f"{error.location.file}:{error.location.line}" in text
    assert "/src/ptile/" not in error.location.file or "/demos/" in error.location.file, text
    assert all(mention in error.message + error.fix for mention in mentions), text
    assert at is None or at in linecache.getline(error.location.file, error.location.line), text
