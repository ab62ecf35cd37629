"""A kernel means what its Python means, or is refused. Plain Python supplies every expected value."""

import random
import textwrap

import numpy as np
import pytest

import ptile as pt
from tests.python.snippets import compiles

# An object, and an expression that changes it and gives a number
CHANGES = [
    ("x = []", "x.append(1) or len(x)"),
    ("x = [1, 2, 3, 4]", "list.pop(x)"),
    ("x = [1]", "len(operator.iadd(x, [1]))"),
    ("x = [5]", "heapq.heappush(x, 1) or len(x)"),
    ("x = [5]", "bisect.insort(x, 1) or len(x)"),
    ("x = ([0],)", "x[0].__setitem__(0, x[0][0] + 1) or x[0][0]"),
    ("x = []; push = functools.partial(x.append, 1)", "push() or len(x)"),
    ("x = {1}", "x.symmetric_difference_update({1}) or len(x)"),
    ("x = collections.defaultdict(int)", "x[len(x)] + len(x)"),
    ("x = collections.Counter()", "x.update('a') or x['a']"),
    ("x = collections.OrderedDict(a=1, b=2)", "x.move_to_end(next(iter(x))) or [*x.values()][0]"),
    ("x = collections.deque([1, 2, 3])", "x.rotate() or x[0]"),
    ("x = bytearray(1)", "x.append(1) or len(x)"),
    ("x = np.zeros(2, int); y = x[:1]", "int(np.add(y, 1, out=y)[0])"),
    ("x = iter([1, 2, 3, 4])", "next(x)"),
    ("x = itertools.count()", "x.__next__()"),
    ("x = halves()", "next(x)"),
    ("x = (k for k in (1, 2, 3))", "sum(x)"),
    ("x = io.StringIO('abcd')", "ord(x.read(1))"),
    ("x = random.Random(1)", "x.randrange(100)"),
    ("x = np.random.default_rng(1)", "int(x.integers(100))"),
    ("x = types.SimpleNamespace(v=0)", "setattr(x, 'v', x.v + 1) or x.v"),
    ("x = Box()", "x.bump()"),
    ("x = Box()", "x.ticket"),
    ("x = Box()", "x[0]"),
    ("x = Box()", "operator.methodcaller('bump')(x)"),
    ("x = Box()", "vars(x).update(w=len(vars(x))) or len(vars(x))"),
    ("x = Box().bump", "x()"),
    ("x = Slotted(); x.v = 0", "setattr(x, 'v', x.v + 1) or x.v"),
    ("x = counter()", "x()"),
    ("pass", "setattr(Box, 'shared', Box.shared + 1) or Box.shared"),
    ("pass", "bump_global()"),
    ("pass", "remember(1)"),
    ("pass", "TABLE.update(k=TABLE['k'] + 1) or TABLE['k']"),
]
PLACES = [
    "for i in range(n): r = r * 10 + (CHANGE)",
    "if n > 1: CHANGE\nr = CHANGE",
    "n > 1 and (CHANGE)\nr = CHANGE",
    "def f():\n    if n > 1: return 0\n    return CHANGE\nf()\nr = CHANGE",
    "for k in (1, 2):\n    if n == k: break\n    CHANGE\nr = CHANGE",
    "k = 0\nwhile k < 2:\n    r = r * 10 + (CHANGE)\n    out[1] += 1\n    k += 1",
]


@pytest.mark.parametrize(("setup", "change"), CHANGES)
def test_a_change_to_an_older_object(setup, change):
    for place in PLACES:
        compiles(f"{setup}\n{place.replace('CHANGE', change)}")


