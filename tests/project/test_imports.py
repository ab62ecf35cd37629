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
