"""The buffers of `generic` grow on demand."""

from tests.support.common import python

SCRIPT = """
import resource
resource.setrlimit(resource.RLIMIT_AS, (6 << 30, 6 << 30))
import numpy as np
import ptile as pt

def wander(out, x, far):
    near = pt.Tile(pt.f32, (1, 64), addr=0)
    pt.tload(near, x)
    for k in range(1, 5):
        moved = pt.Tile(pt.f32, (1, 64), addr=k * k * far)
        pt.tadd(moved, near, near)
        pt.tmov(near, moved)
    pt.tstore(out, near)

@pt.kernel(target="generic", sync="auto")
def alone(out, x, far):
    wander(out[pt.block_idx(), 0][None], x, far)

@pt.kernel(target="generic", sync="auto")
def together(out, x, far):
    with pt.cube():
        pt.Tile(pt.f32, (1, 64), addr=8 * far)
        pt.Tile(pt.f16, (16, 16), loc="Mat", addr=far)
    with pt.vector():
        pt.syncall()
        wander(out[pt.block_idx(), pt.subblock_idx()][None], x, far)

x = np.arange(64, dtype=np.float32)[None]
for kernel, cores in ((alone, 1), (together, 2)):
    for launch in (kernel.run, lambda *a, **k: kernel.run(*a, **k, engine="reference"), kernel.check):
        out = np.zeros((24, cores, 64), np.float32)
        report = launch(out, x, 4096, blocks=24)
        assert (out == 16 * x).all() and (report is None or report.ok), report

cores = [pt.Core("generic") for _ in range(32)]
for core in cores:
    with core:
        wander(out := np.zeros_like(x), x, 4096)
    assert (out == 16 * x).all()
"""


def test_under_a_limit_on_address_space(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    done = python(script)
    assert done.returncode == 0, done.stderr
