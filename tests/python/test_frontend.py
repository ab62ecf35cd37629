"""What is compile-time in a kernel, when it is compiled again, and how mistakes in its Python are reported."""

import linecache

import numpy as np
import pytest

import ptile as pt
from tests.support.common import import_file, refused

OFFSET = 1


def result(kernel, *args, **options):
    out = np.zeros(1, np.int64)
    kernel.run(out, *args, engine="reference", **options)
    return out[0]


def test_only_dtype_rank_and_constants_select_a_version():
    traces = 0

    @pt.kernel
    def size(out, x, scale, extra: pt.Const = 0):
        nonlocal traces
        traces += 1
        for _ in range(scale):
            out[0] += x.size
        out[0] += extra

    assert [result(size, np.zeros(n), k) for n, k in ((3, 2), (50, 3), (0, 1))] == [6, 150, 0]
    assert result(size, np.zeros(8)[::2], 1) == 4
    assert traces == 1
    assert result(size, np.zeros((2, 2)), 1) == 4
    assert result(size, np.zeros(2, np.int8), 1, extra=5) == 7
    assert traces == 3


def test_a_changed_global_or_closure_value_is_seen(monkeypatch):
    factor = 10

    @pt.kernel
    def constant(out):
        out[0] = OFFSET * factor

    assert result(constant) == 10
    monkeypatch.setitem(globals(), "OFFSET", 2)
    assert result(constant) == 20
    factor = 100
    assert result(constant) == 200


def test_compile_time_python():
    @pt.kernel
    def shapes(out, *sizes: pt.Const):
        tiles = []
        for k in pt.unroll(len(sizes)):
            width = 8
            while width < sizes[k]:
                width *= 2
            tiles.append(pt.Tile(pt.f32, (1, width)))
        out[0] = sum(tile.shape[1] for tile in tiles) + {"a2a3": 0, "a5": 1000}[pt.target()]

    assert result(shapes, 3, 20, 64) == 8 + 32 + 64
    assert result(shapes, 9, target="a5") == 1016


def test_a_list_made_in_a_loop_may_grow_there():
    @pt.kernel
    def inner(out, n):
        for i in range(n):
            parts = []
            for k in (1, 2):
                parts.append(i * k)
            out[0] += sum(parts)

    assert result(inner, 4) == 18


def test_a_kernel_can_call_a_kernel():
    @pt.kernel
    def put(out, n):
        if n > 0:
            out[0] = n

    @pt.kernel
    def outer(out, n):
        put(out, n + 1)

    assert result(outer, 4) == 5
    with refused("syntax", "put.run"):
        put(np.zeros(1), 1)


def appends(n):
    items = []
    for i in range(n):
        items.append(i)  # here


def appends_in_a_helper(n):
    items = {"list": []}

    def note(value):
        items["list"] += [value]  # here

    if n:
        note(n)


def counts_in_an_attribute(n):
    box = type("Box", (), {})()
    for i in range(n):
        box.value = i  # here


def changes_type(n):
    tile = pt.Tile(pt.f32, (1, 8))
    if n:
        tile = pt.Tile(pt.f32, (2, 8))
    pt.texpands(tile, 0)  # here


def reads_before_first_assignment(n):
    for i in range(n):
        if i:
            pt.set_flag("V", "S", previous)  # here  # noqa: F821
        previous = i  # noqa: F841


def sorts(n):
    sorted([n, 1])  # here


def comprehension(n):
    return [i for i in range(n)]  # here  # noqa: C416


def misspells(n):
    pt.tad(n)  # here


@pytest.mark.parametrize(
    ("body", "mention"),
    [
        (appends, "append"),
        (appends_in_a_helper, "run-time loop or branch"),
        (counts_in_an_attribute, "run-time loop or branch"),
        (changes_type, "`tile` has no value"),
        (reads_before_first_assignment, "before the loop"),
        (sorts, "known only at run time"),
        (comprehension, "cannot be unrolled"),
        (misspells, "tad"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_python_that_cannot_run_at_run_time(body, mention):
    with refused("syntax", mention, at="# here"):
        pt.kernel(body).run(3)


def test_an_error_in_a_helper_shows_its_callers(engine):
    def fetch(tile, x, row):
        if row >= 0:
            pt.tload(tile, x[row])

    @pt.kernel
    def outer(x):
        tile = pt.Tile(pt.f32, (1, 8))
        for row in range(3):
            fetch(tile, x, row)

    with refused("out-of-bounds", at="pt.tload") as caught:
        outer.run(np.zeros((2, 8), np.float32), engine=engine)
    assert [place.text for place in caught.value.location.chain()] == ["pt.tload(tile, x[row])", "fetch(tile, x, row)"]


def test_a_tile_from_a_helper_takes_the_callers_name():
    def make():
        return pt.Tile(pt.f32, (1, 8))

    @pt.kernel
    def wrong():
        mine = make()
        pt.set_valid(mine, 2, 8)

    with refused("out-of-bounds", "`mine`"):
        wrong.run()


def test_a_constructor_has_run_time_control_flow_and_names_its_tiles():
    class Stage:
        def __init__(self, rows):
            self.rows, self.staged = min(rows, 2), pt.Tile(pt.f32, (1, 8))

    class Derived(Stage):
        def __init__(self, rows):
            super().__init__(rows + 1 if rows > 0 else 0)

    @pt.kernel
    def resize(count):
        for rows in range(count):
            stage = Derived(rows)
            pt.set_valid(stage.staged, stage.rows, 8)

    resize.run(1)
    with refused("out-of-bounds", "2x8", "`staged`"):
        resize.run(2)


def test_endless_recursion_is_refused():
    def down(n):
        return down(n - 1) if n > 0 else 0

    @pt.kernel
    def recursive(out, n):
        out[0] = down(n)

    with refused("limit"):
        result(recursive, 3)


SOURCE = (
    "import ptile as pt\n\n@pt.kernel\ndef größe(out, n):\n"
    '    """Ünïcode."""\n    for i in range(n):\n\n        out[0] += i\n'
)


@pytest.mark.parametrize(
    "saved",
    [SOURCE, "\ufeff" + SOURCE, SOURCE.replace("\n", "\r\n"), SOURCE.replace("    ", "\t"), SOURCE.rstrip()],
    ids=["clean", "bom", "crlf", "tabs", "no last newline"],
)
def test_source_files_as_users_save_them(saved, tmp_path):
    (tmp_path / "saved.py").write_bytes(saved.encode())
    assert result(import_file(tmp_path / "saved.py").größe, 5) == 10


def test_the_source_is_that_of_import_time(tmp_path):
    path = tmp_path / "edited.py"
    path.write_text(SOURCE, encoding="utf-8")
    module = import_file(path)
    path.write_text(SOURCE.replace("+= i", "+= 100 * i"), encoding="utf-8")
    assert result(module.größe, 5) == 10


def test_a_notebook_cell(monkeypatch):
    name, namespace = "<ipython-input-3-abc>", {"__name__": "__main__"}
    monkeypatch.setitem(linecache.cache, name, (len(SOURCE), None, SOURCE.splitlines(True), name))
    exec(compile(SOURCE, name, "exec"), namespace)
    assert result(namespace["größe"], 4) == 6


def test_without_source():
    namespace = {}
    exec(SOURCE, namespace)
    with refused("syntax", "source", "in a file"):
        result(namespace["größe"], 4)
