"""The kernels of `shapes.py` that read a table. A *band* is a tile's height of whole rows."""

from shape_kernels import count_of, part

import ptile as pt


def looked_up(array, table, number, rows, cols):
    """The tile of that number, but in the band that the table gives."""
    band, j = divmod(number, array.shape[1] // cols)
    r, c = table[band] * rows, j * cols
    return array[r : r + rows, c : c + cols]


@pt.kernel(sync="auto")
def gather(out, x, table, rows: pt.Const, cols: pt.Const):
    """Band `i` of `out` is band `table[i]` of `x`."""
    tile = pt.Tile(x.dtype, (rows, cols))
    for number in range(pt.block_idx(), count_of(out, rows, cols), pt.block_num()):
        pt.tload(tile, looked_up(x, table, number, rows, cols))
        pt.tstore(part(out, number, rows, cols), tile)


@pt.kernel(sync="auto")
def gather_ahead(out, x, table, rows: pt.Const, cols: pt.Const):
    """The same, double-buffered."""
    tiles, count, side = [pt.Tile(x.dtype, (rows, cols)) for _ in range(2)], count_of(out, rows, cols), 0
    pt.tload(tiles[0], looked_up(x, table, pt.block_idx(), rows, cols))
    for number in range(pt.block_idx(), count, pt.block_num()):
        if number + pt.block_num() < count:
            pt.tload(tiles[1 - side], looked_up(x, table, number + pt.block_num(), rows, cols))
        pt.tstore(part(out, number, rows, cols), tiles[side])
        side = 1 - side


@pt.kernel(sync="auto")
def gather_staged(out, x, table, rows: pt.Const, cols: pt.Const):
    """The same for tiles of whole rows, with 64 entries of the table at a time in a tile."""
    tile, entries = pt.Tile(x.dtype, (rows, cols)), pt.Tile(table.dtype, (1, 64))
    for first in range(pt.block_idx() * 64, table.shape[0], pt.block_num() * 64):
        pt.tload(entries, table[first : first + 64])
        for k in range(64):
            source, target = entries[0, k] * rows, (first + k) * rows
            pt.tload(tile, x[source : source + rows, :cols])
            pt.tstore(out[target : target + rows, :cols], tile)


@pt.kernel(sync="auto")
def scatter(out, x, table, rows: pt.Const, cols: pt.Const):
    """Band `table[i]` of `out` is band `i` of `x`."""
    tile = pt.Tile(x.dtype, (rows, cols))
    for number in range(pt.block_idx(), count_of(x, rows, cols), pt.block_num()):
        pt.tload(tile, part(x, number, rows, cols))
        pt.tstore(looked_up(out, table, number, rows, cols), tile)


@pt.kernel(sync="auto")
def scale(out, x, factors, rows: pt.Const, cols: pt.Const):
    """Each band has a factor, which is read as a scalar."""
    tile = pt.Tile(x.dtype, (rows, cols))
    for number in range(pt.block_idx(), count_of(x, rows, cols), pt.block_num()):
        pt.tload(tile, part(x, number, rows, cols))
        pt.tmuls(tile, tile, factors[number // (x.shape[1] // cols)])
        pt.tstore(part(out, number, rows, cols), tile)


@pt.kernel(sync="auto")
def paged_sums(out, x, pages, rows: pt.Const, cols: pt.Const):
    """Row `i` of `out` has the column sums of the bands that `pages[i]` lists."""
    tile, sums, total = pt.Tile(x.dtype, (rows, cols)), pt.Tile(x.dtype, (1, cols)), pt.Tile(x.dtype, (1, cols))
    for number in range(pt.block_idx(), count_of(out, 1, cols), pt.block_num()):
        i, j = divmod(number, x.shape[1] // cols)
        pt.texpands(total, 0)
        for k in range(pages.shape[1]):
            r = pages[i, k] * rows
            pt.tload(tile, x[r : r + rows, j * cols : j * cols + cols])
            pt.tcolsum(sums, tile)
            pt.tadd(total, total, sums)
        pt.tstore(part(out, number, 1, cols), total)


@pt.kernel(sync="auto")
def up_to_lengths(out, x, lengths, rows: pt.Const, cols: pt.Const):
    """`out[i, :n] = x[i, :n] + 1`, where `n` is `lengths[i]`. Blocks take strips of columns in turn."""
    tile, across = pt.Tile(x.dtype, (rows, cols)), x.shape[2] // cols
    for number in range(pt.block_idx(), x.shape[0] * across, pt.block_num()):
        i, c = number // across, number % across * cols
        for r in range(0, length := lengths[i], rows):
            pt.set_valid(tile, h := min(rows, length - r), cols)
            pt.tload(tile, x[i, r : r + h, c : c + cols])
            pt.tadds(tile, tile, 1)
            pt.tstore(out[i, r : r + h, c : c + cols], tile)
