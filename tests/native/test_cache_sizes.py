"""Reading the sizes of the CPU's caches, and the tiles that follow from them."""

import numpy as np
import pytest

from ptile import kernels
from ptile.kernels import products
from ptile.runtime.processor import CacheSizes, read_cache_sizes
from tests.support.common import assert_same, random


def test_what_linux_lists_is_read_and_the_rest_is_assumed(tmp_path):
    assert read_cache_sizes(tmp_path) == CacheSizes()
    levels = [(1, "Data", "48K"), (1, "Instruction", "64K"), (2, "Unified", "2048K"), (3, "Unified", "")]
    for number, fields in enumerate(levels):
        (folder := tmp_path / "cache" / f"index{number}").mkdir(parents=True)
        for name, value in zip(("level", "type", "size"), fields):
            (folder / name).write_text(f"{value}\n")
    (tmp_path / "cache" / "index4").mkdir()
    assert read_cache_sizes(tmp_path) == CacheSizes(48 << 10, 2 << 20)


@pytest.mark.parametrize(
    ("first", "second", "tile"),
    [(32, 512, (96, 256, 128)), (32, 1024, (144, 256, 192)), (48, 1280, (144, 384, 192)), (1, 1, (24, 128, 32))],
)
def test_a_products_tiles_follow_the_caches(first, second, tile):
    assert products.blocking(CacheSizes(first << 10, second << 10)) == tile


def test_a_product_has_the_same_bits_whatever_the_caches(monkeypatch):
    a, b = random((150, 700), np.float16), random((700, 210), np.float16, seed=1)
    want = kernels.matmul(a, b, out=np.empty((150, 210), np.float32))
    monkeypatch.setattr(products, "cache_sizes", lambda: CacheSizes(1 << 10, 1 << 10, 1 << 10))
    assert_same(kernels.matmul(a, b, out=np.empty_like(want)), want)
