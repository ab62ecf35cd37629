"""The processor that code is generated for."""

import os
from dataclasses import dataclass, field
from functools import cache, cached_property

import llvmlite.binding as llvm
import numpy as np

from ptile.runtime.processor import CacheSizes, cache_sizes

_ARM_FEATURES = {"ASIMDDP": "+dotprod"}  # NumPy's name and LLVM's, for those that LLVM does not detect


@dataclass(frozen=True)
class Cpu:
    """A processor as LLVM names it, with its features and caches. Those two decide what code it gets."""

    triple: str
    name: str
    features: str
    caches: CacheSizes = field(default_factory=CacheSizes)

    def has(self, feature: str) -> bool:
        return f",+{feature}," in f",{self.features},"

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")

    @cached_property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512bw") else 32 if self.has("avx2") else 16

    @property
    def registers(self) -> int:
        return 16 if self.is_x86 and not self.has("avx512bw") else 32

    @property
    def most_prefetched(self) -> int:
        """In bytes. The next of a larger access would push this one out of the second-level cache."""
        return self.caches.second * 5 // 16

    @property
    def streams_quickly(self) -> bool:
        """Whether stores that bypass the cache are faster than others, for one core.

        They are not on Intel's first server cores with AVX-512, where each holds one of a few buffers all the way to
        memory. Those are the only processors that have AVX-512 without its VBMI.
        """
        return not self.has("avx512bw") or self.has("avx512vbmi")

    @property
    def has_vnni(self) -> bool:
        """Whether one instruction multiplies unsigned bytes by signed ones, on whole registers."""
        return self.has("avx512vnni" if self.vector_bytes == 64 else "avxvnni")

    @property
    def scales_floats(self) -> bool:
        """Whether one instruction multiplies a vector by powers of two, as C's `ldexp` does."""
        return self.vector_bytes == 64

    @property
    def converts_f16(self) -> bool:
        return not self.is_x86 or self.has("f16c")


@cache
def host() -> Cpu:
    """The processor of this machine. With `PTILE_CPU=baseline`, code uses no extension of the architecture."""
    triple = llvm.get_process_triple()
    if os.environ.get("PTILE_CPU") == "baseline":
        return Cpu(triple, "x86-64" if triple.startswith("x86") else "generic", "")
    simd = np.show_config(mode="dicts")["SIMD Extensions"]
    found = [*simd.get("baseline", ()), *simd.get("found", ())]
    features = [llvm.get_host_cpu_features().flatten(), *(_ARM_FEATURES.get(name, "") for name in found)]
    return Cpu(triple, llvm.get_host_cpu_name(), ",".join(filter(None, features)), cache_sizes())
