"""The recorded results of upstream's tests."""

import pytest
from support import import_file, shared

vectors = import_file(shared("vectors/run.py"))
OPS = sorted(path.stem for path in vectors.HERE.glob("*.json"))


@pytest.mark.parametrize("op", OPS)
def test_recorded_results(op, engine):
    for case in vectors.cases(ops=(op,)):
        try:
            vectors.check(case, engine)
        except Exception as error:
            error.add_note(f"in {case['id']}")
            raise
