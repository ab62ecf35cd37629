"""A finding shows the flag that is at fault, and following its help leaves no other."""

import pytest

import ptile as pt
from tests.support.checking import assert_clean, found, ones, zeros

RIGHT = ("MTE2", "V", 0)


@pt.kernel
def add(out, x, y, early: pt.Const = "", raised: pt.Const = RIGHT, awaited: pt.Const = RIGHT, back: pt.Const = "MTE3"):
    a, b = pt.Tile(pt.f32, (8, 64)), pt.Tile(pt.f32, (8, 64))
    for r in range(0, x.shape[0], 8):
        if early == "both":
            pt.set_wait_flag(*raised)  # both early
        pt.tload(a, x[r : r + 8])
        if early == "set":
            pt.set_flag(*raised)  # early
        pt.tload(b, y[r : r + 8])
        if early in ("", "late"):
            pt.set_flag(*raised)  # in place
        if early in ("", "set"):
            pt.wait_flag(*awaited)
        pt.tadd(a, a, b)
        if early == "late":
            pt.wait_flag(*awaited)
        pt.set_wait_flag("V", "MTE3")
        pt.tstore(out[r : r + 8], a)
        pt.set_wait_flag(back, "MTE2")


def only(**options):
    (finding,) = add.check(zeros(24, 64), ones(24, 64), ones(24, 64), **options).findings
    return finding


def test_the_sound_kernel():
    assert_clean(add.check(zeros(24, 64), ones(24, 64), ones(24, 64)))


@pytest.mark.parametrize(("early", "line"), [("set", "# early"), ("both", "# both early")])
def test_a_flag_that_is_set_too_early(early, line):
    race = only(early=early)
    last_load = add.__wrapped_kernel__.__code__.co_firstlineno + 9
    assert race.kind == "race" and len(race.locations) == 2
    assert line in race.causes[0].location.text and line in str(race)
    assert race.fix.startswith("move the set_") and race.fix.endswith(f"after the tload on line {last_load}")


def test_a_wait_that_comes_too_late():
    assert 'move this flag\'s wait_flag("MTE2", "V", 0) before the tadd' in only(early="late").fix


@pytest.mark.parametrize("pipes", [("MTE2", "MTE3"), ("V", "MTE2"), ("MTE1", "V")])
def test_a_flag_on_the_wrong_pipes(pipes):
    race = add.check(zeros(8, 64), ones(8, 64), ones(8, 64), raised=(*pipes, 0), awaited=(*pipes, 0)).findings
    assert len(race) == 1 and 'to set_flag("MTE2", "V", 0), and the wait_flag' in race[0].fix


def test_a_backward_flag_from_the_wrong_pipe():
    assert 'to set_wait_flag("MTE3", "MTE2", 0)' in only(back="V").fix


@pytest.mark.parametrize("raised", [("MTE2", "V", 1), ("MTE3", "V", 0), ("V", "MTE2", 0)])
def test_a_set_that_names_another_flag_is_one_finding(raised):
    finding = only(raised=raised, blocks=2)
    assert finding.kind == "deadlock" and 'the set to set_flag("MTE2", "V", 0)' in finding.fix
    assert [place.text[:9] for place in finding.locations] == ["pt.wait_f", "pt.set_fl"]


def test_a_flag_that_other_work_needs_is_not_blamed():
    @pt.kernel
    def two(out, x):
        a, b = pt.Tile(pt.f32, (8, 64)), pt.Tile(pt.f32, (8, 64))
        pt.tload(a, x)
        pt.set_wait_flag("MTE2", "V")
        pt.tneg(a, a)
        pt.tload(b, x)
        pt.tneg(b, b)

    race = found(two.check(zeros(8, 64), ones(8, 64)), ("race", "tload(b", "tneg(b"))
    assert not race.causes and race.fix.startswith('put set_flag("MTE2", "V", 1)')


@pt.kernel
def hand_over(shared, pipe: pt.Const = "MTE3", early: pt.Const = False, number: pt.Const = 0):
    with pt.vector():
        tile, half = pt.Tile(pt.f16, (8, 16)), pt.subblock_idx() * 8
        pt.texpands(tile, 1.0)
        pt.set_wait_flag("V", "MTE3")
        for _ in range(3):
            if early:
                pt.set_cross_core_flag(pipe, number)
            pt.tstore(shared[half : half + 8, :16], tile)
            if not early:
                pt.set_cross_core_flag(pipe, number)
            pt.wait_cross_core_flag(1)
    with pt.cube():
        staged = pt.Tile(pt.f16, (16, 16), loc="Mat")
        for _ in range(3):
            pt.wait_cross_core_flag(0)
            pt.tload(staged, shared[:16, :16])
            pt.set_cross_core_flag("MTE2", 1)


@pytest.mark.parametrize(
    ("options", "help"),
    [({"pipe": "V"}, 'the pipe "MTE3"'), ({"early": True}, "after the tstore"), ({"number": 2}, "the same id")],
)
def test_a_faulty_signal_between_cores_is_one_finding(options, help):
    assert_clean(hand_over.check(zeros(16, 16, dtype=pt.f16)))
    report = hand_over.check(zeros(16, 16, dtype=pt.f16), **options)
    assert len(report.findings) == 1 and help in report.findings[0].fix, report
    assert "set_cross_core_flag(pipe, number)" in str(report)
