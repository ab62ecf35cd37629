"""Each device rule against its twins, which the other files of this folder list in `TWINS`."""

from pathlib import Path

import pytest

from ptile.isa.declare.table import TABLE
from tests.support.common import import_file
from tests.support.twins import errors

CASES = [
    pytest.param(twins, target, id=f"{path.stem}-{target}-{twins.says}")
    for path in sorted(Path(__file__).parent.glob("*.py"))
    if not path.name.startswith("test_")
    for twins in import_file(path).TWINS
    for target in twins.targets.split()
]


@pytest.mark.parametrize(("twins", "target"), CASES)
def test_only_the_faulty_twin_is_refused(twins, target):
    assert errors(*twins.sound, target=target) == ""
    assert twins.says in errors(*twins.faulty, target=target)


def test_every_rule_has_twins_on_each_of_its_targets():
    rules = {(on, rule.text) for entry in TABLE.values() for rule in entry.rules for on in rule.targets if rule.refuses}
    untested = set(rules)
    for twins, target in (case.values for case in CASES):
        named = {(on, text) for on, text in rules if on == target and (twins.rule or twins.says) in text}
        if len(named) == 1:  # words that several rules share could stand for any of them
            untested -= named
    assert not untested
