"""Lowered exits do what jumps do: a small interpreter runs random programs before and after lowering."""

import random

import pytest

from ptile.ir.early_exits import Handover, Label, Labelled, Leave, lower_exits
from ptile.ir.expr import Op, Var
from ptile.ir.program import Assign, For, If, While, bodies, walk
from ptile.ir.scalars import OPERATIONS

TOTAL, STEPS = Var("total"), Var("steps")


def value(x, state):
    if isinstance(x, Op):
        return OPERATIONS[x.name](*(value(arg, state) for arg in x.args))
    return state[x] if isinstance(x, Var) else x


def run(body, state):
    """Returns the label that is being left, if one is."""
    for stmt in body:
        left = None
        if isinstance(stmt, Assign):
            state.update([(var, value(x, state)) for var, x in zip(stmt.targets, stmt.values)])
        elif isinstance(stmt, Leave):
            left = stmt.label
        elif isinstance(stmt, Labelled):
            left = None if (inner := run(stmt.body, state)) is stmt.label else inner
        elif isinstance(stmt, If):
            left = run(stmt.body if value(stmt.condition, state) else stmt.orelse, state)
        elif isinstance(stmt, For):
            for _ in range(stmt.stop):
                if (left := run(stmt.body, state)) or value(stmt.until, state):
                    break
        else:
            while not (left := run(stmt.head, state)) and value(stmt.condition, state):
                if left := run(stmt.body, state):
                    break
        if left:
            return left
    return None


def statements(rng, depth, labels):
    def inner(*more):
        return statements(rng, depth - 1, [*labels, *more])

    step = Assign((TOTAL, STEPS), ((TOTAL * 7 + rng.randrange(99)) % 1009, STEPS + 1), location=None)
    leave = Leave(rng.choice(labels), Handover(), location=None)
    forms = [
        lambda: If(TOTAL % 4 == 0, (leave,), location=None),
        lambda: If(TOTAL % 4 != 0, (), (step, leave), location=None),
        lambda: If(TOTAL % 2 == 0, inner(), inner(), location=None),
        lambda: For(Var("i"), 0, 3, 1, inner(), location=None),
        lambda: While((step, *inner()), STEPS < 40, inner(), location=None),
        lambda: Labelled(label := Label("left"), inner(label), location=None),
    ]
    return tuple(s for _ in range(rng.randrange(4)) for s in (rng.choice(forms if depth else forms[:2])(), step))


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_random_exits(first):
    for seed in range(first, first + 50):
        label = Label("done")
        body = (Labelled(label, statements(random.Random(seed), 3, [label]), location=None),)
        lowered, _ = lower_exits(body)
        assert not any(isinstance(stmt, Labelled | Leave) for stmt in walk(lowered))
        expected, state = {TOTAL: seed, STEPS: 0}, {TOTAL: seed, STEPS: 0}
        run(body, expected)
        run(lowered, state)
        assert (state[TOTAL], state[STEPS]) == (expected[TOTAL], expected[STEPS])


def test_a_long_run_of_exits_is_not_deep():
    def depth(body):
        return max((1 + depth(inner) for stmt in body for inner in bodies(stmt)), default=0)

    label = Label("done")
    guards = tuple(If(k == TOTAL, (Leave(label, Handover(), location=None),), location=None) for k in range(2000))
    assert depth(lower_exits((Labelled(label, guards, location=None),))[0]) < 30
