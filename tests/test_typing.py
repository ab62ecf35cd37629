"""The strings that a type checker accepts for each option."""

import inspect
import re
import sys
from typing import get_args

import pytest

from ptile import tileop
from ptile.machine import enums, option_names


@pytest.mark.parametrize("alias", [name for name in vars(option_names) if re.fullmatch(r"\w+Name", name)])
def test_the_names_of_an_option_are_the_members_of_its_enumeration(alias):
    enumeration = getattr(enums, alias.removesuffix("Name"))
    member, names = get_args(getattr(option_names, alias))
    assert member is enumeration
    assert set(map(enumeration.parse, get_args(names))) == set(enumeration)


def test_no_module_of_the_tileops_hides_one_from_a_type_checker():
    """A type checker takes the TileOps from `import *`, so no other thing there may have the name of one."""
    for module in re.findall(r"from (\S+) import \*", inspect.getsource(tileop)):
        for name, thing in vars(sys.modules[module]).items():
            assert not callable(vars(tileop).get(name)) or thing is getattr(tileop, name), (module, name)
