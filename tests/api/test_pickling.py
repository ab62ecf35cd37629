"""Kernels, errors and reports cross to the processes of a pool."""

import pickle

import numpy as np
import pytest

import ptile as pt
from ptile import kernels
from tests.support.common import python
from tests.support.pto import ADD_ROWS, SAMPLES

SCRIPT = """
import multiprocessing, sys
import numpy as np
import ptile as pt
from ptile import tmuls

def scaler(factor):
    @pt.kernel(sync="auto")
    def scale(out, x, times: pt.Const = 1):
        if times > 1:
            scale(out, x, times - 1)
        tile = pt.Tile(pt.f32, (1, 64))
        pt.tload(tile, x)
        tmuls(tile, tile, factor)
        pt.tstore(out, tile)
    return scale

def job(kernel, *rest):
    x, out = np.ones((1, 64), np.float32), np.zeros((1, 64), np.float32)
    arguments = (x, x, out, *rest) if rest else (out, x)
    kernel.run(*arguments)
    return float(out.max()), kernel.check(*arguments).ok

if __name__ == "__main__":
    jobs = [(scaler(3.0),), (scaler(5.0),), (pt.load(sys.argv[1]), 1)]
    print([job(*each) for each in jobs])
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(pool.starmap(job, jobs))
"""


def twin(value):
    return pickle.loads(pickle.dumps(value))


def test_pools(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    done = python(script, SAMPLES / "add_rows.pto", timeout=120)
    assert done.stdout.splitlines() == ["[(3.0, True), (5.0, True), (2.0, True)]"] * 3, done.stderr


def test_what_can_be_imported_goes_by_name():
    for value in (kernels.adds, kernels.matmul, kernels.scalar.scalar_kernel, pt.hif8):
        assert twin(value) is value


def test_reports_and_errors(load, tmp_path):
    kernel = load(ADD_ROWS, sync="manual")
    (tmp_path / "kernel.pto").unlink()
    x = np.ones((20, 64), np.float32)
    report = twin(kernel).check(x, x, x.copy(), 20)
    assert not report.ok and twin(report).to_json() == report.to_json()

    @pt.kernel
    def stuck():
        with pt.vector():
            pt.wait_cross_core_flag(0)

    for fail in (report.raise_for_errors, kernel.run, stuck.run):
        with pytest.raises(pt.PtileError) as caught:
            fail()
        assert (twin(caught.value).kind, str(twin(caught.value))) == (caught.value.kind, str(caught.value))
