"""Every exported TileOp against NumPy, on drawn ranks, capacities, dtypes, options and run-time valid shapes.

Each TileOp runs once under the checker, and some in a second way too. Each further round of PTILE_TEST_ROUNDS
runs it on every target, under the checker and in one other way; three of them cover every way on every target.
"""

import os
import re

import numpy as np
import pytest

import ptile as pt
from ptile import tileop
from tests.support.common import refused, shared
from tests.support.tileop import TARGETS
from tests.support.tileop_cases import CASES
from tests.support.tileop_cases.running import Run, drawn, through_pto

ROUNDS = int(os.environ.get("PTILE_TEST_ROUNDS", "1"))
WAYS = ("manual", "native", "auto", "emitted")
EXPORTED = {name for name, value in vars(tileop).items() if callable(value)}


def trials():
    for number, (name, recipe) in enumerate(CASES.items()):
        targets = [target for target in TARGETS if recipe.dtypes[target]]
        yield name, targets[number % (len(targets) - 1)], "manual", 0
        if number % 14 < 3:
            yield name, targets[number % len(targets)], WAYS[1 + number % 14], 1
        for seed in range(2, ROUNDS + 1):
            for position, target in enumerate(targets):
                yield name, target, "manual", seed
                yield name, target, WAYS[1 + (number + position + seed) % 3], seed


@pytest.mark.parametrize(("name", "target", "way", "seed"), list(trials()))
def test_against_numpy(name, target, way, seed, tmp_path):
    case, draw = drawn(name, target, seed)
    run = Run(case, draw, "auto" if way in ("auto", "emitted") else "manual")
    arguments = run.arguments()
    if way == "native":
        run.kernel.run(*arguments)
    elif way == "emitted":
        assert "AICORE void kernel(" in run.kernel.emit("cpp", *arguments)
        through_pto(run.kernel, arguments, tmp_path / "kernel.pto")
    else:
        report = run.kernel.check(*arguments)
        assert not report.findings, str(report)
    assert draw.op.uses().misses
    run.assert_right(arguments)


def test_every_exported_tileop_has_a_case():
    assert CASES.keys() == EXPORTED


@pytest.mark.parametrize("name", [name for name, recipe in CASES.items() if not recipe.dtypes["a2a3"]])
def test_what_a2a3_lacks_is_refused(name):
    run = Run(*drawn(name, "a5", 0), "manual")
    with pytest.raises(pt.PtileError, match=r"(?i)a2a3") as caught:
        run.kernel.run(*run.arguments(), target="a2a3", engine="reference")
    assert caught.value.kind == "operand"


INDEXED = "gather_element scatter scatter_element_s one_hot gather gather_in_ub gather_in_l1 index_put index_add"


@pytest.mark.parametrize("name", [*INDEXED.split(), "index_add_ub", "index_outcast"])
def test_an_index_out_of_range_is_out_of_bounds(name, engine):
    case, draw = drawn(name, TARGETS[len(name) % 3], 0)
    run, (position, extent) = Run(case, draw, "manual"), case.index
    skips_negative = name == "index_outcast"
    for value in (extent, 2**31 - 1, *[-1] * (not skips_negative)):
        arguments = run.arguments()
        arguments[position].flat[-1] = np.array(value).astype(arguments[position].dtype)
        with refused("out-of-bounds", "index"):
            run.kernel.run(*arguments, engine=engine)


def names_in_the_fact_sheet():
    """Those of the library, less the convolution and distributed groups, and the 16 with a scalar."""
    text = shared("facts/tileops.md").read_text()
    rows = re.findall(r"^\| (?:vector|cube)/[^|]*\|([^|]*)\|", text[text.index("\n## 6.") :], re.MULTILINE)
    listed = re.sub(r"TTransData\{.*?\}", "", " ".join(rows))
    for short, spelled in {
        "TBitwiseAnd/Or/Xor": "TBitwiseAnd TBitwiseOr TBitwiseXor",
        "...S": "TBitlshiftS TBitrshiftS",
        "...Line": "TRow{Sum,Max,Min,Prod}Line TRowArg{Max,Min}WithValueLine",
        "TExtractMX TExtract;": "TExtractMX TExtractL0CToL1;",  # the vector group has a TExtract too
    }.items():
        assert short in listed
        listed = listed.replace(short, spelled)
    listed = re.sub(r"(\w+)\{(.*?)\}(\w*)", lambda m: " ".join(m[1] + x + m[3] for x in m[2].split(",")), listed)
    table = text[text.index("\n## 4.") : text.index("\n## 5.")]
    listed += " TIndexOutcast TPermute TPermuteElewise " + " ".join(re.findall(r"^\| (T[^|]*)\|", table, re.MULTILINE))
    return {name.removeprefix("T").lower() for name in re.findall(r"\b(?:T\w+|MatmulMX)", listed)}


def test_the_names_are_those_of_the_fact_sheet():
    listed, exported = names_in_the_fact_sheet(), {name.replace("_", "") for name in EXPORTED}
    assert listed - exported == set()
    assert exported - listed == {"sort", "topk", "where", "movendtonz", "copyubtol1", "copyl0ctoub"}
