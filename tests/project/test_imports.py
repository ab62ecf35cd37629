"""What `import ptile` loads, and what it leaves for later."""

from tests.support.common import python

SCRIPT = """
import sys
import ptile as pt

assert not {"llvmlite", "ml_dtypes", "ptile.kernels", "ptile.tileop"} & sys.modules.keys()
assert pt.kernels.permute and pt.tileop.permute and pt.comm.World
assert pt.bf16 is sys.modules["ml_dtypes"].bfloat16
"""


def test_slow_imports_wait_until_they_are_needed():
    done = python("-c", SCRIPT)
    assert done.returncode == 0, done.stderr


_SMALL_CHECK = """
import sys
import numpy as np
before = set(sys.modules)
from ptile.demos.gemm import gemm
a = np.ones((128, 128), np.float16)
assert gemm.check(np.empty((128, 128), np.float32), a, a).ok
print(*sys.modules.keys() - before)
"""


def test_a_small_check_loads_nothing_that_it_does_not_need(monkeypatch):
    monkeypatch.delenv("PTILE_CHECKER", raising=False)
    loaded = python("-c", _SMALL_CHECK).stdout.split()
    slow = {"llvmlite", "ptile.cpp.writer", "ptile.pto", "logging", "decimal", "pathlib", "concurrent.futures", "json"}
    assert "ptile.check.checker" in loaded and not slow.intersection(loaded)


_LATE_IMPORTS = """
import numpy as np
import ptile as pt
import decimal, logging, pathlib

log, half, folder = logging.getLogger("k"), decimal.Decimal("0.5"), pathlib.Path("a")

@pt.kernel(sync="auto")
def kernel(out):
    tile = pt.Tile(pt.f32, (1, 8))
    for row in range(out.shape[0]):
        log.warning(f"row {row} of {folder}")
        pt.texpands(tile, float(half))
        pt.tstore(out[row], tile)

out = np.zeros((2, 8), np.float32)
for _ in range(2):
    kernel.run(out, engine="reference")
assert (out == 0.5).all()
"""


def test_a_kernel_may_use_modules_that_are_imported_after_ptile(tmp_path):
    (script := tmp_path / "late.py").write_text(_LATE_IMPORTS)
    done = python(script)
    assert done.returncode == 0 and done.stderr.count("of a") == 1, done.stderr  # it is traced once
