"""What ptile learns of the processor that it runs on, against what Linux says."""

import platform
import sys
from pathlib import Path

import pytest

from ptile.native.cpu import host

LINUX_NAMES = {
    "aarch64": {"asimd": "neon", "asimddp": "dotprod"},
    "x86_64": {"avx2": "avx2", "f16c": "f16c", "avx512bw": "avx512bw", "avx512_vnni": "avx512vnni"},
}


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc/cpuinfo")
def test_the_features_that_choose_code_are_found(monkeypatch):
    monkeypatch.delenv("PTILE_CPU", raising=False)
    cpu, listed, names = host.__wrapped__(), Path("/proc/cpuinfo").read_text().split(), LINUX_NAMES[platform.machine()]
    assert {name: cpu.has(feature) for name, feature in names.items()} == {name: name in listed for name in names}
