// PTO's instructions. Nothing here computes: each describes its call, and `reader/instructions.py` finds the form.
#pragma once

namespace pto {

struct MrgSortExecutedNumList {
    uint16_t mrgSortList0, mrgSortList1, mrgSortList2, mrgSortList3;
    PTILE_INLINE void ptile_put() const { ptile::put(nullptr); }
};

}  // namespace pto

namespace ptile {

template <class T>
using Resizable = pto::Tile<T::Loc, typename T::DType, T::Rows, T::Cols, T::BFractal, pto::DYNAMIC, pto::DYNAMIC, T::SFractal,
                            T::SFractalSize, T::PadVal, T::Compact>;

template <class T> constexpr bool is_option = false;
template <auto Value> constexpr bool is_option<Option<Value>> = true;

template <class Spelled, class Operand>
constexpr bool fits = __is_class(Spelled) ? __is_same(const Spelled, const Operand) : __is_convertible(Operand, Spelled);

template <class... Flags> constexpr int64_t bits_of(Flags... flags) {
    int64_t bits = 0, k = 0;
    ((bits |= int64_t(flags) << k++), ...);
    return bits;
}

// A type among the template arguments is described by a bit for each operand that it fits.
template <class Spelled, class... Operands> PTILE_INLINE void put_spelled() {
    if constexpr (is_option<Spelled>) {
        Spelled{}.ptile_put();
    } else {
        constexpr int64_t bits = bits_of(fits<Spelled, std::remove_pointer_t<std::decay_t<Operands>>>...);
        make("spelled_type", bits);
    }
}

template <class... Spelled, class... Operands> PTILE_INLINE int64_t issue(const char* name, Operands&&... operands) {
    static_assert(((__is_lvalue_reference(Operands) || !__is_class(Operands)) && ...),
                  "an instruction takes its tiles and views by reference, so give each a variable");
    __ptile_begin();
    (put_spelled<Spelled, Operands...>(), ...);
    (put(operands), ...);
    return __ptile_call(name);
}

// For an instruction that gives its first operand an address.
template <class... Spelled, class First, class... Rest>
PTILE_INLINE void issue_moving(const char* name, First& first, Rest&&... rest) {
    note_move(first);
    issue<Spelled...>(name, first, static_cast<Rest&&>(rest)...);
}

// A merge of lists returns how many records each gave.
template <class... Spelled, class First, class Second, class... Rest>
PTILE_INLINE void issue_counting(const char* name, First& first, Second& second, Rest&&... rest) {
    uint64_t counts = issue<Spelled...>(name, first, second, static_cast<Rest&&>(rest)...);
    if constexpr (__is_same(Second, pto::MrgSortExecutedNumList))
        second = {uint16_t(counts), uint16_t(counts >> 16), uint16_t(counts >> 32), uint16_t(counts >> 48)};
}

}  // namespace ptile

// An instruction has an overload for each run of values and types that a caller may spell out.
#define PTILE_INSTRUCTION(Name, text, issuer, parameters, spelled)                                      \
    template <parameters, class... Operands> PTILE_INLINE RecordEvent Name(Operands&&... operands) {   \
        ptile::issuer<spelled>(text, static_cast<Operands&&>(operands)...);                             \
        return {};                                                                                      \
    }

namespace pto {

PTILE_INSTRUCTIONS

template <class T, class Address> PTILE_INLINE void TASSIGN(T& object, Address address) {
    if constexpr (is_tile_data_v<T> || is_conv_tile_v<T>) {
        static_assert(std::is_integral_v<Address>, "a tile's address is an integer");
        if constexpr (!ptile::is_automatic) ptile::call("tassign", object.ptile_handle.needing(0), address);
        object.ptile_handle.unset &= ~ptile::TileHandle::address_bit;
        if constexpr (is_tile_data_v<T> && !ptile::is_automatic) object.ptile_data = (typename T::TileDType)(uint64_t)address;
    } else {
        static_assert(__is_same(__remove_cv(__remove_pointer(Address)), typename T::DType), "a view takes a pointer to its own type");
        object.data_ = address;
    }
}
template <size_t Address, class T> PTILE_INLINE void TASSIGN(T& tile) { TASSIGN(tile, Address); }

// A Mat tile is padded in place, and its pad value may be spelled out.
template <class T, PadValue Pad, class... Events> PTILE_INLINE RecordEvent TFILLPAD(T& dst, T& src, Events&... events) {
    static_assert(T::Loc == TileType::Mat && Pad == PadValue::Zero, "only a Mat tile takes a pad value here, and only Zero");
    return TFILLPAD(dst, src, events...);
}

#if __CCE_AICORE__ != 220
// What TMOV from ND to NZ passes its operands on to. It takes the tiles' types, addresses and valid sizes.
template <class T, class Dst, class Src>
PTILE_INLINE void TMovToVecNd2Nz(typename Dst::TileDType dst, typename Src::TileDType src, uint32_t rows, uint32_t cols,
                                 uint32_t src_rows) {
    ptile::Resizable<Dst> to(rows, cols);
    ptile::Resizable<Src> from(src_rows, cols);
    TASSIGN(to, (uint64_t)dst), TASSIGN(from, (uint64_t)src);
    TMOV(to, from);
}
#endif

template <class Result, class... Events> PTILE_INLINE RecordEvent SET_QUANT_SCALAR(float scale, Events&... events) {
    ptile::call("set_quant_scalar", ptile::Option<!__is_same(Result, uint8_t)>{}, scale, events...);
    return {};
}

}  // namespace pto