DOUBTFUL = """
a, b = [1], [2]; c = a if n > 1 else b; c[0] = 9; r = a[0] + b[0]
a, b = [1], [2]; c = a if n > 1 else b; a[0] = 9; r = c[0]
a, b = [1], [2]; r = (a if n > 1 else b) is a
s = [Rec(), Rec()]; s[n % 2].v = 3; r = s[0].v
a = b = [0]|for i in range(n): a = a; a[0] += 1|r = b[0]
x = None|for i in range(n): x = i|r = x is None
x = 'a'|for i in range(n): x = 'bb'|r = len(x)
if n: x = 'a'|else: x = 'bb'|if n > 1: x = 'ccc'|r = len(x)
for i in range(n):|    if i == 0: s = 'a'|    r += len(s)|    s = 'bb'
x = {'a': 1, 'b': 2} if n else {'b': 2, 'a': 1}; r = [*x.values()][0]
r = len(str(n * 100))
r = len(f'{n * 100}') + len(repr([n]))
r = '%s' % n == '3'
r = '{}'.format(n) == '3'
r = len(repr(Rec(n * 100)))
r = len({n, 3})
r = {n: 1}.get(3, 0)
r = (n, 1) in {(3, 1)}
r = 3 in {n}
r = collections.Counter([n, 3])[3]
r = hash(n)
r = id(n) == id(3)
r = n is Mode.A
r = (Mode.A if n else Mode.B) is Mode.A
r = isinstance(1 if n else 2.5, int)
r = isinstance(True if n else 2, bool)
r = type(max(n, 0.5)) is int
r = Box() * n
r = getattr(n, 'real', 9)
r = bool(range(n))
r = range(n) == range(3)
r = (n == np.array([3])).any()
r = sorted([3, n, 2])[0] + max([n, 2], key=lambda v: -v)
r = eval('n')
r = n.__class__ is int
x = Box()|if n > 1: x.__dict__ = {'v': 7}|r = x.v
f = functools.cache(lambda: [])|for i in range(n): f().append(1)|r = len(f())
f = functools.singledispatch(lambda x: 1); f.register(int, lambda x: 2); r = f(n)
try: 6 // n|except ZeroDivisionError: r = -1
match n:|    case int(): r = 1
match (n > 1, 2):|    case (True, _): r = 1
match n:|    case 3: r = 1
try: r = 6 // n|except ZeroDivisionError: r = -1
try: r = [1, 2][n]|except IndexError: r = -1
try: r = int(np.arange(9)[n])|except IndexError: r = -1
try: r = n.bit_length()|except AttributeError: r = -1
try: r = len('a' * n)|except Exception: r = -1
try: assert n > 1|except AssertionError: r = 1
try:|    if n > 1: r = {}['a']|except KeyError: r = 2
with contextlib.suppress(ValueError):|    if n > 1: raise ValueError|    r = 1
with Box():|    if n > 1: raise ValueError|    r = 1
def g():|    yield isinstance(n, int)|r = next(g())
x = iter((1, 2, 3, 4))|for k in x:|    if k > n: break|r = next(x, 0)
def f(k):|    out[1] += 1|    return k == n|r = any(f(k) for k in (1, 2, 3))
x = [0]|def f():|    if n > 1: return x|    x[0] = 2|    return x|r = f()[0]
if n > 1: x = 1|try: x; r = 1|except NameError: r = 2
if n > 1: x = 'a'|try: r = len(x)|except UnboundLocalError: r = 2
for i in range(n): x = ()|def f(): return len(x)|try: r = f()|except Exception: r = 2
x = 1|if n > 1: del x|try: x|except NameError: r = 2
bisect.zz = 0|del bisect.zz|if n > 1: bisect.zz = 1|r = vars(bisect).pop('zz', 5)
if n > 1: setattr(np, 'zz', 1)|r = vars(np).pop('zz', 5)
r = isinstance([np.int8(1), np.int8(2)][n % 2], int)
r = (n > np.int8(1)) is True
r = n in np.array([1, 3])
r = n * fractions.Fraction(1, 10) * 3 == fractions.Fraction(9, 10)
r = pickle.loads(pickle.dumps(n)) + 1
x = logging.Logger('x', 1)|if n > 1: x.setLevel(5)|r = x.level
x = ValueError(0)|if n > 1: x.args = (3,)|r = x.args[0]
x = Box()|if n > 1: x.unread = 1|r = len(x.__dict__)
x = f'{n}'; r = x == '3'
x = f'{n * 100}'; r = len(f'{x}!')
x = f'{n}'; r = x in ('1', '3')
x = f'{n}'; r = '3' in x
x = f'{n}'; r = x.count('3') + int(x)
x = f'{n}'; r = isinstance(x, str) + (type(x) is str)
def log(x): return x|r = log(len(str(n * 100)))
for i in range(n): r += len(f'{random.randrange(10, 20)}')
"""
EVERYDAY = """
r = (n > 1) is True
def load(): return 1|for i in range(n): r += load()
r = isinstance(n, int) + 2 * isinstance(n + 1, numbers.Real) + 4 * isinstance(n, tuple) + 8 * (type(n) is int)
r = {0: 5, 3: 6}.get(n, 9) + {0: 1, 1: 2.5, 3: 4}[n]
r = (n in {1, 2}) + 2 * (n in range(1, 9, 2)) + 4 * (3 in range(n + 1)) + 8 * (n is None)
r = Box(4)(n) + Box(n).twice + Child().hidden(n)
r = sum(map(lambda k: k if k > n else 0, (1, 2))) + functools.reduce(max, (1, n, 2))
r = copy.deepcopy([n])[0] + dataclasses.astuple(Rec(n))[0]
r = any(k == n for k in (1, 2)) + 2 * all([n, 1])
f, g = (lambda: 1 if n else 2), (lambda: 3 if n else 4); r = f() * 10 + g()
x = []|while len(x) < 3: x.append(len(x))|r = x[n % 3]
for i in range(n):|    x = Box(); x.bump(); r += x.v + next(iter([i]))
slots = [Rec(1), Rec(2)]|for i in range(n): r += slots[i % 2].v
x = 'a'|for i in range(2): x = 'bb'|r = len(x)
for i in range(2):|    if i == n: found = i|for i in range(4):|    if i == n + 1: found = i|r = found
try: r = TABLE['other']|except KeyError: r = 4
for i in range(n):|    try: raise ValueError|    except ValueError: k = 2|    r += k
for i in range(4):|    try:|        if i == n: break|        if i == 1: continue|        r += 10|    finally: r += 1
for i in range(4):|    with contextlib.nullcontext():|        if i == n: return r + 100|    r += 1
for i in range(3):|  for j in range(n):|    if j == 2: break|  else:|    if i == 1: break|    continue|  r += 1
while r < 9:|    r += 2|    if r == n + 1: break|else: r = -1
while True:|    r += 1|    if r > n: return r * 2
if n > 9: raise ValueError(f'{n} is too large')|assert n < 9, f'{n}'|print(n, f'{n}')
def f():|    if n < 9: return 1|    raise ValueError|r = f()
match Rec(n):|    case Rec(v): r = v
class Local:|    def f(self): return 1 if n else 2|r = Local().f()
r = 3 ** (n + 35) % 1000 + (n - 1) ** (n + 1) + (-1) ** (n + 100) + pow(7, n + 19) % 10 + (n + 1) ** -1 + 2.5**n
r = [np.int8(100), np.int8(1)][n % 2] + 100
x = 2**53 + n|r = (x > 2.0**53) + 2 * (x == 2.0**53) + 4 * (2.0**53 >= x) + 8 * (x != 2.0**53) + 16 * (x < 1e30)
r = (n < 1.5) + 2 * (n <= 1.5) + 4 * (-0.5 > n) + 8 * (n >= 0.5) + 16 * (n == 1.5) + 32 * (n != float('nan'))
r = (n < n / 2) + 2 * (n * 1.0 == n) + 4 * (n * 1e30 > n) + 8 * (n * float('inf') != 2**60)
r = (np.int8(5) if n else 5) + n
x = 5|for i in range(n): x = np.int8(5)|r = x + n
r = (np.uint8(200) if n else np.uint8(3)) * 2 + -np.uint8(1) * n + ~(np.uint8(1) + n)
h = np.uint32(2166136261)|for i in range(n): h = (h ^ i) * np.uint32(4016777619)|r = h
for i in range(n): r += (np.int8(100), np.int8(90))[i % 2]
for i in range(n): r = r // 2 + np.int8(99)|r = int(r) * 1000
r = int(np.int8(100) + n) + 100 + float(np.float16(0.1) * n) / 3 + (max(np.int8(99), np.int8(9) * n) + 100)
r = np.float32(0.1) * n + (np.float32(0.1) == 0.1 * n) + np.int64(2) ** n + np.int32(64) * n / 5
r = ((n > np.int8(0)) + (n > np.int8(1))) * 2 + ~(n > np.int8(1))
for i in range(n): logging.getLogger('k').warning('trip %s', i); r += np.linalg.norm([3, 4])
for i in range(n): x = f'trip {i}'; print(x); logging.info(f'{x}!'); sys.stderr.write(x); assert i < 9, x
for i in range(n): r += int(os.getenv('PTILE_UNSET', '2')) + len(f'{3:{4}}')
x = Writer()|for i in range(n): r += x.scaled(i)
for k in pt.unroll(60):|    if k == n + 50: break|    r += k
"""


