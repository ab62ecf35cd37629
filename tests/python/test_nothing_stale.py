"""A launch follows every change to the Python state that its kernel was compiled from."""

import collections
import dataclasses
import importlib
import math
import os
import sys

import numpy as np
import pytest

import ptile as pt
from ptile.python.snapshot import Snapshot
from tests.support.common import import_file

MODULE = """
import collections, functools, logging, operator, os, pathlib, random, types
import numpy as np
import settings
K, ITEMS, TABLE, ARRAY = 1, [[1]], {{"k": 1}}, np.ones(2)
SPACE, RING, DRAWS = types.SimpleNamespace(k=1), collections.deque([1, 2]), iter([1, 2, 3, 4])
class Base:
    k = 1
    @property
    def scaled(self): return self.k * K
class Config(Base): pass
class Own(collections.UserDict): pass
CONFIG, OWN = Config(), Own(k=1)
def helper(k=1): return k * K
def numbers(): yield K
def step():
    ITEMS[0][0] += 1
    return ITEMS[0][0]
BOUND = functools.partial(sum, ITEMS[0])
FILE, GETTER = pathlib.Path(__file__ + ".txt"), operator.attrgetter("k")
FILE.write_text("1")
def lines(): yield FILE.read_text()
@functools.cache
def cached(): return [1]
@functools.singledispatch
def by_type(x): return 1
def kernel(out):
    out[0] = {read}
"""


def launch(kernel, *args):
    out = np.zeros(1)
    kernel.run(out, *args, engine="reference")
    return out[0]


@pytest.mark.parametrize(
    ("read", "change"),
    [
        ("ITEMS[0][0]", "ITEMS[0][0] = 2"),
        ("TABLE.get('other', 1)", "TABLE['other'] = 2"),
        ("ARRAY[0]", "ARRAY[:1] = 2"),
        ("ARRAY.shape[0] - 1", "ARRAY = np.ones(3)"),
        ("SPACE.k", "SPACE.k = 2"),
        ("OWN['k']", "OWN['k'] = 2"),
        ("RING[0]", "RING.rotate()"),
        ("CONFIG.k", "Base.k = 2"),
        ("CONFIG.k", "Config.k = 2"),
        ("CONFIG.k", "CONFIG.k = 2"),
        ("CONFIG.scaled", "K = 2"),
        ("getattr(CONFIG, 'a' + str(K), 1)", "CONFIG.a1 = 2"),
        ("getattr(Config, 'a' + str(K), 1)", "Config.a1 = 2"),
        ("settings.K", "settings.K = 2"),
        ("getattr(settings, 'Z', 1)", "settings.Z = 2"),
        ("helper()", "K = 2"),
        ("helper()", "helper.__defaults__ = (2,)"),
        ("helper()", "helper.__code__ = (lambda k: 2).__code__"),
        ("next(numbers())", "K = 2"),
        ("BOUND()", "ITEMS[0].append(1)"),
        ("abs(1)", "abs = lambda x: 2"),
        ("cached()[0]", "cached()[0] = 2"),
        ("by_type(0)", "by_type.register(int, lambda x: 2)"),
        ("GETTER(Config)", "Config.k = 2"),
        ("int(next(lines()))", "FILE.write_text('2')"),
        ("1 + logging.getLogger(__file__).isEnabledFor(1)", "logging.getLogger(__file__).setLevel(1)"),
        ("next(DRAWS)", ""),
        ("step() - 1", ""),
        ("int(os.environ['PTILE_TEST_K'])", "os.environ['PTILE_TEST_K'] = '2'"),
        ("int(os.getenv('PTILE_TEST_K'))", "os.environ['PTILE_TEST_K'] = '2'"),
    ],
)
def test_a_change_between_launches(read, change, tmp_path, monkeypatch):
    (tmp_path / "settings.py").write_text("K = 1\n")
    (tmp_path / "changing.py").write_text(MODULE.format(read=read))
    monkeypatch.setitem(sys.modules, "settings", import_file(tmp_path / "settings.py"))
    monkeypatch.setenv("PTILE_TEST_K", "1")
    module = import_file(tmp_path / "changing.py")
    kernel = pt.kernel(module.kernel)
    assert launch(kernel) == 1
    exec(change, vars(module))
    assert launch(kernel) == 2


