"""The convolution of examples/conv2d.py, and changes of layout, beside torch and NumPy on one thread."""

import runpy
from pathlib import Path

import numpy as np
import torch

import ptile as pt
from ptile.demos.workloads import best_times, random

conv2d = runpy.run_path(str(Path(__file__).parent.parent / "examples/conv2d.py"))["conv2d"]


@pt.kernel(target="a5")
def into_blocks(out, x):
    planes = pt.ConvTile(x.dtype, (1, 64, 16, 32), layout="NCHW", loc="Vec")
    blocks = pt.ConvTile(x.dtype, (1, 4, 16, 32, 16), loc="Vec")
    first, second = (pt.Tile(x.dtype, (1, 64 * 16 * 32)) for _ in range(2))
    pt.treshape(first, planes)
    pt.treshape(second, blocks)
    for image in range(x.shape[0]):
        pt.tload(first, x[image])
        pt.ttrans(blocks, planes)
        pt.tstore(out[image], second)


def main() -> None:
    torch.set_num_threads(1)
    x, weights = random((16, 2, 256, 16, 16), pt.f16), random((2, 3, 3, 32, 16), pt.f16)
    out = np.empty((16, 256 * 16, 32), np.float32)
    planes = torch.from_numpy(x).float().permute(0, 1, 4, 2, 3).flatten(1, 2)
    filters = torch.from_numpy(weights).float().permute(3, 0, 4, 1, 2).flatten(1, 2)
    ours, theirs = best_times(
        lambda: conv2d.run(out, x, weights, threads=1), lambda: torch.conv2d(planes, filters, padding=1)
    )
    print(f"3x3 convolution of 16x32x256x16 f16: {ours * 1e3:.1f} ms, {theirs / ours:.2f}x torch in f32")

    x = random((64, 64 * 16 * 32), pt.f16)
    out, turned = np.empty_like(x), x.reshape(64, 4, 16, 16 * 32).swapaxes(2, 3)
    ours, theirs = best_times(
        lambda: into_blocks.run(out, x, threads=1), lambda: np.copyto(out.reshape(turned.shape), turned)
    )
    print(f"NCHW to NC1HWC0 of 64x64x16x32 f16: {ours * 1e3:.1f} ms, {theirs / ours:.2f}x NumPy")


if __name__ == "__main__":
    main()
