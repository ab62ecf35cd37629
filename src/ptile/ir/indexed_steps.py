"""The steps whose addresses depend on data: lookups by index, sorts and merges."""

from ptile.ir.access import Access
from ptile.ir.expr import Value
from ptile.ir.formulas import Formula
from ptile.ir.steps import Mode, Step

SORT_GROUP = 32
COUNT_BITS = 16  # of each list's count in `Merge.taken`


class Verify(Step):
    """Raises `out-of-bounds` at the first position where the i64 `index` is not from 0 to below `limit`.

    `message` is a `string.Template` of `$index`, `$position` and `$limit`.
    """

    shape: tuple[Value, Value]
    index: Formula
    limit: Value
    message: str
    fix: str

    read_fields = ("index",)


class Indexed(Step):
    """A step whose addresses depend on data, such as a gather or a scatter.

    Each position of `shape` picks one element of `table`, or none. `reads` and `writes` name the whole table.
    """

    table: Access
    shape: tuple[Value, Value]

    @property
    def indices(self) -> tuple[Formula, ...]:
        """The formulas that decide which elements are picked."""
        raise NotImplementedError

    @property
    def index_reads(self) -> tuple[Access, ...]:
        return tuple(access for formula in self.indices for access in formula.loads())


class Lookup(Indexed):
    """Picks `table[row, col]`, where both are i64 formulas. A pair that lies outside the table picks nothing.

    Without `col`, whole rows are picked: `row` then has one column, and each position keeps its own column.
    """

    row: Formula
    col: Formula | None

    @property
    def indices(self) -> tuple[Formula, ...]:
        return (self.row,) if self.col is None else (self.row, self.col)


class Gather(Lookup):
    """Copies the picked elements to `dst`. `otherwise` has no loads, and stands in where nothing is picked."""

    dst: Access
    otherwise: Formula

    read_fields, written_fields = ("indices", "table"), ("dst",)


class Scatter(Lookup):
    """Stores `value` in the picked elements, position by position in row-major order.

    With `combine`, a formula of the leaves `old` and `new`, that is stored instead. `atomic` is as for a `Map`.
    With a `cached` table it is not atomic on a device, whatever it is here.
    """

    value: Formula
    combine: Formula | None = None
    atomic: bool = False

    read_fields, written_fields = ("indices", "value", "combined"), ("table",)

    @property
    def write_modes(self) -> tuple[Mode, ...]:
        return ("line", "write") if self.table.cached else ("add",) if self.atomic else ("write",)

    @property
    def combined(self) -> Access | None:
        """The table, if its old values take part."""
        return None if self.combine is None else self.table


class Pack(Indexed):
    """Stores `value` where `keep` holds, one after another from the start of the same row, as far as there is room."""

    keep: Formula
    value: Formula

    read_fields, written_fields = ("keep", "value"), ("table",)

    @property
    def indices(self) -> tuple[Formula, ...]:
        return (self.keep,)


class Sort(Step):
    """Stores `value` with each `SORT_GROUP` columns in falling order of the i64 `key`. Ties keep their order."""

    dst: Access
    key: Formula
    value: Formula

    read_fields, written_fields = ("key", "value"), ("dst",)


class Merge(Step):
    """The step that merges sorted lists.

    In each row, keeps taking the head of the list whose head has the largest `key`; on a tie, of the first such.

    `key` is an i32 formula of the leaf `element`. What does not fit `dst` is dropped. With `stops_early`, it ends as
    soon as one list is used up. The u64 `taken` gets how many came from each list, in `COUNT_BITS` each. A list has
    adjacent columns, and there are at most four.
    """

    dst: Access
    lists: tuple[Access, ...]
    key: Formula
    stops_early: bool = False
    taken: Access | None = None

    read_fields, written_fields = ("lists",), ("dst", "taken")
