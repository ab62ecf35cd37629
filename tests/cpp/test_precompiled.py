"""ptile's headers are precompiled wherever that cannot change what a file means."""

import uuid

import numpy as np
import pytest

import ptile as pt
from ptile.cpp.reader.clang import Compilation
from tests.support.cpp import load_cpp

PTO = "#include <pto/pto-inst.hpp>\n"
KERNEL = "__global__ void k(int* out) { *out = %s; }"


@pytest.mark.parametrize(
    ("head", "value", "expected", "is_precompiled"),
    [
        (f"#define MEMORY_BASE\n#include <cstdint>\n{PTO}", "pto::BLOCK_LEN", 16, True),
        (f"#ifdef PTO_INLINE\n#define SEEN 1\n#else\n#define SEEN 2\n#endif\n{PTO}", "SEEN", 2, True),
        (f"#define NUM_77 SEVENTY_SEVEN\n{PTO}", "pto::SEVENTY_SEVEN", 77, False),
        (f"#pragma pack(1)\n{PTO}", "alignof(pto::MrgSortExecutedNumList)", 1, False),
        (f"#if 0\n{PTO}#endif\nnamespace pto {{ constexpr int DYNAMIC = 5; }}\n", "pto::DYNAMIC", 5, False),
    ],
)
def test_what_comes_before_the_library(tmp_path, monkeypatch, head, value, expected, is_precompiled):
    compiled, run = [], Compilation._run

    def record(self, command, text):
        if "-emit-llvm" in command and "-emit-pch" not in command:
            compiled.append("-include-pch" in command)
        return run(self, command, text)

    monkeypatch.setattr(Compilation, "_run", record)
    kernel = load_cpp(tmp_path, f"{KERNEL % value}  // {uuid.uuid4()}", head=head)
    kernel.run(out := np.zeros(1, np.int32), engine="reference")
    assert out[0] == expected and compiled == [is_precompiled]


def test_the_usual_macros_for_sizes_leave_the_library_alone(tmp_path):
    names = ["A", "B", "C", "D", "E", "H", "K", "U", "V", "W", "X", "ROWS", "COLS", "BIT", "ADDRESS"]
    kernel = load_cpp(tmp_path, KERNEL % " + ".join(names), define=dict.fromkeys(names, 2))
    kernel.run(out := np.zeros(1, np.int32), engine="reference")
    assert out[0] == 30


def test_a_name_is_unknown_before_the_library(tmp_path):
    with pytest.raises(pt.PtileError, match="no member named 'DYNAMIC'"):
        load_cpp(tmp_path, KERNEL % "early", head=f"constexpr int early = pto::DYNAMIC;\n{PTO}")
