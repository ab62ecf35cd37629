// The one use of A5's vector registers that ptile models: a scalar is repeated in a register, and that is stored.
#pragma once

#define __VEC_SCOPE__

enum MaskMode_t { MODE_ZEROING };
enum StoreDistribution_t { NORM_B8 = 1, NORM_B16 = 2, NORM_B32 = 4 };  // the bytes that a bit of the mask stands for

// ptile does each store of a register in full before the next access, so a barrier between them changes nothing.
enum MemoryBarrier_t { VST_VLD, VLD_VST, VST_VST, VV_ALL };
PTILE_INLINE void mem_bar(MemoryBarrier_t) {}

namespace pto {

struct MaskReg { uint32_t ptile_bytes; };  // those that are switched on, from the first
template <class T> struct RegTensor {
    T ptile_value;
    uint32_t ptile_bytes;  // the rest are zero
};

// It takes the lanes that it switches on off the count.
template <class T> PTILE_INLINE MaskReg CreatePredicate(uint32_t& count) {
    uint32_t lanes = min(count, uint32_t(REPEAT_BYTE / sizeof(T)));
    count -= lanes;
    return {uint32_t(lanes * sizeof(T))};
}

template <class T> PTILE_INLINE void vdup(RegTensor<T>& dst, __decay(T) value, MaskReg mask, MaskMode_t) {
    dst = {value, mask.ptile_bytes};
}

template <class T>
PTILE_INLINE void vsts(RegTensor<T>& src, __ubuf__ T* base, int64_t offset, StoreDistribution_t unit, MaskReg mask) {
    if (mask.ptile_bytes > src.ptile_bytes || (mask.ptile_bytes < REPEAT_BYTE && unit != sizeof(T)))
        ptile::unsupported("a store of a register with another mask than filled it", "use TEXPANDS");
    using Bits = std::conditional_t<sizeof(T) == 4, int32_t, std::conditional_t<sizeof(T) == 2, int16_t, int8_t>>;
    Tile<TileType::Vec, Bits, 1, REPEAT_BYTE / sizeof(T), BLayout::RowMajor, 1, DYNAMIC> lanes(mask.ptile_bytes / sizeof(T));
    TASSIGN(lanes, uint64_t(base + offset));
    TEXPANDS(lanes, __builtin_bit_cast(Bits, src.ptile_value));
}

}  // namespace pto
