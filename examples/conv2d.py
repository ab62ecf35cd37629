"""A 3x3 convolution on the cube, for images of any height. Each band of the output loads only the rows it needs."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import ptile as pt

C1, WIDTH, C0, FILTERS = 2, 16, 16, 32  # the input has C1 * C0 channels
BAND = 4  # rows of the output at a time


@pt.kernel(sync="auto")
def conv2d(out, x, weights):
    """`x` is (N, C1, H, W, C0), `weights` (C1, 3, 3, FILTERS, C0), and `out` (N, H * W, FILTERS)."""
    images, _, height, _, _ = x.shape
    depth = C1 * 3 * 3 * C0
    filters = pt.ConvTile(pt.f16, (C1, 3, 3, FILTERS, C0), layout="FRACTAL_Z")
    band = pt.ConvTile(pt.f16, (1, C1, BAND + 2, WIDTH, C0), filter=(3, 3))
    left = pt.Tile(pt.f16, (BAND * WIDTH, depth), loc="Left", compact=True)
    right = pt.Tile(pt.f16, (depth, FILTERS), loc="Right")
    acc = pt.Tile(pt.f32, (BAND * WIDTH, FILTERS), loc="Acc", compact=True)
    pt.tload(filters, weights)
    pt.tmov(right, filters)
    for image in range(pt.block_idx(), images, pt.block_num()):
        for top in range(0, height, BAND):
            bottom = min(top + BAND, height)
            first, last = max(top - 1, 0), min(bottom + 1, height)
            padding = 1, 1, first - (top - 1), bottom + 1 - last
            pt.set_conv(band, (1, C1, last - first, WIDTH, C0), padding)
            pt.set_valid(left, (bottom - top) * WIDTH, depth)
            pt.set_valid(acc, (bottom - top) * WIDTH, FILTERS)
            pt.tload(band, x[image : image + 1, :, first:last])
            pt.timg2col(left, band, mode="FMATRIX_A_AUTO")
            pt.tmatmul(acc, left, right)
            pt.tstore(out[image, top * WIDTH : bottom * WIDTH], acc)


def main() -> None:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((3, C1, 10, WIDTH, C0)).astype(np.float16)
    weights = rng.standard_normal((C1, 3, 3, FILTERS, C0)).astype(np.float16)
    out = np.empty((3, 10 * WIDTH, FILTERS), np.float32)
    conv2d.run(out, x, weights, blocks=2)

    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), (1, 1), (1, 1), (0, 0)])
    want = np.einsum("nbhwcij,bijfc->nhwf", sliding_window_view(padded, (3, 3), (2, 3)), weights)
    np.testing.assert_allclose(out, want.reshape(out.shape), atol=1e-3)
    report = conv2d.check(out, x, weights, blocks=2)
    print(report)
    raise SystemExit(not report.ok)


if __name__ == "__main__":
    main()
