import ptile as pt
from tests.support.twins import Twins, call, tile


def expand(size):
    return call(pt.tfillpad_expand, tile(pt.f32, size, size, pad="Zero"), tile(pt.f32, 16, 16, valid=(4, 4)))


TWINS = [Twins("a2a3 a5", "at least as many rows and columns", expand(8), expand(32))]
