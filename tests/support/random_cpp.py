"""Random scalar C++ with no undefined behaviour: C's types, loops, jumps, arrays, pointers, structs and lambdas."""

import random

INTEGERS = [f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)]
RESULTS = 12

PRELUDE = """
#include <stdint.h>
struct Pair { int32_t a; uint8_t b[3]; uint64_t c; };
union Word { uint32_t whole; uint16_t halves[2]; uint8_t bytes[4]; };
static constexpr int16_t TABLE[5] = {3, -70, 500, 11, -9};
static inline Pair pair_of(int64_t x) {
    if (x & 1) return {int32_t(x), {1, 2, 3}, 7};
    return {-4, {uint8_t(x), 0, 9}, uint64_t(x)};
}
struct Bits { uint32_t low : 5; int32_t middle : 9; uint32_t high : 18; };
struct Guard { uint64_t& trace; uint64_t mark; ~Guard() { trace = trace * 7 + mark; } };
template <class T> static inline const T& least(const T& a, const T& b) { return b < a ? b : a; }
template <class T> static inline void bump(T& x, uint64_t by) { x = T(uint64_t(x) + by); }
"""


class Writer:
    def __init__(self, seed):
        self.random, self.loops, self.counters, self.made = random.Random(seed), 0, [], 0

    def pick(self, *options):
        return self.random.choice(options)

    def place(self, depth):
        def index(count):
            return f"uint32_t({self.value(depth - 1)}) % {count}" if depth > 0 else self.random.randrange(count)

        return self.pick(
            *[lambda: f"v{self.random.randrange(5)}"] * 6,
            lambda: f"row[{index(6)}]",
            lambda: f"grid[{index(2)}][{index(3)}]",
            lambda: f"pairs[{index(2)}].{self.pick('a', 'c', f'b[{index(3)}]')}",
            lambda: f"word.{self.pick('whole', f'halves[{index(2)}]', f'bytes[{index(4)}]')}",
            lambda: "(*cursor)",
            lambda: f"many[{index(40)}]",
        )()

    def value(self, depth=3):
        if depth <= 0:
            constant = self.pick("0", "1", "2", "7", "-3", "255", "40000u", "0x80000000u", "-5000000000")
            return self.pick(constant, self.place(0), self.place(0), "n", "m", *self.counters)
        a, b, wide = self.value(depth - 1), self.value(depth - 2), self.pick("uint32_t", "uint64_t")
        return self.pick(
            f"({wide}({a}) {self.pick('+', '-', '*')} {wide}({b}))",
            f"(int16_t({a}) {self.pick('+', '-', '*')} int8_t({b}))",
            f"({a} {self.pick('&', '|', '^', '<', '>=', '==', '!=', '&&', '||')} {b})",
            f"({a} {self.pick('/', '%')} (({b} & 15) + 1))",
            f"({wide}({a}) << ({b} & 31))",
            f"({a} >> ({b} & 7))",
            f"{self.pick(*INTEGERS, 'bool')}({a})",
            f"({self.value(depth - 2)} ? {a} : {b})",
            f"({self.pick('~', '!')}{a})",
            f"({a} {self.pick('<', '<=', '>', '>=')} {b} ? {self.pick(f'{a} : {b}', f'{b} : {a}')})",
            f"least<{self.pick(*INTEGERS)}>({a}, {b})",
            f"(int64_t(int32_t({a})) {self.pick('+', '-', '*')} int32_t({b}))",
            f"({wide}({a}) {self.pick('/', '%')} ({wide}({b}) | 1))",
            f"int64_t(double(int32_t({a})) / (double(uint8_t({b})) + 0.5))",
            f"bits.{self.pick('low', 'middle', 'high')}",
            f"int32_t(float(int16_t({a})) * 0.37f - float(uint8_t({b})) / 3.0f)",
            f"(float({a}) < float({b}))",
            f"TABLE[uint32_t({a}) % 5]",
            f"in[uint8_t({a}) % 8]",
            self.place(depth),
        )

    def loop(self, depth):
        self.made += 1
        i, type, bound = f"i{self.made}", self.pick(*INTEGERS), f"(uint8_t({self.value(1)}) % 5)"
        self.loops, self.counters = self.loops + 1, [*self.counters, i]
        body = self.block(depth - 1)
        self.loops, self.counters = self.loops - 1, self.counters[:-1]
        step = self.pick(1, 1, 2, "m % 2 + 1")
        limit = self.pick("3", "(n & 3)", "(m % 6)", bound)
        return self.pick(
            f"for ({type} {i} = 0; {i} {self.pick('<', '<=')} {limit}; {i} += {step}) {body}",
            f"for ({type} {i} = {bound}; {i} > 0; --{i}) {body}",
            f"{{ {type} {i} = 1; for (; {i} < {limit}; ++{i}) {body} v0 = {i}; }}",
            f"{{ int {i} = 0; while (++{i} < 4 && {self.value(1)}) {body} }}",
            f"{{ int {i} = 0; do {body} while (++{i} < {limit}); }}",
            f"for (auto& {i} : row) {body}",
            f"for ({type} {i} = 0; {i} != m % 4; ++{i}) {body}",
            f"for (int {i} = {self.pick(0, -1, 'n % 3')}; {i} < uint64_t({limit}); {i} += {step}) {body}",
            f"for (int {i} = 3; {i} >= {self.pick(0, '(n & 1)')}; {i} -= {step}) {body}",
        )

    def statement(self, depth):
        simple = [
            *[lambda: f"{self.place(2)} = {self.value()};"] * 3,
            lambda: f"bump({self.place(1)}, {self.value(2)});",
            lambda: f"cursor = {self.value(1)} ? &row[uint8_t({self.value(1)}) % 6] : &other;",
            lambda: f"pairs[{self.value(1)} & 1] = pair_of({self.value(1)});",
            lambda: f"note({self.value(2)});",
            lambda: f"bits.{self.pick('low', 'middle', 'high')} = {self.value(2)};",
            lambda: f"for (int32_t* p = row + ({self.value(1)} & 3); p < row + 6; p += 2) note(*p);",
            lambda: f"if ({self.value(2)}) {self.pick('return', *['break', 'continue'] * 2 * bool(self.loops))};",
        ]
        nested = [
            lambda: f"if ({self.value(2)}) {self.block(depth - 1)}",
            lambda: f"if ({self.value(2)}) {self.block(depth - 1)} else {self.block(depth - 1)}",
            lambda: self.loop(depth),
            lambda: self.loop(depth),
            lambda: f"{{ Guard guard{{trace, {self.random.randrange(9)}}}; {self.block(depth - 1)} }}",
            lambda: (
                f"switch ({self.value(1)} & 3) {{ case 0: {self.block(depth - 1)} case 1: {self.block(0)} break;"
                f" case 3: break; default: {self.block(0)} }}"
            ),
        ]
        return self.pick(*simple, *nested * (depth > 0))()

    def block(self, depth):
        return "{\n" + "\n".join(self.statement(depth) for _ in range(self.random.randint(1, 3))) + "\n}"


