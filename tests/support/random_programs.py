"""Random kernels with loops and branches, as Python source. They are legal on every target, and have no flags."""

import random

import numpy as np

ROWS, COLS = 8, 64
SLOTS = 6  # rows of tiles in each array


class Writer:
    """The kernel keeps a tile over the bytes `taken` of the vector buffer, to make the others share the rest."""

    def __init__(self, seed):
        self.rng, self.lines = random.Random(seed), []
        self.names, self.budget = 0, 40
        self.indices = []  # the variables of the running `for` loops
        self.steered = 0  # the running loops that test a tile. The cube core cannot follow those, or what they count.

    def name(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def emit(self, depth, *lines):
        self.lines += ["    " * depth + line for line in lines]

    def number(self, scalars):
        a, b = self.rng.choice(scalars), self.rng.choice(scalars)
        return self.rng.choice([a, a, a, a, f"({a} + 1)", f"({a} // 2)", f"({a} + {b})", f"({a} // (n + 1))", "1"])

    def tile(self, tiles, scalars):
        index = self.number(scalars)
        chosen = [f"pair[{index} % 2]", f"pair[{scalars[-1]} % 2]", f"ring[{index} % 3]", "front", "back", "moving"]
        return self.rng.choice(chosen if self.rng.random() < 0.5 else tiles)

    def view(self, scalars):
        array = self.rng.choice(["x", "out", "out", "log"])
        index = self.rng.choice([f"{self.number(scalars)} % {SLOTS}", str(self.rng.randrange(SLOTS)), *self.indices])
        if array == "log":
            return f"pt.GlobalTensor(log, ({ROWS}, {COLS}), ({SLOTS * COLS}, 1), offset={index} * {COLS})"
        return f"{array}[{index}]"

    def condition(self, scalars):
        a = self.number(scalars)
        return self.rng.choice([f"{a} % 2 == 0", f"{a} < n", f"{a} == 0", f"{a} % 3 != 1"])

    def instruction(self, depth, tiles, scalars):
        rng = self.rng
        a, b, c = (self.tile(tiles, scalars) for _ in range(3))
        view, index = self.view(scalars), self.number(scalars)
        pipes = ", ".join(map(repr, rng.sample(["S", "V", "MTE2", "MTE3"], 2)))
        choices = [
            (5, [f"pt.tload({a}, {view})"]),
            (5, [f"pt.tstore({view}, {a})"]),
            (1, [f"pt.tstore({view}, {a}, atomic='AtomicAdd')"]),
            (3, [f"pt.tadd({a}, {b}, {c})"]),
            (2, [f"pt.tadds({a}, {b}, 1.0)"]),
            (2, [f"pt.tload({a}, {view})", f"pt.tadds({b}, {a}, 1.0)", f"pt.tstore({self.view(scalars)}, {b})"]),
            (1, [f"{a}[{index} % {ROWS}, 3] = {b}[1, 2]"]),
            (1, [f"out[{index} % {SLOTS}, 0, 0] = out[1, 0, 0] + {a}[0, 0]"]),
            (2, ["front, back = back, front"]),
            (2 * (not self.steered), ["count += 1"]),
            (1, [f"pt.tassign(moving, {index} % 2 * moving.nbytes)"]),
            (1, [f"pt.tsubview(row, {a}, {index} % {ROWS}, 0)", f"pt.tload(row, x[0, :1, :{COLS}])"]),
            (1, [f"pt.set_wait_flag({pipes}, {rng.choice(['0', '1', '7', f'{index} % 8'])})"]),
            (1, [f"pt.pipe_barrier({rng.choice(['V', 'MTE2', 'MTE3', 'ALL'])!r})"]),
            (not self.steered, ["pt.tload(mat, square[:16, :16])", f"pt.tmov(lefts[{index} % 2], mat)"]),
            (not self.steered, [f"pt.tmatmul(acc, lefts[{index} % 2], right)", "pt.tstore(product[:16, :16], acc)"]),
        ]
        self.emit(depth, *rng.choices([lines for _, lines in choices], [weight for weight, _ in choices])[0])

    def block(self, depth, tiles, scalars, in_loop):
        rng, tiles = self.rng, list(tiles)
        for _ in range(rng.randint(2, 6)):
            self.budget -= 1
            kind = rng.random() if depth < 4 and self.budget > 0 else 1
            if kind < 0.18:
                var, bounds = self.name("i"), rng.choice(["n", "m", "3", "0", "1, n", "m, 5, 2", "n, 0, -1"])
                self.emit(depth, f"for {var} in range({bounds}):")
                self.indices.append(var)
                self.block(depth + 1, tiles, [*scalars, var], True)
                self.indices.pop()
            elif kind < 0.22:
                var, tile = self.name("w"), self.tile(tiles, scalars)
                self.emit(depth, f"{var} = 0", f"while {tile}[0, 0] != 0.25 and {var} < m:", f"    {var} += 1")
                self.steered += 1
                self.block(depth + 1, tiles, [*scalars, var], True)
                self.steered -= 1
            elif kind < 0.36:
                self.emit(depth, f"if {self.condition(scalars)}:")
                self.block(depth + 1, tiles, scalars, in_loop)
                if rng.random() < 0.5:
                    self.emit(depth, "else:")
                    self.block(depth + 1, tiles, scalars, in_loop)
            elif kind < 0.40 and in_loop:
                self.emit(depth, f"if {self.condition(scalars)}:", f"    {rng.choice(['break', 'continue'])}")
            elif kind < 0.56:
                new = self.name("t")
                self.emit(depth, f"{new} = tile()", f"pt.tadds({new}, {self.tile(tiles, scalars)}, 2.0)")
                tiles = [*tiles[-2:], new, new]
            else:
                self.instruction(depth, tiles, scalars)

    def kernel(self):
        self.emit(0, "import ptile as pt", "def tile():", f"    return pt.Tile(pt.f32, ({ROWS}, {COLS}))")
        self.emit(0, "def kernel(out, log, product, x, square, n, m, taken: pt.Const):")
        self.emit(
            1,
            "filler = pt.Tile(pt.u8, (1, taken[1] - taken[0]), addr=taken[0])",
            "pair, ring = [tile(), tile()], [tile(), tile(), tile()]",
            "front, back, moving, plain = tile(), tile(), tile(), tile()",
            f"row, count = pt.Tile(pt.f32, (1, {COLS})), 0",
            "mat, right = pt.Tile(pt.f16, (16, 16), loc='Mat'), pt.Tile(pt.f16, (16, 16), loc='Right')",
            "lefts = [pt.Tile(pt.f16, (16, 16), loc='Left') for _ in range(2)]",
            "acc = pt.Tile(pt.f32, (16, 16), loc='Acc')",
            "pt.tload(mat, square[:16, :16])",
            "for each in (*lefts, right):",
            "    pt.tmov(each, mat)",
            "for address in (moving.nbytes, 0):",
            "    pt.tassign(moving, address)",
            "    pt.tload(moving, x[0])",
            "for k, each in enumerate((*pair, *ring, front, back, plain)):",
            f"    pt.tload(each, x[k % {SLOTS}])",
            "pt.set_valid(filler, 1, 32)",
            "pt.tload(filler, pt.GlobalTensor(x, (1, 32), (32, 1), dtype=pt.u8))",
        )
        for _ in range(3):
            self.block(1, ["plain"], ["n", "count"], False)
        self.emit(1, "pt.tstore(pt.GlobalTensor(log, (1, 32), (32, 1), dtype=pt.u8), filler)")
        return "\n".join(self.lines) + "\n"


def source(seed):
    return Writer(seed).kernel()


def random_arguments(n, m, taken):
    """Arguments for a random kernel. They are small integers, so sums are exact."""
    x = np.random.default_rng(0).integers(0, 5, (SLOTS, ROWS, COLS)).astype(np.float32)
    outputs = x[::-1].copy(), np.zeros((ROWS, 6 * COLS), np.float32), np.zeros((16, 16), np.float32)
    return *outputs, x, np.eye(16, dtype=np.float16), n, m, taken