@pytest.mark.parametrize("lines", DOUBTFUL.strip().splitlines())
def test_python_or_a_refusal(lines):
    compiles(lines.replace("|", "\n"))


@pytest.mark.filterwarnings("ignore:overflow encountered")
@pytest.mark.parametrize("lines", EVERYDAY.strip().splitlines())
def test_everyday_python_compiles(lines):
    assert compiles(lines.replace("|", "\n"))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (lambda n: 3**-n, "negative power -3"),
        (lambda n: 3 ** (n + 37), "overflows 64 bits"),
        (lambda n: np.uint8(1) + n * 100, "300 is out of bounds for uint8"),
        (lambda n: (np.int8(100) if n else 99) + 100, "200 is out of bounds for int8"),
        (lambda n: (np.int8(100) if n < 0 else 100) + 100, "200 is out of bounds for int8"),
        (lambda n: [100, np.int8(100)][n % 2] + 100, "200 is out of bounds for int8"),
        (lambda n: 2**60 + n > (n - 2) * 2.0**60, "cannot be told from the float"),
    ],
)
def test_a_run_stops_where_it_cannot_give_pythons_result(value, message):
    @pt.kernel(target="generic")
    def kernel(out, n):
        out[0] = value(n)

    with pytest.raises(pt.PtileError, match=message):
        kernel.run(np.zeros(1), 3, engine="reference")