def random_function(seed):
    """`KERNEL void fSEED(int64_t* out, const int32_t* in, int32_t n, uint32_t m)`, which fills `RESULTS` numbers."""
    writer = Writer(seed)
    variables = " ".join(f"{writer.pick(*INTEGERS)} v{k} = in[{k}];" for k in range(5))
    return f"""
KERNEL void f{seed}(int64_t* out, const int32_t* in, int32_t n, uint32_t m) {{
    {variables}
    int32_t row[6] = {{1, n, 3}}, other = 5, *cursor = &other;
    uint16_t grid[2][3] = {{}};
    Pair pairs[2] = {{pair_of(n), pair_of(m)}};
    Word word = {{m}};
    Bits bits = {{}};
    int16_t many[40] = {{4, 5}};
    uint64_t trace = 0;
    auto note = [&](int64_t x) {{ trace = trace * 31 + x; }};
    [&] {{ {writer.block(3)} {writer.block(2)} {writer.block(2)} }}();
    for (int32_t x : row) note(x);
    for (int16_t x : many) note(x);
    note(bits.low + bits.middle + bits.high);
    for (int k = 0; k < 6; ++k) note(grid[k / 3][k % 3]);
    int64_t results[] = {{v0, v1, v2, v3, v4, other, *cursor, word.whole, pairs[0].a, pairs[1].b[n & 1], 0, 0}};
    for (int k = 0; k < 10; ++k) out[k] = results[k];
    out[10] = pairs[m & 1].c;
    out[11] = trace;
}}
"""
