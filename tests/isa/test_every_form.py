"""Every form of every instruction, against NumPy or a worked example. The cases are in `support/form_cases`.

The engines share each instruction's meaning, so most cases run on the reference engine alone, and `tests/agreement`
compares the native engine with it. With PTILE_TEST_ROUNDS above 1, every case runs on both.
"""

import functools
from collections import defaultdict
from unittest import mock

import pytest

from ptile.isa.declare.table import Instruction
from ptile.machine.enums import Choice, Pipe
from tests.support.form_cases import CASES
from tests.support.table import FORMS, SEEDS, kinds_of

ENGINES = ("reference", "native") if len(SEEDS) > 1 else ("reference",)
EVERY_FORM = {name: form for scene in FORMS.values() for name, (_, form) in scene.items()}

QUANTISING = "tmov_fp-0", "textract-1", "textract_fp-0", "tinsert-1", "tinsert_fp-0"
# The values that an option's type has, and that these forms do not take
NOT_TAKEN = {
    **{(name, "acc_mode"): {"DualModeSplitM", "DualModeSplitN"} for name in QUANTISING},
    **{(name, "quant_type"): {"MXFP8", "MXFP4_E2M1"} for name in ("tquant-0", "tquant-1")},
    ("tquant-2", "quant_type"): {"INT8_SYM", "INT8_ASYM"},
    ("tgather-2", "cmp_mode"): {"NE", "LT", "LE", "GE"},
    ("set_mad_tf32_mode-0", "mode"): {"CAST_NONE", "CAST_FLOOR", "CAST_CEIL", "CAST_TRUNC", "CAST_ODD"},
}


@functools.cache  # a scene serves several forms
def calls_of(case):
    """Runs a case. Returns the arguments of each call that it made, by form."""
    calls, match = defaultdict(list), Instruction.match

    def recording(instruction, *operands):
        number, arguments = match(instruction, *operands)
        calls[f"{instruction.name}-{number}"].append(arguments)
        return number, arguments

    with mock.patch.object(Instruction, "match", recording):
        case(ENGINES)
    return calls


def untried(parameter, values):
    """What the cases owe an option: each member of an enumeration, both truth values, or an optional operand."""
    kinds = kinds_of(parameter)
    if isinstance(kinds[0], type) and issubclass(kinds[0], Choice) and kinds[0] is not Pipe:
        return set(kinds[0]) - set(values)
    if kinds[0] is bool:
        return {False, True} - set(values)
    left_out = parameter.default is None and all(value is None for value in values)
    return {"a value"} if left_out and parameter.name != "tmp" else set()  # declare/test_scratch.py is about `tmp`


@pytest.mark.parametrize("name", EVERY_FORM)
def test_a_form_gives_the_expected_values_with_each_option(name):
    if name not in CASES:
        pytest.fail("add a case for this form to tests/support/form_cases")
    calls = [calls_of(case)[name] for case in CASES[name]]
    assert all(calls), "a case does not issue the form that it is listed under"
    for parameter in EVERY_FORM[name].signature.parameters.values():
        values = [arguments[parameter.name] for made in calls for arguments in made]
        assert untried(parameter, values) == NOT_TAKEN.get((name, parameter.name), set()), parameter.name


def test_every_case_belongs_to_a_form():
    assert CASES.keys() <= EVERY_FORM.keys()
