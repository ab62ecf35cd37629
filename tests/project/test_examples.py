"""Each example checks its own result."""

import pytest

from tests.support.common import ROOT, python

EXAMPLES = sorted(path for path in (ROOT / "examples").glob("*.py") if path.name != "generate.py")


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_example(path):
    done = python(path)
    assert done.returncode == 0, done.stdout + done.stderr
