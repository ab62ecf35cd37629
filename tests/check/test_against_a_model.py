"""Random programs against a model that shares nothing with the checker: a graph of what must precede what.

Its paths say exactly which accesses race, and its topological orders are the legal interleavings of the pipes.
"""

import random
from collections import Counter, defaultdict
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import combinations

import numpy as np

from tests.support.common import import_file

PROGRAMS = 160
HEAD = ["import ptile as pt", "@pt.kernel", "def kernel(g):", "    with pt.vector():"]
PIPES = ("S", "V", "MTE2", "MTE3")


@dataclass
class Line:
    """`reads` and `writes` give each core's cells, which are 4 bytes of `g` or of that core's buffer."""

    text: str
    pipe: str
    kind: str = "work"
    flag: tuple = ()
    reads: tuple = ((), ())
    writes: tuple = ((), ())
    addend: int = 0


def work(rng, number):
    cols, pipe = rng.choice([3, 8, 16]), rng.choice([*PIPES, "V", "MTE2", "MTE3"])

    def tile(at):
        text = f"pt.Tile(pt.f32, (2, 16), valid=(2, {cols}), addr={4 * at})"
        return text, [[(core, at + 16 * r + c) for r in range(2) for c in range(cols)] for core in range(2)]

    at, first, shift = rng.choice([0, 8, 32, 40]), rng.choice([0, 3, 16]), rng.choice([0, 8, 32, 32, 32])
    (name, cells), row = tile(at), rng.randrange(2)
    start = f"{first} + {shift} * pt.subblock_idx()"
    view = f"g[{row} : {row + 2}, {start} : {start} + {cols}]"
    shared = [[("g", 64 * (row + r) + first + shift * k + c) for r in range(2) for c in range(cols)] for k in range(2)]
    if pipe == "MTE2":
        return Line(f"pt.tload({name}, {view})", pipe, reads=shared, writes=cells)
    if pipe == "MTE3":
        return Line(f"pt.tstore({view}, {name})", pipe, reads=cells, writes=shared)
    if pipe == "V":
        source, read = tile(rng.choice([at, (at + 32) % 64]))
        return Line(f"pt.tadds({name}, {source}, {number})", pipe, reads=read, writes=cells, addend=number)
    one = [own[2:3] for own in cells]
    if rng.random() < 0.5:
        return Line(f"{name}[0, 2] = {number}", pipe, writes=one, addend=number)
    return Line(f"{name}[0, 2]", pipe, reads=one)


def ordering(rng, source, destination, cores):
    """Lines that put one pipe before another, in one of the ways there are."""
    way, flag = rng.random(), (source, destination, rng.randrange(2))
    if cores == 2 and way < 0.45:
        signal = Line(f"pt.set_cross_core_flag({source!r}, 0, mode=1)", source, "signal")
        return [signal, Line("pt.wait_cross_core_flag(0)", "S", "meet")]
    if way > 0.93:
        return [Line("pt.pipe_barrier('ALL')", "S", "drain")]
    if source == destination:
        return [Line(f"pt.pipe_barrier({source!r})", source, "barrier")]
    if way > 0.8:
        steps = [(pipe, kind) for pipe in (source, destination) for kind in ("get_buf", "rls_buf")]
        return [Line(f"pt.{kind}({pipe!r}, 0)", pipe, kind) for pipe, kind in steps]
    return [Line(f"pt.set_flag{flag}", source, "set", flag), Line(f"pt.wait_flag{flag}", destination, "wait", flag)]


def program(rng, cores):
    """Mostly well ordered, and then disturbed: a flag moves, even past its partner."""
    lines, last = [], None
    for number in range(1, rng.randrange(4, 9)):
        line = work(rng, number)
        if last and rng.random() < 0.9:
            lines += ordering(rng, last, line.pipe, cores)
        lines, last = [*lines, line], line.pipe
    movable = [line for line in lines if line.flag]
    for line in rng.sample(movable, min(len(movable), rng.randrange(3))):
        at = next(k for k, other in enumerate(lines) if other is line)
        lines.insert(max(at + rng.randrange(-4, 5), 0), lines.pop(at))
    return lines


