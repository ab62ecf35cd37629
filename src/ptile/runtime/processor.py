"""What the operating system tells of the processor that ptile runs on. Speed depends on it, and no result does."""

import platform
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

_CPU = Path("/sys/devices/system/cpu/cpu0")


class CacheSizes(NamedTuple):
    """The bytes of data that each level of the CPU's cache holds. The defaults are those of a modest one."""

    first: int = 32 << 10
    second: int = 512 << 10
    last: int = 32 << 20

    def __str__(self) -> str:
        return f"caches of {self.first >> 10} KB, {self.second >> 10} KB and {self.last / (1 << 20):g} MB"


def read_cache_sizes(cpu: Path) -> CacheSizes:
    """From Linux's folder for one CPU. Other systems have none, and a virtual machine may leave levels out."""
    sizes = {}
    for folder in cpu.glob("cache/index*"):
        try:
            level, kind, size = ((folder / name).read_text().strip() for name in ("level", "type", "size"))
            if kind != "Instruction" and (kilobytes := int(size.removesuffix("K"))) > 0:
                sizes[int(level)] = kilobytes << 10
        except (OSError, ValueError):
            continue
    return CacheSizes(*(sizes.get(level, default) for level, default in enumerate(CacheSizes(), 1)))


@cache
def cache_sizes() -> CacheSizes:
    return read_cache_sizes(_CPU)


def model_name() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return found[1] if found else platform.processor() or platform.machine()