def test_state_that_the_kernel_does_not_read_compiles_nothing():
    class Model:
        def __init__(self):
            self.width, self.steps = 3, 0

    model, weights, traces = Model(), np.ones(4), []

    @pt.kernel
    def size(out):
        traces.append(1)
        out[0] = model.width * weights.shape[0]

    for _ in range(3):
        model.steps, weights[0] = model.steps + 1, model.steps
        assert launch(size) == 12
    assert len(traces) == 1


@dataclasses.dataclass(frozen=True)
class Frozen:
    k: object


@dataclasses.dataclass(eq=False)
class Mutable:
    k: object


@pytest.mark.parametrize(
    "wrap", [Frozen, lambda k: frozenset([k]), np.float32, complex, np.array, lambda k: collections.deque([k])]
)
def test_constants_that_are_equal_but_not_the_same(wrap):
    @pt.kernel
    def spelled(out, constant: pt.Const):
        out[0] = len(repr(constant))

    for k in (0.0, -0.0, 0, False):
        assert launch(spelled, wrap(k)) == len(repr(wrap(k)))


def test_a_constant_that_is_changed():
    @pt.kernel
    def sign(out, constant: pt.Const):
        out[0] = math.copysign(1, constant.k)

    constant = Mutable(0.0)
    assert launch(sign, constant) == 1
    constant.k = -0.0
    assert launch(sign, constant) == -1


def test_an_edit_of_the_same_length_and_time_and_then_a_reload(tmp_path, monkeypatch):
    text = "def total(n):\n    s = 0\n    for _ in range(n):\n        s += {}\n    return s\n"
    path = tmp_path / "edited_total.py"
    path.write_text(text.format(1))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    module = importlib.import_module("edited_total")
    monkeypatch.setitem(sys.modules, "edited_total", sys.modules.pop("edited_total"))

    @pt.kernel
    def add_up(out, n):
        out[0] = module.total(n)

    def edit(step):
        before = path.stat()
        path.write_text(text.format(step))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    edit(2)
    with pytest.raises(pt.PtileError, match=r"edited_total\.py has changed"):
        launch(add_up, 3)
    for step in (2, 3):
        edit(step)
        importlib.reload(module)
        assert launch(add_up, 3) == 3 * step


def test_naming_an_installed_package_does_not_walk_it():
    def names_them():
        return pytest.approx, pytest.raises, pytest.main, getattr(pytest, "fail")  # noqa: B009

    for reads_only in (True, False):
        assert len(Snapshot([names_them], reads_only=reads_only)._seen) < 200


def test_the_table_of_modules_leads_only_to_the_users_own():
    reached = Snapshot([lambda: sys.modules])._seen.values()
    assert any(item is sys.modules[__name__] for item in reached) and not any(item is pytest for item in reached)


def test_an_installed_helper_is_followed_once_it_is_called(tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    text = "K = [1]\ndef inner(n): return K[0] if n else 0\ndef read(n): return inner(n)\ndef grow(): K.append(1)\n"
    (folder / "installed_helper.py").write_text(text)
    monkeypatch.syspath_prepend(folder)
    helper = importlib.import_module("installed_helper")

    @pt.kernel(target="generic")
    def kernel(out, n, grows: pt.Const):
        for _ in range(n):
            out[0] += helper.read(n)
            if grows:
                helper.grow()

    assert launch(kernel, 2, False) == 2
    helper.K[0] = 5
    assert launch(kernel, 2, False) == 10
    with pytest.raises(pt.PtileError, match="K` is changed"):
        launch(kernel, 2, True)
