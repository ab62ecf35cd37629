"""The small functions that a file defines where C++ has no operator with Python's meaning, or PTO none with ptile's."""

from collections.abc import Collection

# `real` stands for the type of a run-time float, and `F` for the suffix of its built-in functions.
_DEFINITIONS = {
    "minimum": "AICORE inline int64_t minimum(int64_t a, int64_t b) { return b < a ? b : a; }",
    "maximum": "AICORE inline int64_t maximum(int64_t a, int64_t b) { return b > a ? b : a; }",
    "magnitude": "AICORE inline int64_t magnitude(int64_t a) { return a < 0 ? -a : a; }",
    "floor_div": """\
// Python's //, which rounds down.
AICORE inline int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b != 0 && (a < 0) != (b < 0)); }""",
    "floor_mod": """\
// Python's %, which has the sign of the divisor.
AICORE inline int64_t floor_mod(int64_t a, int64_t b) { return a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0); }""",
    "float_minimum": "AICORE inline {real} float_minimum({real} a, {real} b) { return b < a ? b : a; }",
    "float_maximum": "AICORE inline {real} float_maximum({real} a, {real} b) { return b > a ? b : a; }",
    "float_floor_div": """\
// Python's //. The remainder goes first, as a / b could round up to a whole number.
AICORE inline {real} float_floor_div({real} a, {real} b)
{
    const {real} rest = __builtin_fmod{F}(a, b);
    const {real} whole = __builtin_rint{F}((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0));
    return whole != 0 ? whole : __builtin_copysign{F}(0, a / b);
}""",
    "float_floor_mod": """\
// Python's %, which has the sign of the divisor.
AICORE inline {real} float_floor_mod({real} a, {real} b)
{
    const {real} rest = __builtin_fmod{F}(a, b);
    return rest == 0 ? __builtin_copysign{F}(0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}""",
    "ExactCredits": """\
// A5's TPipe starts with credits on top of its free slots, so a fast producer could overrun the ring. This takes them
// away, and gives them back for the TPipe's destructor.
template <typename Pipe, bool unsplit>
struct ExactCredits {
    static constexpr TileSplitAxis split = unsplit ? TileSplitAxis::TILE_NO_SPLIT : TileSplitAxis::TILE_UP_DOWN;
    Pipe& pipe;
    AICORE explicit ExactCredits(Pipe& pipe) : pipe(pipe)
    {
#ifndef __CPU_SIM
        for (uint32_t i = 0; i < count(); ++i) pipe.prod.template allocate<split>();
#endif
    }
#ifndef __CPU_SIM
    AICORE ~ExactCredits()
    {
        for (uint32_t i = 0; i < count(); ++i) pipe.cons.template free<split>();
    }
    AICORE static uint32_t count() { return unsplit && get_subblockid() != 0 ? 0 : Pipe::SyncPeriod; }
#endif
};""",
    "load": """\
// The scalar unit reaches global memory through a cache, which transfers and other cores pass by.
template <typename T>
AICORE inline T load(__gm__ T* place)
{
    dcci((__gm__ void*)place, cache_line_t::SINGLE_CACHE_LINE);
    return *(volatile __gm__ T*)place;
}""",
    "store": """\
// Writes an element through the scalar unit's cache, and on to global memory.
template <typename T, typename Value>
AICORE inline void store(__gm__ T* place, Value value)
{
    dcci((__gm__ void*)place, cache_line_t::SINGLE_CACHE_LINE);
    *(volatile __gm__ T*)place = T(value);
    dcci((__gm__ void*)place, cache_line_t::SINGLE_CACHE_LINE);
    dsb(DSB_DDR);
}""",
}


def definitions(names: Collection[str], real: str) -> list[str]:
    texts = [text for name, text in _DEFINITIONS.items() if name in names]
    filled = [text.replace("{real}", real).replace("{F}", "f" * (real == "float")) for text in texts]
    return ["namespace ptile {", *filled, "} // namespace ptile", ""] if filled else []
