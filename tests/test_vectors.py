"""The recorded results of upstream's tests."""

import pytest
from support import import_file, shared

import ptile as pt

vectors = import_file(shared("vectors/run.py"))
OPS = sorted(path.stem for path in vectors.HERE.glob("*.json") if hasattr(pt, path.stem.lower()))


def is_built(case):
    """The narrow formats are only moved so far."""
    narrow = any(arg.get("dtype", "").startswith(("f8", "f4", "hif8")) for arg in case["args"])
    return not (narrow and case["op"].startswith(("TCVT", "TMATMUL")))


@pytest.mark.parametrize("op", OPS)
def test_recorded_results(op, engine):
    for case in filter(is_built, vectors.cases(ops=(op,))):
        try:
            vectors.check(case, engine)
        except Exception as error:
            error.add_note(f"in {case['id']}")
            raise