class Grammar:
    """Random programs over three numbers and one object. Most of what it writes is sound, so that much compiles."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.setup, self.change = self.random.choice(CHANGES)

    def number(self, depth=2):
        if not depth:
            return self.random.choice(["n", "r", "a", "b", "1", "2", "3"])
        x, y, z = (self.number(self.random.randrange(depth)) for _ in range(3))
        sound = [
            *(f"({x} + {y})", f"({x} * {y} % 7)", f"({x} if {y} > 1 else {z})", f"({x} and {y})", f"min({x}, {y})"),
            *(f"({x} < {y} <= {z})", f"[{x}, {y}][{z} % 2]", f"{{1: {x}}}.get({y}, {z})", f"({x} in (1, {y}))"),
            *(f"Box({x}).twice", f"Box({x})({y})", f"[Rec({x}), Rec(1)][{y} % 2].v", f"(lambda k: k or {x})({y})"),
            f"sum(k * {x} for k in (1, 2))",
        ]
        doubtful = [f"({self.change})", f"len(str({x}))", f"len({{{x}, {y}}})", f"isinstance({x}, bool)", f"(b := {x})"]
        return self.random.choice(doubtful if self.random.random() < 0.04 else sound)

    def block(self, depth, loop):
        return "\n".join(self.statement(depth, loop) for _ in range(self.random.randint(1, 3)))

    def statement(self, depth, loop):
        x, name = self.number(), self.random.choice("rab")
        if not depth or self.random.random() < 0.4:
            exits = [f"return {name}", *(["break", "continue"] * 2 if loop else [])]
            leave = self.random.choice([*exits, *exits, *exits, "raise ValueError"])
            simple = [f"{name} = ({name} * 3 + {x}) % 101", f"a, b = b, {x}", f"out[1] += {x}", "poke()"]
            return self.random.choice([*simple, *simple, *[f"if {x} % 3 == 0: {leave}"] * 4, leave])

        def inner(loop=loop):
            return "\n" + textwrap.indent(self.block(depth - 1, loop), "    ") + "\n"

        forms = [
            lambda: f"if {x} % 2:{inner()}else:{inner()}",
            lambda: f"if {x} > 1:{inner()}",
            lambda: f"for i in range({x} % 4):{inner(True)}",
            lambda: f"for i in range(n):{inner(True)}else:{inner()}",
            lambda: f"for i in (1, 2):{inner(True)}else:{inner()}",
            lambda: f"w{depth} = 0\nwhile w{depth} < {self.random.choice('2n')}:\n    w{depth} += 1{inner(True)}",
            lambda: f"try:{inner()}finally: {name} += 1",
            lambda: f"with contextlib.nullcontext():{inner()}",
            lambda: f"def f(a=a, b=b, r=r):{inner(False)}    return r\n{name} = f()",
        ]
        doubtful = [lambda: f"try:{inner()}except ValueError:{inner()}", lambda: f"match {x}:\n  case 1:{inner()}"]
        return self.random.choice(doubtful if self.random.random() < 0.06 else forms)().rstrip()

    def program(self):
        poke = "def poke():\n    nonlocal b\n    if b > 5: return\n    b += 1"
        return f"{self.setup}\na, b = 1, n\n{poke}\n{self.block(2, False)}\nr += 100 * a + 10000 * b"


def test_random_programs():
    compiled = [compiles(Grammar(seed).program(), (0, 1, 2, 5)) for seed in range(80)]
    assert sum(compiled) > len(compiled) / 2
