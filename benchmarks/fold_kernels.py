"""The kernels of `shapes.py` that fold 64x16 tiles both ways, or go over them several times."""

from shape_kernels import FOLDS, count_of, part

import ptile as pt

ROWS, COLS = 64, 16


def column(x):
    return pt.Tile(x.dtype, (ROWS, 8), valid=(ROWS, 1))


def number(x):
    return pt.Tile(x.dtype, (1, 8), valid=(1, 1))


def fold_whole(result, tile, fold, rows_first):
    (_, down, along, _), scratch = FOLDS[fold], pt.Tile(tile.dtype, (ROWS, 64))
    if rows_first:
        along(line := column(tile), tile, scratch)
        down(result, line)
    else:
        down(line := pt.Tile(tile.dtype, (1, COLS)), tile)
        along(result, line, scratch)


@pt.kernel(sync="auto")
def whole(out, x, y, fold: pt.Const, way: pt.Const, multiplies: pt.Const):
    """Each block folds its tiles of `x`, or of `x * y`, to one number.

    It folds the `"rows"` or the `"columns"` of each tile first, or keeps a `"tile"` of totals until the end.
    """
    (first, _, _, combine), (tile, other, totals) = FOLDS[fold], (pt.Tile(x.dtype, (ROWS, COLS)) for _ in range(3))
    own, total, block = number(x), number(x), pt.block_idx()
    pt.texpands(totals if way == "tile" else total, first)
    for n in range(block, count_of(x, ROWS, COLS), pt.block_num()):
        pt.tload(tile, part(x, n, ROWS, COLS))
        if multiplies:
            pt.tload(other, part(y, n, ROWS, COLS))
            pt.tmul(tile, tile, other)
        if way == "tile":
            combine(totals, totals, tile)
        else:
            fold_whole(own, tile, fold, way == "rows")
            combine(total, total, own)
    if way == "tile":
        fold_whole(total, totals, fold, False)
    pt.tstore(out[block : block + 1, :1], total)


@pt.kernel(sync="auto")
def tile_sums(out, x):
    """Blocks take the tiles in turn, and add the sum of each to an element of `out`, going round those."""
    tile, own = pt.Tile(x.dtype, (ROWS, COLS)), number(x)
    for n in range(pt.block_idx(), count_of(x, ROWS, COLS), pt.block_num()):
        pt.tload(tile, part(x, n, ROWS, COLS))
        fold_whole(own, tile, "sum", False)
        pt.tstore(part(out, n % count_of(out, 1, 1), 1, 1), own, atomic="AtomicAdd")


@pt.kernel(sync="auto")
def both_sums(of_rows, of_columns, x):
    tile, scratch = pt.Tile(x.dtype, (ROWS, COLS)), pt.Tile(x.dtype, (ROWS, 64))
    below, beside = pt.Tile(x.dtype, (1, COLS)), column(x)
    for n in range(pt.block_idx(), count_of(x, ROWS, COLS), pt.block_num()):
        i, j = divmod(n, x.shape[1] // COLS)
        pt.tload(tile, part(x, n, ROWS, COLS))
        pt.tcolsum(below, tile)
        pt.trowsum(beside, tile, scratch)
        pt.tstore(part(of_columns, j, 1, COLS), below, atomic="AtomicAdd")
        pt.tstore(part(of_rows, i, ROWS, 1), beside, atomic="AtomicAdd")


@pt.kernel(sync="auto")
def scaled_tiles(out, x):
    """Divides each tile by its maximum, as quantisation by blocks does."""
    tile, peak, peaks = pt.Tile(x.dtype, (ROWS, COLS)), number(x), pt.Tile(x.dtype, (1, COLS))
    for n in range(pt.block_idx(), count_of(x, ROWS, COLS), pt.block_num()):
        pt.tload(tile, part(x, n, ROWS, COLS))
        fold_whole(peak, tile, "max", False)
        pt.trowexpand(peaks, peak)
        pt.tcolexpanddiv(tile, tile, peaks)
        pt.tstore(part(out, n, ROWS, COLS), tile)


@pt.kernel(sync="auto")
def standardised(out, x):
    """Layer norm without weights, in three passes over a band. Each row's statistics are spread over a block."""
    tile, scratch, own, total = pt.Tile(x.dtype, (ROWS, COLS)), pt.Tile(x.dtype, (ROWS, 64)), column(x), column(x)
    mean, spread = pt.Tile(x.dtype, (ROWS, 8)), pt.Tile(x.dtype, (ROWS, 8))
    for r in range(pt.block_idx() * ROWS, x.shape[0], pt.block_num() * ROWS):
        for is_centred in pt.unroll(2):
            pt.texpands(total, 0)
            for c in range(0, x.shape[1], COLS):
                pt.tload(tile, x[r : r + ROWS, c : c + COLS])
                if is_centred:
                    pt.trowexpandsub(tile, tile, mean)
                    pt.tmul(tile, tile, tile)
                pt.trowsum(own, tile, scratch)
                pt.tadd(total, total, own)
            pt.tmuls(total, total, 1 / x.shape[1])
            pt.trowexpand(spread if is_centred else mean, total)
        pt.tsqrt(spread, spread)
        for c in range(0, x.shape[1], COLS):
            pt.tload(tile, x[r : r + ROWS, c : c + COLS])
            pt.trowexpandsub(tile, tile, mean)
            pt.trowexpanddiv(tile, tile, spread)
            pt.tstore(out[r : r + ROWS, c : c + COLS], tile)
