"""The types that a type checker has for instructions with several forms agree with the table."""

from collections import defaultdict
from typing import Literal, get_args, get_origin

from ptile.isa.declare.keywords import Keywords, Positional
from ptile.isa.declare.table import TABLE

PARAMETERS = [
    parameter
    for entry in TABLE.values()
    if len(entry.forms) > 1
    for form in entry.forms
    for parameter in form.signature.parameters.values()
]


def members(annotation):
    """The classes and the strings that an annotation allows."""
    if get_origin(annotation) is list:
        return {list}
    if get_origin(annotation) is Literal:
        return set(get_args(annotation))
    return set().union(*map(members, get_args(annotation))) or {annotation}


def test_keywords_are_those_of_the_table():
    expected = defaultdict(set)
    for parameter in PARAMETERS:
        expected[parameter.name] |= members(parameter.annotation)
    assert {name: members(annotation) for name, annotation in Keywords.__annotations__.items()} == expected


def test_positional_operands_are_those_of_the_table():
    expected = [members(each.annotation) for each in PARAMETERS if each.kind is not each.KEYWORD_ONLY]
    assert members(Positional) == set().union(*expected)
