"""The recorded results of upstream's tests.

Compiling every case takes a minute, so the native engine gets one for each form and set of options of an instruction,
and every thirtieth. With PTILE_TEST_ROUNDS above 1 it gets them all.
"""

import os

import numpy as np
import pytest

from tests.support import recorded
from tests.support.common import SHARED

# Without the vectors, one name stands for all, so that each test skips with its reason.
OPS = sorted(path.stem for path in SHARED.glob("vectors/*.json")) or ["TADD"]
THOROUGH = int(os.environ.get("PTILE_TEST_ROUNDS", "1")) > 1

# Cases from upstream's device tests that the device's own target does not reproduce
NOT_ON_THE_DEVICE = {
    # The test compares its output with itself, so this is the simulator's order of words. A5 interleaves them.
    "TRANDOM-002",
    # In place: the recording does not keep the address that the two tiles shared.
    *("TFILLPAD-010", "TFILLPAD-027"),
    # Its rows have 16 bytes, counted in codes.
    "TCVT-025",
    # The test declares a scratch tile of 32 bytes and lets the device write on past it.
    *("TROWEXPANDADD-013", "TROWEXPANDSUB-013", "TROWEXPANDMUL-015", "TROWEXPANDDIV-018"),
    *("TROWEXPANDMAX-015", "TROWEXPANDMIN-014", "TROWEXPANDEXPDIF-010"),
}


def sample(cases):
    kinds = {(*(arg["name"] for arg in case["args"]), *case["options"].values()): case for case in cases}
    return cases if THOROUGH else {case["id"]: case for case in (*kinds.values(), *cases[15::30])}.values()


def check(case, engine, target="generic"):
    try:
        recorded.check(case, engine, target)
    except Exception as error:
        error.add_note(f"in {case['id']}")
        raise


@pytest.mark.parametrize("op", OPS)
def test_recorded_results(op, engine):
    cases = recorded.cases(op)
    for case in sample(cases) if engine == "native" else cases:
        check(case, engine)


@pytest.mark.parametrize("target", ["a2a3", "a5"])
def test_a_device_takes_what_its_own_tests_do(target):
    for op in OPS:
        cases = [case for case in recorded.cases(op) if case["source"].startswith(f"tests/npu/{target}/")]
        for case in sample([case for case in cases if case["id"] not in NOT_ON_THE_DEVICE]):
            for arg in case["args"]:
                if arg.get("loc") == "Left" and target == "a2a3":  # the simulator that recorded it has only A5's
                    arg["blayout"] = "RowMajor"
                # The recording lacks two things that upstream's kernels do, and that matter on a device.
                if op == "TMATMUL_MX" and arg.get("loc") in ("Right", "ScaleRight"):
                    arg["compact"] = "Normal"
                arg["loaded"] = op == "TFILLPAD" and arg["name"] == "src" and arg["loc"] == "Vec"
            check(case, "reference", target)


def test_an_exhausted_merge_counts_what_it_took(engine):
    cases = [case for case in recorded.cases("TMRGSORT") if case["options"].get("exhausted")]
    assert cases
    for case in cases:
        check(case, engine)
        np.testing.assert_array_equal(case["args"][1]["value"], case["args"][1]["value_after"])