def precedence(lines, cores):
    """For each event (core, line, issue or start or end), those that come right before it."""
    before = defaultdict(set)
    for core in range(cores):
        for k, line in enumerate(lines):
            issue, start, end = ((core, k, stage) for stage in ("issue", "start", "end"))
            before[start].add(issue)
            before[end].add(start)
            for j, old in enumerate(lines[:k]):
                holds_up = old.kind in ("wait", "barrier", "meet", "drain", "get_buf")
                scalar_read = old.kind == "work" and not old.writes[0]
                before[issue].add((core, j, "end" if old.pipe == "S" and (holds_up or scalar_read) else "issue"))
                if old.pipe == line.pipe:
                    before[start].add((core, j, "end" if holds_up else "start"))
                if line.kind == "drain" or (
                    old.pipe == line.pipe and line.kind in ("set", "barrier", "signal", "rls_buf")
                ):
                    before[end].add((core, j, "end"))
            nth = sum((old.kind, old.flag) == (line.kind, line.flag) for old in lines[:k])
            partner = {"wait": "set", "meet": "signal", "get_buf": "rls_buf"}.get(line.kind)
            matches = [j for j, other in enumerate(lines) if (other.kind, other.flag) == (partner, line.flag)]
            if line.kind == "get_buf":
                matches = [None, *matches]
            if partner and matches[nth] is not None:
                before[end] |= {(c, matches[nth], "end") for c in (range(cores) if line.kind == "meet" else [core])}
    return before


def conflicts(lines, cores):
    for (a, j), (b, k) in combinations([(core, k) for core in range(cores) for k in range(len(lines))], 2):
        x, y = lines[j], lines[k]
        if {*x.writes[a]} & {*y.reads[b], *y.writes[b]} or {*x.reads[a]} & {*y.writes[b]}:
            yield (a, j), (b, k)


def interleave(lines, before, rng):
    """An instruction reads as it starts, and writes as it ends."""
    memory = defaultdict(int, {("g", k): 100 * k for k in range(192)})
    sorter, ready, held = TopologicalSorter(before), [], {}
    sorter.prepare()
    while ready := ready + list(sorter.get_ready()):
        core, k, stage = event = ready.pop(rng.randrange(len(ready)))
        if stage == "start":
            held[core, k] = [memory[cell] for cell in lines[k].reads[core]] or [0]
        elif stage == "end":
            memory.update({cell: value + lines[k].addend for cell, value in zip(lines[k].writes[core], held[core, k])})
        sorter.done(event)
    return tuple(memory["g", k] for k in range(192))


def judge(seed, folder):
    rng = random.Random(seed)
    cores, target = rng.choice([1, 1, 2]), rng.choice(["a2a3", "a5"])
    lines = program(rng, cores)
    head = HEAD if cores == 2 else [*HEAD[:-1], "    if True:"]
    (path := folder / f"program{seed}.py").write_text("\n".join(head + [" " * 8 + line.text for line in lines]))
    g = 100 * np.arange(192, dtype=np.float32).reshape(3, 64)
    report = import_file(path).kernel.check(g, target=target)
    context = f"{path.read_text()}\n{report}"

    before, stuck = precedence(lines, cores), any(finding.kind == "deadlock" for finding in report.findings)
    ancestors = {}
    try:
        for event in TopologicalSorter(before).static_order():
            ancestors[event] = before[event].union(*(ancestors[other] for other in before[event]))
    except CycleError:
        assert stuck, context
        return "deadlock"
    assert not stuck, context

    racing = set()
    for x, y in conflicts(lines, cores):
        if x[0] == y[0] and lines[x[1]].pipe == lines[y[1]].pipe in (("S", "V") if target == "a5" else ("S",)):
            before[*y, "start"].add((*x, "end"))  # the hardware keeps these in order
        elif (*x, "end") not in ancestors[*y, "start"] and (*y, "end") not in ancestors[*x, "start"]:
            racing.add(("race" if x[0] == y[0] else "block-race", *sorted((x[1], y[1]))))
    races = [finding for finding in report.findings if finding.kind.endswith("race")]
    errors = [finding for finding in races if finding.severity == "error"]
    reported = {(f.kind, *sorted(place.line - len(head) - 1 for place in f.locations)) for f in errors}
    assert reported <= racing, context
    assert bool(reported) == bool(racing), context

    results = {interleave(lines, before, rng) for _ in range(8)}
    assert reported or len(results) == 1, context
    assert races or results == {tuple(g.ravel())}, context
    return "results differ" if len(results) > 1 else "race" if reported else "clean"


def test_random_programs(tmp_path):
    outcomes = Counter(judge(seed, tmp_path) for seed in range(PROGRAMS))
    assert min(outcomes[name] for name in ("clean", "race", "results differ", "deadlock")) >= 5, outcomes
