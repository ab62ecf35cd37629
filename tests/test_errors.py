import numpy as np
import pytest

import ptile as pt
from ptile.errors import Location


def test_a_place_shows_its_column_and_function_where_they_are_known(tmp_path):
    source = tmp_path / "k.cpp"
    source.write_text("  TADD(a, b, c);\n  step<half>();\n")
    place = Location(str(source), 1, Location(str(source), 2), column=3, function="step<half>")
    assert place.describe() == [
        f"  {source}:1:3 in step<half>  TADD(a, b, c);",
        f"    called from {source}:2  step<half>();",
    ]


def test_a_traceback_has_the_users_frames_and_few_others():
    @pt.kernel
    def kernel(x):
        for i in range(x.shape[0]):
            pt.tload(pt.Tile(pt.f32, (8, 63)), x[i])

    for call in (kernel.run, kernel.check):
        with pytest.raises(pt.PtileError) as caught:
            call(np.zeros((1, 8, 64), np.float32))
        assert caught.traceback[0].path.name == "test_errors.py" and len(caught.traceback) <= 4


def test_a_misspelt_option_is_recognised():
    @pt.kernel
    def kernel(x): ...

    with pytest.raises(pt.PtileError, match="did you mean `blocks=`"):
        kernel.run(np.zeros(1), block=2)


def test_an_error_names_a_helpers_tile_as_its_caller_does_and_gives_the_trip():
    def made():
        t = pt.Tile(pt.f32, (1, 64))
        return t

    @pt.kernel
    def kernel(x):
        values = made()
        for r in range(x.shape[0]):
            pt.tload(values, x[r])
            pt.tlog(values, values)

    x = np.array([[1] * 64, [-1] * 64], np.float32)
    assert "`values`" in kernel.check(x).findings[0].message
    with pytest.raises(pt.PtileError, match="with r = 1"):
        kernel.run(x, engine="reference", stop_on_nan=True)
