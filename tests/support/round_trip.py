"""Writes kernels as C++, reads them back, and compares the two."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

import ptile as pt
from ptile.ir.program import Call, walk
from ptile.machine import targets
from tests.support.cpp import HEAD

_ANY_POINTER = "struct Any { void* p; template <class T> operator T*() const { return (T*)p; } };\n"


@dataclass
class Written:
    """A kernel with its arguments, and the text that `emit` gives for them."""

    kernel: Any
    target: str
    arguments: tuple
    blocks: int = 1

    def __post_init__(self):
        compiled, given = self.kernel._version(self.arguments, {}, targets.parse(self.target))
        self.text = compiled.emit("cpp")
        self.forms = {f"{s.op}-{s.form}" for s in walk(compiled.program.body) if isinstance(s, Call)}
        self._given = [x.array if hasattr(x, "array") else x for x in given]
        sizes = {}
        for param, array in zip(compiled.program.params, self._given):
            if isinstance(array, np.ndarray):
                steps = [step // array.itemsize for step in array.strides]
                sizes |= dict(zip((*param.shape, *param.strides), (*array.shape, *steps)))
        wanted = compiled.exported().sizes
        self.numbers = [sizes[var] for var in wanted] + [0] * ("uint64_t ffts)" in self.text)

    def assert_same_as(self, check):
        """`check` checks the C++ on the kernel's arguments. It must leave the same bytes and find the same."""
        wanted, got = ([_copy(x) for x in arguments] for arguments in (self.arguments, self._given))
        reports = self.kernel.check(*wanted, blocks=self.blocks, target=self.target), check(*got)
        before, after = (sorted({(f.kind, f.severity) for f in report.findings}) for report in reports)
        assert after == before, f"{reports[1]}\n{self.text}"
        for mine, theirs in zip(*([x for x in side if isinstance(x, np.ndarray)] for side in (got, wanted))):
            assert mine.tobytes() == theirs.tobytes(), self.text

    def loaded(self, folder):
        (path := folder / "emitted.cpp").write_text(self.text)
        return pt.load(path, target=self.target)

    def assert_reads_back(self, folder):
        kernel = self.loaded(folder)
        self.assert_same_as(lambda *arguments: kernel.check(*arguments, *self.numbers, blocks=self.blocks))


def _copy(argument):
    """With the same strides."""
    if not isinstance(argument, np.ndarray) or argument.flags.c_contiguous:
        return argument.copy() if isinstance(argument, np.ndarray) else argument
    span = sum((size - 1) * step for size, step in zip(argument.shape, argument.strides)) // argument.itemsize + 1
    copy = np.lib.stride_tricks.as_strided(np.zeros(span, argument.dtype), argument.shape, argument.strides)
    copy[...] = argument
    return copy


def assert_all_read_back(kernels, folder, core):
    """One run of clang serves kernels of one target, whose parameters are arrays.

    They become plain functions, and one kernel calls the one that its first pointers spell in binary. ptile lifts only
    what can run for the pointers that are null, so each is judged alone.
    """
    bits, most = len(kernels).bit_length(), max(len(written._given) for written in kernels)
    text, calls = HEAD + _ANY_POINTER, ""
    for k, written in enumerate(kernels):
        own = re.sub(r'(?m)^#include.*|extern "C" |__global__ ', "", written.text.rpartition("#ifndef __CPU_SIM")[0])
        name = re.search(r"__global__ AICORE void (\w+)", written.text)[1]
        arguments = [f"Any{{a{n}}}" for n in range(len(written._given))] + list(map(str, written.numbers))
        text += f"namespace k{k} {{\n{own}}}\n"
        calls += f"case {k}: return k{k}::{name}({', '.join(arguments)});\n"
    parameters = [f"void* b{n}" for n in range(bits)] + [f"void* a{n}" for n in range(most)]
    choice = " | ".join(f"(b{n} != nullptr) << {n}" for n in range(bits))
    text += f"__global__ void all({', '.join(parameters)}) {{ switch ({choice}) {{\n{calls}}} }}\n"
    (path := folder / "all.cpp").write_text(text)
    kernel, failures = pt.load(path, target=kernels[0].target, core=core), []
    for k, written in enumerate(kernels):
        chosen = [np.zeros(1) if k >> n & 1 else None for n in range(bits)]
        unused = [None] * (most - len(written._given))
        try:
            written.assert_same_as(lambda *given: kernel.check(*chosen, *given, *unused, blocks=written.blocks))  # noqa: B023
        except (AssertionError, pt.PtileError) as error:
            failures.append(f"{sorted(written.forms)}: {error}")
    assert not failures, "\n\n".join(failures)
