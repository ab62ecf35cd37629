import ptile as pt
from tests.support.twins import Twins, call, tile

PACKED = {"pad": "Zero", "valid": (8, 64)}


def expand(size):
    return call(pt.tfillpad_expand, tile(pt.f32, size, size, pad="Zero"), tile(pt.f32, 16, 16, valid=(4, 4)))


def into_rows(rows):
    return call(pt.tfillpad, tile(pt.f32, 16, 16, pad="Zero", valid=(rows, 16)), tile(pt.f32, 16, 16, valid=(8, 8)))


def tall(rows):
    return call(pt.tfillpad, tile(pt.f32, 512, 8, pad="Zero"), tile(pt.f32, 512, 8, valid=(rows, 7)))


def in_mat(instruction, rows=8, dtype=pt.f16, pad="Zero", **options):
    dst, src = (tile(dtype, 32, 64, loc="Mat", valid=(count, 64), pad=pad, addr=0) for count in (rows, 8))
    return call(instruction, dst, src, **options)


def placed(instruction, rows, at):
    return call(instruction, tile(pt.f32, rows, 8, pad="Zero", addr=at), tile(pt.f32, 8, 8, addr=0))


NIBBLES = call(pt.tfillpad, tile(pt.f4e2m1x2, 32, 64, **PACKED), tile(pt.f4e2m1x2, 32, 64, **PACKED))
TWINS = [
    Twins("a2a3 a5", "at least as many rows and columns", expand(8), expand(32)),
    Twins("a5", "at least as many valid rows", into_rows(7), into_rows(8)),
    Twins("a2a3", "at most 510 valid rows", tall(511), tall(510)),
    Twins("a2a3 a5", "take only `Vec` tiles", in_mat(pt.tfillpad_inplace), in_mat(pt.tfillpad)),
    Twins("a2a3 a5", "take only `Vec` tiles", in_mat(pt.tfillpad, mode="Expand"), in_mat(pt.tfillpad)),
    Twins("a2a3 a5", "one type and one valid size", in_mat(pt.tfillpad, 32), in_mat(pt.tfillpad)),
    Twins(
        "a2a3 a5", "`dst` and `src` have one shape", placed(pt.tfillpad, 16, 512), placed(pt.tfillpad_expand, 16, 512)
    ),
    Twins("a2a3 a5", "have one address", placed(pt.tfillpad_inplace, 8, 512), placed(pt.tfillpad_inplace, 8, 0)),
    Twins("a2a3 a5", "only with zeros", in_mat(pt.tfillpad, pad="Max"), in_mat(pt.tfillpad)),
    Twins("a5", "can have 4-bit elements", NIBBLES, in_mat(pt.tfillpad, dtype=pt.f4e2m1x2)),
]
