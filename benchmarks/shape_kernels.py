"""The kernels of `shapes.py`: the same work, written in the ways that people ship it."""

import ptile as pt

ROWS, COLS = 64, 128
M, K, N = 128, 64, 128


def part(array, number, rows=ROWS, cols=COLS):
    """One of an array's tiles, which are numbered row by row."""
    r, c = divmod(number, array.shape[1] // cols)
    return array[r * rows : r * rows + rows, c * cols : c * cols + cols]


def count_of(array, rows=ROWS, cols=COLS):
    return array.shape[0] // rows * (array.shape[1] // cols)


@pt.kernel(sync="auto")
def plain(out, x, rows: pt.Const = ROWS, cols: pt.Const = COLS):
    """`out = 2 * x + 1`. Blocks take the tiles in turn."""
    tile = pt.Tile(x.dtype, (rows, cols))
    for number in range(pt.block_idx(), count_of(x, rows, cols), pt.block_num()):
        pt.tload(tile, part(x, number, rows, cols))
        pt.tmuls(tile, tile, 2)
        pt.tadds(tile, tile, 1)
        pt.tstore(part(out, number, rows, cols), tile)


@pt.kernel(sync="auto")
def strips(out, x, rows: pt.Const, cols: pt.Const):
    """Blocks take strips of columns in turn, and go down them."""
    tile = pt.Tile(x.dtype, (rows, cols))
    for c in range(pt.block_idx() * cols, x.shape[1], pt.block_num() * cols):
        for r in range(0, x.shape[0], rows):
            pt.tload(tile, x[r : r + rows, c : c + cols])
            pt.tmuls(tile, tile, 2)
            pt.tadds(tile, tile, 1)
            pt.tstore(out[r : r + rows, c : c + cols], tile)


@pt.kernel
def ring(out, x, depth: pt.Const):
    """Loads run `depth - 1` trips ahead of the work, which is done in place. The flags are manual."""
    tiles, count = [pt.Tile(x.dtype, (ROWS, COLS)) for _ in range(depth)], count_of(x)

    def fetch(number):
        pt.wait_flag("MTE3", "MTE2", number % depth)
        pt.tload(tiles[number % depth], part(x, number))
        pt.set_flag("MTE2", "V", number % depth)

    for slot in pt.unroll(depth):
        pt.set_flag("MTE3", "MTE2", slot)
    for number in range(min(depth - 1, count)):
        fetch(number)
    for number in range(count):
        if number + depth - 1 < count:
            fetch(number + depth - 1)
        tile = tiles[number % depth]
        pt.wait_flag("MTE2", "V", number % depth)
        pt.tmuls(tile, tile, 2)
        pt.tadds(tile, tile, 1)
        pt.set_wait_flag("V", "MTE3", 0)
        pt.tstore(part(out, number), tile)
        pt.set_flag("MTE3", "MTE2", number % depth)
    for slot in pt.unroll(depth):
        pt.wait_flag("MTE3", "MTE2", slot)


@pt.kernel(sync="auto")
def ping_pong(out, x):
    """The tiles get their addresses at run time, from a variable that flips."""
    coming, present, result = (pt.Tile(x.dtype, (ROWS, COLS), addr=0) for _ in range(3))
    size, side = ROWS * COLS * 4, 0
    pt.tload(coming, part(x, 0))
    for number in range(count_of(x)):
        pt.tassign(coming, (1 - side) * 2 * size)
        pt.tassign(present, side * 2 * size)
        pt.tassign(result, side * 2 * size + size)
        if number + 1 < count_of(x):
            pt.tload(coming, part(x, number + 1))
        pt.tmuls(result, present, 2)
        pt.tadds(result, result, 1)
        pt.tstore(part(out, number), result)
        side = 1 - side


@pt.kernel(sync="auto")
def three_stages(out, x):
    """A trip loads one tile, computes the one before it, and stores the one before that."""
    sources, results = ([pt.Tile(x.dtype, (ROWS, COLS)) for _ in range(2)] for _ in range(2))
    count = count_of(x)
    for trip in range(count + 2):
        if trip < count:
            pt.tload(sources[trip % 2], part(x, trip))
        if 1 <= trip <= count:
            result = results[(trip - 1) % 2]
            pt.tmuls(result, sources[(trip - 1) % 2], 2)
            pt.tadds(result, result, 1)
        if trip >= 2:
            pt.tstore(part(out, trip - 2), results[trip % 2])


@pt.kernel(sync="auto")
def in_steps(out, x, rows: pt.Const, cols: pt.Const, down: pt.Const, across: pt.Const, unrolled: pt.Const):
    """Four steps for each of `down * across` tiles."""
    tile, each = pt.Tile(x.dtype, (rows, cols)), pt.unroll if unrolled else range
    for r in each(down):
        for c in each(across):
            pt.tload(tile, x[r * rows : (r + 1) * rows, c * cols : (c + 1) * cols])
            pt.tmuls(tile, tile, 2)
            pt.tadds(tile, tile, 1)
            pt.tstore(out[r * rows : (r + 1) * rows, c * cols : (c + 1) * cols], tile)


@pt.kernel(sync="auto")
def softmax_in_steps(out, x, count: pt.Const, unrolled: pt.Const):
    """Seven steps for every eight rows of 512."""
    tile, scratch, column = pt.Tile(x.dtype, (8, 512)), pt.Tile(x.dtype, (8, 512)), pt.Tile(x.dtype, (8, 1))
    for k in (pt.unroll if unrolled else range)(count):
        pt.tload(tile, x[8 * k : 8 * k + 8, :512])
        pt.trowmax(column, tile, scratch)
        pt.trowexpandsub(tile, tile, column)
        pt.texp(tile, tile)
        pt.trowsum(column, tile, scratch)
        pt.trowexpanddiv(tile, tile, column)
        pt.tstore(out[8 * k : 8 * k + 8, :512], tile)


FOLDS = {"sum": (0, pt.tcolsum, pt.trowsum, pt.tadd), "max": (-60000, pt.tcolmax, pt.trowmax, pt.tmax)}


@pt.kernel(sync="auto")
def down_columns(out, x, rows: pt.Const, cols: pt.Const, fold: pt.Const):
    """Blocks take strips of columns in turn, and fold each from top to bottom. Tiles at the edges may be smaller."""
    (first, reduce, _, combine), (height, width) = FOLDS[fold], x.shape
    tile, part, total = pt.Tile(x.dtype, (rows, cols)), pt.Tile(x.dtype, (1, cols)), pt.Tile(x.dtype, (1, cols))
    for c in range(pt.block_idx() * cols, width, pt.block_num() * cols):
        w = min(cols, width - c)
        pt.set_valid(part, 1, w)
        pt.set_valid(total, 1, w)
        pt.texpands(total, first)
        for r in range(0, height, rows):
            pt.set_valid(tile, h := min(rows, height - r), w)
            pt.tload(tile, x[r : r + h, c : c + w])
            reduce(part, tile)
            combine(total, total, part)
        pt.tstore(out[:, c : c + w], total)


@pt.kernel(sync="auto")
def along_rows(out, x, rows: pt.Const, cols: pt.Const, fold: pt.Const):
    """Blocks take bands of rows in turn, and fold each from left to right."""
    first, _, reduce, combine = FOLDS[fold]
    tile, scratch = pt.Tile(x.dtype, (rows, cols)), pt.Tile(x.dtype, (rows, max(cols, 64)))
    part, total = (pt.Tile(x.dtype, (rows, 32 // x.dtype.itemsize), valid=(rows, 1)) for _ in range(2))
    for r in range(pt.block_idx() * rows, x.shape[0], pt.block_num() * rows):
        pt.texpands(total, first)
        for c in range(0, x.shape[1], cols):
            pt.tload(tile, x[r : r + rows, c : c + cols])
            reduce(part, tile, scratch)
            combine(total, total, part)
        pt.tstore(out[r : r + rows, :1], total)


@pt.kernel(sync="auto")
def atomic_sums(out, x, rows: pt.Const, cols: pt.Const):
    """Blocks take the tiles in turn, and add each one's column sums to `out`."""
    tile, sums = pt.Tile(x.dtype, (rows, cols)), pt.Tile(x.dtype, (1, cols))
    for number in range(pt.block_idx(), count_of(x, rows, cols), pt.block_num()):
        pt.tload(tile, part(x, number, rows, cols))
        pt.tcolsum(sums, tile)
        pt.tstore(part(out, number % (x.shape[1] // cols), 1, cols), sums, atomic="AtomicAdd")


@pt.kernel(sync="auto")
def atomic_row_sums(out, x, rows: pt.Const, cols: pt.Const):
    """The same with each tile's row sums."""
    tile, scratch = pt.Tile(x.dtype, (rows, cols)), pt.Tile(x.dtype, (rows, max(cols, 64)))
    sums = pt.Tile(x.dtype, (rows, 32 // x.dtype.itemsize), valid=(rows, 1))
    for number in range(pt.block_idx(), count_of(x, rows, cols), pt.block_num()):
        pt.tload(tile, part(x, number, rows, cols))
        pt.trowsum(sums, tile, scratch)
        pt.tstore(part(out, number // (x.shape[1] // cols), rows, 1), sums, atomic="AtomicAdd")


@pt.kernel(sync="auto")
def two_outputs(sums, products, x, y, rows: pt.Const, cols: pt.Const):
    """`sums = x + y` and `products = sums * x`. Blocks take the tiles in turn."""
    a, b = pt.Tile(x.dtype, (rows, cols)), pt.Tile(x.dtype, (rows, cols))
    for number in range(pt.block_idx(), count_of(x, rows, cols), pt.block_num()):
        pt.tload(a, part(x, number, rows, cols))
        pt.tload(b, part(y, number, rows, cols))
        pt.tadd(b, a, b)
        pt.tstore(part(sums, number, rows, cols), b)
        pt.tmul(a, b, a)
        pt.tstore(part(products, number, rows, cols), a)


@pt.kernel(sync="auto")
def ragged(out, x, rows: pt.Const, cols: pt.Const):
    """`plain`, for any sizes."""
    tile, (height, width) = pt.Tile(x.dtype, (rows, cols)), x.shape
    across = (width + cols - 1) // cols
    for number in range(pt.block_idx(), (height + rows - 1) // rows * across, pt.block_num()):
        r, c = number // across * rows, number % across * cols
        pt.set_valid(tile, h := min(rows, height - r), w := min(cols, width - c))
        pt.tload(tile, x[r : r + h, c : c + w])
        pt.tmuls(tile, tile, 2)
        pt.tadds(tile, tile, 1)
        pt.tstore(out[r : r + h, c : c + w], tile)


@pt.kernel(sync="auto")
def product(c, a, b, shape: pt.Const = (M, K, N), ahead: pt.Const = 0):
    """`c = a @ b`. Operands are loaded `ahead` trips before their product."""
    (m, k, n), depth = shape, max(2, ahead + 1)
    a_l1 = [pt.Tile(a.dtype, (m, k), loc="Mat") for _ in range(depth)]
    b_l1 = [pt.Tile(b.dtype, (k, n), loc="Mat") for _ in range(depth)]
    left = [pt.Tile(a.dtype, (m, k), loc="Left") for _ in range(2)]
    right = [pt.Tile(b.dtype, (k, n), loc="Right") for _ in range(2)]
    acc, trips = pt.Tile(pt.f32, (m, n), loc="Acc"), a.shape[1] // k
    for number in range(pt.block_idx(), count_of(c, m, n), pt.block_num()):
        i, j = divmod(number, c.shape[1] // n)

        def fetch(trip, i=i, j=j):
            pt.tload(a_l1[trip % depth], a[i * m : i * m + m, trip * k : trip * k + k])
            pt.tload(b_l1[trip % depth], b[trip * k : trip * k + k, j * n : j * n + n])

        for trip in pt.unroll(ahead):
            fetch(trip)
        for trip in range(trips):
            if not ahead or trip + ahead < trips:
                fetch(trip + ahead)
            pt.tmov(left[trip % 2], a_l1[trip % depth])
            pt.tmov(right[trip % 2], b_l1[trip % depth])
            if trip == 0:
                pt.tmatmul(acc, left[trip % 2], right[trip % 2])
            else:
                pt.tmatmul_acc(acc, acc, left[trip % 2], right[trip % 2])
        pt.tstore(part(c, number, m, n), acc)


@pt.kernel(sync="auto")
def ragged_product(c, a, b, ahead: pt.Const, flipped: pt.Const):
    """`product` for any sizes, in tiles of 16. The last trip stores the result. A `flipped` `b` is given transposed."""
    b, layout = (b.T, {"blayout": "RowMajor", "slayout": "ColMajor"}) if flipped else (b, {})
    a_l1, b_l1 = ([pt.Tile(a.dtype, (16, 16), loc="Mat", **own) for _ in range(2)] for own in ({}, layout))
    left, right = (pt.Tile(a.dtype, (16, 16), loc=loc, compact=True) for loc in ("Left", "Right"))
    acc, depth = pt.Tile(pt.f32, (16, 16), loc="Acc", compact=True), a.shape[1]

    def fetch(i, j, p):
        (h, w), d, side = acc.valid, min(16, depth - p), p // 16 % 2
        pt.set_valid(a_l1[side], h, d)
        pt.set_valid(b_l1[side], d, w)
        pt.tload(a_l1[side], a[i : i + h, p : p + d])
        pt.tload(b_l1[side], b[p : p + d, j : j + w])

    for i in range(0, c.shape[0], 16):
        for j in range(0, c.shape[1], 16):
            pt.set_valid(acc, h := min(16, c.shape[0] - i), w := min(16, c.shape[1] - j))
            if ahead:
                fetch(i, j, 0)
            for p in range(0, depth, 16):
                if not ahead or p + 16 < depth:
                    fetch(i, j, p + 16 * ahead)
                pt.set_valid(left, h, d := min(16, depth - p))
                pt.set_valid(right, d, w)
                pt.textract(left, a_l1[p // 16 % 2], 0, 0)
                pt.textract(right, b_l1[p // 16 % 2], 0, 0)
                if p == 0:
                    pt.tmatmul(acc, left, right)
                else:
                    pt.tmatmul_acc(acc, acc, left, right)
                if p + 16 >= depth:
                    pt.tstore(c[i : i + h, j : j + w], acc)


@pt.kernel(sync="auto")
def batched(c, a, b, side: pt.Const):
    """`c[n] = a[n] @ b[n]`. Blocks take the matrices in turn."""
    a_l1, b_l1, left, right = (pt.Tile(a.dtype, (side, side), loc=loc) for loc in ("Mat", "Mat", "Left", "Right"))
    acc = pt.Tile(pt.f32, (side, side), loc="Acc")
    for n in range(pt.block_idx(), a.shape[0], pt.block_num()):
        pt.tload(a_l1, a[n])
        pt.tload(b_l1, b[n])
        pt.tmov(left, a_l1)
        pt.tmov(right, b_l1)
        pt.tmatmul(acc, left, right)
        pt.tstore(c[n], acc)


def gated_rows(out, x, width, factor):
    """SwiGLU of the two halves of `x`, double-buffered, in tiles of one width."""
    height, (rows, cols) = 16384 // width, out.shape
    gates, values, results = (
        [pt.Tile(x.dtype, (height, width), addr=a + b) for b in (0, 98304)] for a in (0, 32768, 65536)
    )
    across = (cols + width - 1) // width
    count = (rows + height - 1) // height * across

    def place(number):
        r, c = number // across * height, number % across * width
        return r, c, min(height, rows - r), min(width, cols - c)

    def fetch(number, side):
        r, c, h, w = place(number)
        pt.wait_flag("V", "MTE2", side)
        for tile, first in ((gates[side], c), (values[side], cols + c)):
            pt.set_valid(tile, h, w)
            pt.tload(tile, x[r : r + h, first : first + w])
        pt.set_flag("MTE2", "V", side)

    side = 0
    if pt.block_idx() < count:
        fetch(pt.block_idx(), 0)
    for number in range(pt.block_idx(), count, pt.block_num()):
        if number + pt.block_num() < count:
            fetch(number + pt.block_num(), 1 - side)
        (r, c, h, w), result = place(number), results[side]
        for tile in (gates[side], values[side], result):
            pt.set_valid(tile, h, w)
        pt.wait_flag("MTE2", "V", side)
        pt.wait_flag("MTE3", "V", side)
        pt.tmuls(result, gates[side], factor)
        pt.texp(result, result)
        pt.tadds(result, result, 1)
        pt.tdiv(result, gates[side], result)
        pt.tmul(result, result, values[side])
        pt.set_flag("V", "MTE2", side)
        pt.set_wait_flag("V", "MTE3", side)
        pt.tstore(out[r : r + h, c : c + w], result)
        pt.set_flag("MTE3", "V", side)
        side = 1 - side


@pt.kernel(target="a5")
def eleven_widths(out, x, width: int, factor: pt.Const):
    for side in (0, 1):
        pt.set_flag("V", "MTE2", side)
        pt.set_flag("MTE3", "V", side)
    for power in pt.unroll(11):
        if width == 16 << power:
            gated_rows(out, x, 16 << power, factor)
    for side in (0, 1):
        pt.wait_flag("V", "MTE2", side)
        pt.wait_flag("MTE3", "V", side)
