"""`ptile exec` reports a kernel that breaks a rule, and then runs it as a device would."""

import numpy as np
import pytest

from ptile.api.host_program import check_launch, run_launch
from ptile.host.launches import RAN_ANYWAY
from tests.support.cpp import load_cpp

X = np.arange(1024, dtype=np.float32)
KERNEL = """
template <int Rows, int Cols, int Pitch = Cols, int Step = 1>
using View = GlobalTensor<float, Shape<1, 1, 1, Rows, Cols>, Stride<1, 1, 1, Pitch, Step>>;
template <int Rows, int Cols, int ValidRows = Rows, int ValidCols = Cols>
using Part = Tile<TileType::Vec, float, Rows, Cols, BLayout::RowMajor, ValidRows, ValidCols>;
template <class From, class Loaded, class Stored, class To> void copy(float* out, float* x) {
    From from(x); Loaded loaded; Stored stored; To to(out);
    TASSIGN(loaded, 0), TASSIGN(stored, 0);
    TLOAD(loaded, from);
    pipe_barrier(PIPE_ALL);
    TSTORE(to, stored);
}
__global__ void k(float* out, float* x, void* taller, void* narrower, void* strided, void* strips) {
    using Nz = Tile<TileType::Vec, float, 16, 16, BLayout::ColMajor, 2, 16, SLayout::RowMajor>;
    using NzView = GlobalTensor<float, Shape<1, 2, 1, 16, 8>, Stride<256, 128, 128, 8, 1>, Layout::NZ>;
    if (taller) copy<View<4, 8>, Part<2, 8>, Part<4, 8>, View<4, 8>>(out, x);
    if (narrower) copy<View<2, 16>, Part<2, 16>, Part<2, 16, 2, 8>, View<2, 16>>(out, x);
    if (strided) copy<View<1, 8, 8, 64>, Part<1, 8>, Part<1, 8>, View<1, 8>>(out, x);
    if (strips) copy<View<32, 8>, Part<32, 8>, Nz, NzView>(out, x);
}"""
WAYS = ["taller", "narrower", "strided", "strips"]
WRITTEN = {  # the places in `out`, and those in X that they come from
    ("taller", "a2a3"): (np.r_[:32], np.r_[:32]),
    ("narrower", "a2a3"): (np.r_[:16], np.r_[:8, 16:24]),
    ("narrower", "a5"): (np.r_[:8, 16:24], np.r_[:8, 16:24]),
    ("strided", "a5"): (np.r_[:8], np.r_[:8]),
    ("strips", "a2a3"): (np.r_[:32], np.r_[:16, 128:144]),
    ("strips", "a5"): (np.r_[:16, 128:144], np.r_[:16, 128:144]),
}


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    return {target: load_cpp(tmp_path_factory.mktemp(target), KERNEL, target=target) for target in ("a2a3", "a5")}


@pytest.mark.parametrize("launch", [check_launch, run_launch])
@pytest.mark.parametrize(("way", "target"), WRITTEN)
def test_a_transfer_moves_the_bursts_of_a_device(kernels, way, target, launch):
    out, expected = np.full((2, 256), -1, np.float32)
    places, sources = WRITTEN[way, target]
    expected[places] = X[sources]
    refusal, *_ = launch(kernels[target], [out, X, *(X if each == way else None for each in WAYS)], 1)
    assert (refusal.kind, refusal.notes) == ("operand", [RAN_ANYWAY])
    np.testing.assert_array_equal(out, expected)
