"""The disk cache, threads, interrupts, and processors without vector extensions."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ptile as pt
from ptile import cache
from ptile.demos.add_scalar import add_scalar
from tests.support.common import ROOT, assert_same, python, random

ADD = """
import numpy as np
from ptile.demos.add_scalar import add_scalar
out = np.zeros((70, 130), np.float16)
add_scalar.run(out, np.ones_like(out), 2.0)
assert (out == 3).all()
"""


def with_cache(folder):
    return os.environ | {"PTILE_CACHE_DIR": str(folder)}


def test_the_cache_survives_concurrent_writers_and_damage(tmp_path):
    def run(_=None):
        done = python("-c", ADD, env=with_cache(tmp_path))
        assert done.returncode == 0, done.stderr

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(run, range(3)))
    assert all(path.suffix == ".ptobj" for path in tmp_path.iterdir())
    entry = min(tmp_path.iterdir())
    good, written = entry.read_bytes(), entry.stat().st_mtime_ns
    run()
    assert entry.stat().st_mtime_ns == written
    middle = len(good) // 2
    for damaged in (good[:middle], good[:middle] + bytes(64) + good[middle + 64 :]):
        entry.write_bytes(damaged)
        run()
        assert entry.read_bytes() == good


def test_a_cache_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    done = python("-c", ADD, env=with_cache(tmp_path / "file" / "cache"))
    assert (done.returncode, done.stderr) == (0, "")


def test_the_cache_drops_its_oldest_entries(tmp_path, monkeypatch):
    monkeypatch.setenv("PTILE_CACHE_DIR", str(tmp_path))
    for age, key in enumerate(("a1", "b1", "c1")):
        cache.store(key, bytes(1000))
        os.utime(tmp_path / f"{key}.ptobj", (1000 - age, 1000 - age))
    cache.trim(2500)
    assert [cache.fetch(key) is not None for key in ("a1", "b1", "c1")] == [True, True, False]


ENDLESS = """
import sys, numpy as np, ptile as pt

@pt.kernel
def spin(x):
    while x[0] == 0:
        x[1] = 1

spin.run(np.ones(2, np.int32))
x = np.zeros(2, np.int32)
import threading, time
def announce():
    while not x[1]:
        time.sleep(0.01)
    print("spinning", flush=True)
threading.Thread(target=announce).start()
try:
    spin.run(x, blocks=int(sys.argv[1]), threads=2)
except KeyboardInterrupt:
    spin.run(np.ones(2, np.int32), blocks=4)
    print("stopped")
"""


@pytest.mark.parametrize("blocks", [1, 4])
def test_ctrl_c_stops_an_endless_loop(blocks, tmp_path):
    (tmp_path / "endless.py").write_text(ENDLESS)
    command = [sys.executable, tmp_path / "endless.py", str(blocks)]

    def hear_interrupts():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, preexec_fn=hear_interrupts) as process:
        try:
            assert process.stdout.readline() == "spinning\n"
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60)[0] == "stopped\n"
        finally:
            process.kill()


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_a_block_never_sees_another_blocks_tiles(threads):
    @pt.kernel(sync="auto")
    def leak(out, addr):
        fixed, moved = pt.Tile(pt.i32, (64, 128), addr=0), pt.Tile(pt.i32, (64, 128), addr=addr)
        for tile in (fixed, moved):
            pt.tadds(tile, tile, 1)
        pt.tadd(fixed, fixed, moved)
        pt.tstore(out[pt.block_idx()], fixed)

    out = np.zeros((64, 64, 128), np.int32)
    leak.run(out, 65536, blocks=64, threads=threads)
    assert (out == 2).all()


def test_launches_from_several_python_threads():
    def job(seed):
        x = random((700, 900), seed=seed)
        out = np.empty_like(x)
        add_scalar.run(out, x, float(seed), blocks=4, threads=2)
        assert_same(out, x + seed)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(job, range(12)))


def test_a_processor_without_extensions():
    tests = [
        "tests/isa/numerics/test_rounding_and_accuracy.py",
        "-k",
        "native and (round_once or ulp or saturation or to_an_integer)",
    ]
    done = python("-m", "pytest", "-q", *tests, cwd=ROOT, env=os.environ | {"PTILE_CPU": "baseline"})
    assert done.returncode == 0, done.stdout


SCATTERED_PAGES = """
import ctypes, mmap
import numpy as np
from ptile import kernels

x = np.ones(100, np.float32)
kernels.adds(x, 1)
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p
libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
reserve = lambda size: libc.mmap(None, size, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
start = reserve(60 << 30)
for _ in range(20000):
    if reserve(mmap.PAGESIZE) < start:
        break
for k in range(20):
    libc.munmap(ctypes.c_void_p(start + k * (3 << 30)), ctypes.c_size_t(mmap.PAGESIZE))
print(kernels.mods(x, 2)[0], kernels.remainders(x, -2)[0])
"""


def test_code_loads_when_the_free_pages_lie_gigabytes_apart():
    result = python("-c", SCATTERED_PAGES)
    assert result.stdout.split() == ["1.0", "-1.0"], result.stderr
