"""Random scalar C++, read by ptile, against the same code compiled for this machine."""

import ctypes
import os
import subprocess

import numpy as np
import pytest

import ptile as pt
from ptile.cpp.reader.clang import toolchain
from tests.support.common import random
from tests.support.random_cpp import PRELUDE, RESULTS, random_function

SEEDS = range(int(os.environ.get("PTILE_TEST_SEEDS", 1)) * 8)


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    (folder / "all.cpp").write_text('#define KERNEL extern "C"\n' + PRELUDE + "".join(map(random_function, SEEDS)))
    options = "-w -Wno-c++11-narrowing -shared -fPIC -nostdlib -ffreestanding -ffp-contract=off -fno-sanitize=all -O0"
    options += " -fno-stack-protector"
    command = [toolchain() / "zig", "cc", *options.split(), "-fno-exceptions", "all.cpp", "-o", "all.so"]
    subprocess.run(command, cwd=folder, check=True, env=os.environ | {"ZIG_GLOBAL_CACHE_DIR": str(folder)})
    return ctypes.CDLL(str(folder / "all.so"))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_result_is_the_hosts(seed, host, tmp_path):
    (path := tmp_path / "k.cpp").write_text("#define KERNEL __global__\n" + PRELUDE + random_function(seed))
    kernel = pt.load(path)
    for k, (n, m) in enumerate([(0, 0), (3, 5), (-7, 4_000_000_002), (2**31 - 1, 77), (6, 1)]):
        numbers = random(8, np.int32, seed + k) >> 7 * k
        got, want = np.zeros((2, RESULTS), np.int64)
        getattr(host, f"f{seed}")(want.ctypes, numbers.ctypes, ctypes.c_int32(n), ctypes.c_uint32(m))
        kernel.run(got, numbers, n, m, engine="native" if k == 2 and seed % 4 == 0 else "reference")
        np.testing.assert_array_equal(got, want)
