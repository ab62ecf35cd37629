"""Scalar functions of two integers that mean the same in Python and in a kernel."""

import math
from dataclasses import dataclass

import ptile as pt


def arithmetic(a, b):
    return (a + b) * 3 - abs(-a) + (a // 7) * (b % 5) + (a & b) + (a | 3) + (~a ^ b) + (a << 2) + (b >> 1) + a**2


def division(a, b):
    if b == 0:
        return -1
    q, r = divmod(a, b)
    return q * 1000 + r + a / b + (a + 0.25) // (b * 0.5) + (a * 1.5) % b


def conversions(a, b):
    x = a / 4
    return int(x) + math.floor(x) * 3 + math.ceil(x) * 5 + round(x) * 7 + float(b) + math.sqrt(abs(a)) + bool(b)


def logic(a, b):
    flags = (a > 0 and b > 0) + 2 * (a > 0 or b > 0) + 4 * (not a) + 8 * (-3 < a <= b) + 16 * (a in (1, 2, b))
    return flags + 32 * (a and b) + 1024 * (a or b) + (b != 0 and a // b > 1) + all([a, b]) + any(x > 5 for x in (a, b))


def extremes(a, b):
    return min(a, b) + 10 * max(a, b, 3) + 100 * min([a, 2.5]) + (a if a > b else b * 0.5)


def elif_chain(a, b):
    if a < -5:
        x = 1
    elif a < 0:
        x = b
    elif a == 0:
        x = 2.5
    else:
        x = a * b
    return x


def loops(a, b):
    total = 0
    for i in range(a):
        if i % 3 == 0:
            continue
        for j in range(b, -4, -2):
            if j == i:
                break
            total += i * j
        else:
            total += 1000
        if total > 3000:
            break
    return total


def run_time_step(a, b):
    total = 0
    for i in range(a, 5, b or 1):
        total = total * 3 % 1009 + i
    for i in reversed(range(a, b, 2)):
        total = total * 5 % 1009 + i
    return total + len(range(a, b))


def int_becomes_float(a, b):
    total = 0
    for i in range(a):
        for _ in range(2):
            total += i / 2
    return total + b


def collatz(a, b):
    n, steps = abs(a * b) + 1, 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


def endless_with_break(a, b):
    i = 0
    while True:
        i += 1
        if i % 2:
            continue
        if i > a + b:
            break
    return i


def swaps(a, b):
    x, y = 0, 1
    pair = (a, b)
    for _ in range(a):
        x, y = y, x + y
        pair = pair[1], pair[0] + 1
    return x + pair[0] * 1000


def early_returns(a, b):
    for i in range(a):
        for j in range(b):
            if i * j == 6:
                return i * 100 + j
    if a > b:
        if a > 5:
            return -1
        b += 1
    return b


def variable_after_loop(a, b):
    for i in range(abs(a) + 1):
        last = i * 2
        if i == b:
            break
    return i * 100 + last


def assigned_on_some_paths(a, b):
    if a > 0:
        x = a * b
    return x if a > 0 else 0


def unrolled_with_break(a, b):
    total = 0
    for k, weight in enumerate((5, 7, 11)):
        if k == a:
            break
        if k == b:
            continue
        total += weight
    return total


def closures(a, b):
    count = 0

    def bump(by):
        nonlocal count
        if by > 0:
            count += by

    for i in range(a):
        bump(i - b)
    double = lambda x: x * 2 if x > 0 else x  # noqa: E731
    return double(count) + sum(double(b + k) for k in range(3))


def tables(a, b):
    return [3, 1.5, b][a % 3] + ((1, 2), (3, a))[b % 2][1] + (7, 8, 9)[-(a % 3) - 1]


@dataclass(frozen=True)
class Point:
    x: int
    extra: dict


def records(a, b):
    point = [Point(1, {"y": b}), Point(a, {"y": 2.5})][a % 2]
    return point.x * 10 + point.extra["y"]


class Counter:
    def __init__(self, step):
        self.step = step

    def up_to(self, limit):
        n = 0
        while n < limit:
            n += self.step
        return n


def methods(a, b):
    return Counter(3).up_to(a) + Counter(abs(b) + 1).up_to(20)


FUNCTIONS = [
    *(arithmetic, division, conversions, logic, extremes, elif_chain, loops, run_time_step, int_becomes_float, collatz),
    *(endless_with_break, swaps, early_returns, variable_after_loop, assigned_on_some_paths, unrolled_with_break),
    *(closures, tables, records, methods),
]


@pt.kernel(target="generic")
def evaluate(out, a, b, function: pt.Const):
    out[0] = function(a, b)
