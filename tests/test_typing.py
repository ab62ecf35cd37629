"""The strings that a type checker accepts for each option."""

import re
from typing import get_args

import pytest

from ptile.machine import enums, option_names


@pytest.mark.parametrize("alias", [name for name in vars(option_names) if re.fullmatch(r"\w+Name", name)])
def test_the_names_of_an_option_are_the_members_of_its_enumeration(alias):
    enumeration = getattr(enums, alias.removesuffix("Name"))
    assert set(map(enumeration.parse, get_args(getattr(option_names, alias)))) == set(enumeration)
