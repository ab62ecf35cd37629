"""The author's names, as C++ identifiers."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await co_return co_yield compl
    concept const const_cast consteval constexpr constinit continue decltype default delete do double dynamic_cast else
    enum explicit export extern false float for friend goto if inline int long mutable namespace new noexcept not not_eq
    nullptr operator or or_eq private protected public register reinterpret_cast requires restrict return short signed
    sizeof static static_assert static_cast struct switch template this thread_local throw true try typedef typeid
    typename typeof union unsigned using virtual void volatile while xor xor_eq
"""
_MACROS = (
    "alloca assert errno i386 linux major makedev minor offsetof stderr stdin stdout unix aicore block_idx block_num"
)
_MENTIONED = """
    main std comm pto ptile half
    set_flag wait_flag pipe_barrier get_buf rls_buf get_block_idx get_block_num get_subblockid
    get_subblockdim set_intra_block wait_intra_block wait_flag_dev ffts_cross_core_sync getFFTSMsg set_ffts_base_addr
    set_mask_norm set_vector_mask rtGetC2cCtrlAddr Tile GlobalTensor Layout BLayout SLayout TPipe Direction Coalesce
"""
_RESERVED = frozenset(f"{_KEYWORDS} {_MACROS} {_MENTIONED}".split())
# Capitals are instructions and macros, `_t` marks a type, and PTO's types have several capitalised words.
_LOOKS_RESERVED = re.compile(r"[A-Z][A-Z0-9_]{2,}|.*_t|[A-Z]+[a-z]+[A-Z]\w*", re.ASCII)


def identifier(name: str) -> str:
    """Accents are dropped, and other letters outside ASCII become their code points."""
    letters = [c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c)]
    text = "".join(c if c.isascii() else f"u{ord(c):04x}" for c in letters)
    text = re.sub(r"\.(shape|stride)s?\[(\d)\]$", r"_\1\2", text)
    text = "_".join(re.findall(r"[A-Za-z0-9]+", text)) or "value"  # a leading or doubled underscore is reserved
    if text[0].isdigit():
        text = f"v{text}"
    return f"{text}_" if text in _RESERVED or _LOOKS_RESERVED.fullmatch(text) else text


class Names:
    """Hands out C++ identifiers. No name hides another, and each is free again once its block ends."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._blocks: list[list[str]] = [[]]
        self._repeats: list[dict[str, int]] = [{}]

    def fresh(self, wanted: str) -> str:
        name = stem = identifier(wanted)
        repeats = self._repeats[-1]
        while name in self._taken:
            repeats[stem] = 1 + next((seen[stem] for seen in reversed(self._repeats) if stem in seen), 1)
            name = f"{stem.rstrip('_')}_{repeats[stem]}"
        self._taken.add(name)
        self._blocks[-1].append(name)
        return name

    @contextmanager
    def block(self) -> Iterator[None]:
        self._blocks.append([])
        self._repeats.append({})
        yield
        self._taken.difference_update(self._blocks.pop())
        self._repeats.pop()
