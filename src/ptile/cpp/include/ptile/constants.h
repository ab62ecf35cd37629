// PTO's named numbers and small helpers.
#pragma once

namespace pto {

constexpr int DYNAMIC = -1;

constexpr int BLOCK_BYTE_SIZE = 32, BLOCK_LEN = 16, C0_SIZE_BYTE = 32, ACC_C0_SIZE = 16, CUBE_BLOCK_SIZE = 512;
constexpr int FRACTAL_NZ_ROW = 16, FRACTAL_ZZ_ROW = 16, FIXP_BURST_UNIT_LEN = 64;
constexpr int REPEAT_BYTE = 256, REPEAT_MAX = 255, REPEAT_STRIDE_MAX = 255;
constexpr int MX_ROW_LEN = 16, MX_COL_LEN = 2, MX_BLOCK_SIZE = 32, MAD_MODE_BIT = 46, MAD_ROUND_MODE_BIT = 47;
constexpr int NUM_1 = 1, NUM_4 = 4, NUM_8 = 8, NUM_12 = 12, NUM_16 = 16, NUM_32 = 32, NUM_64 = 64, NUM_77 = 77;
constexpr int NUM_96 = 96, NUM_128 = 128, NUM_256 = 256, NUM_512 = 512;
constexpr int PTO_RANDOM_KEY_SIZE = 2, PTO_RANDOM_COUNTER_SIZE = 4, SYNCALL_SOFT_WORKSPACE_INT32 = 16;
constexpr uint16_t PTO_IDX_0 = 0, PTO_IDX_1 = 1, PTO_IDX_2 = 2, PTO_IDX_3 = 3, PTO_TIME_1 = 1, PTO_TIME_2 = 2, PTO_TIME_4 = 4;
constexpr uint16_t SYNC_AIC_FLAG = 11, SYNC_AIV_FLAG = 12, SYNC_AIC_AIV_FLAG = 13, SYNC_AIV_ONLY_ALL = 14, SYNC_FLAG_ID_MAX = 16;
constexpr uint32_t SHIFT_BLOCK_LEN = 4, SHIFT_BLOCK_BYTE = 5, SHIFT_FRACTAL_BYTE = 9, B4_C0_SIZE = 64, BLOCK_SIZE = 32;
constexpr uint32_t SHIFT_MX_ADDR = 4, VECTOR_REG_WIDTH = 256, TMP_UB_OFFSET = 184 << 10, TMP_UB_SIZE = 8 << 10;
constexpr uint64_t BLOCK_MAX_PER_REPEAT = 8, MASK_LEN = 64;

using TRandomKey = uint32_t[PTO_RANDOM_KEY_SIZE];
using TRandomCounter = uint32_t[PTO_RANDOM_COUNTER_SIZE];
enum class TileLayoutCustom : uint8_t { ND, DN, NZ, ZN, ZZ, NONE };
template <class T> constexpr TileLayoutCustom GetTileLayoutCustom() {
    using L = TileLayoutCustom;
    if (T::SFractal == SLayout::NoneBox) return T::isRowMajor ? L::ND : L::DN;
    if (T::SFractalSize != 512) return L::NONE;
    if (T::SFractal == SLayout::RowMajor) return T::isRowMajor ? L::ZZ : L::NZ;
    return T::isRowMajor ? L::ZN : L::NONE;
}

// A custom pad value is the bits of an element, below `PadValue::CustomBase`.
template <class T> constexpr PadValue PadValueCustom(T value) {
    static_assert(sizeof(T) <= 4, "a pad value has at most 32 bits");
    using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, std::conditional_t<sizeof(T) == 2, uint16_t, uint8_t>>;
    return PadValue((uint64_t)PadValue::CustomBase + __builtin_bit_cast(Bits, value));
}
constexpr PadValue PadValueCustom16(uint16_t bits) { return PadValueCustom(bits); }
template <auto Value>
constexpr PadValue PadCustom = PadValueCustom(std::conditional_t<ptile::is_real<decltype(Value)>, float, uint32_t>(Value));
constexpr bool isCustomPadValue(PadValue pad) { return pad >= PadValue::CustomBase; }
constexpr uint32_t getCustomPadBits(PadValue pad) { return (uint32_t)pad; }

template <MaskPattern Pattern> constexpr int GetTimesByMask() {
    return Pattern == MaskPattern::P1111 ? 1 : Pattern <= MaskPattern::P1010 ? 2 : 4;
}

template <class T, class... Others> constexpr bool isSupportType = (__is_same(T, Others) || ...);
PTILE_INLINE int32_t CeilDivision(int32_t size, int32_t unit) { return unit ? (size + unit - 1) / unit : 0; }
PTILE_INLINE uint32_t CeilAlignment(uint32_t size, uint32_t unit) { return unit ? (size + unit - 1) / unit * unit : 0; }
template <class T> PTILE_INLINE uint64_t GetScaleAddr(T* operand) { return (uint64_t)operand >> SHIFT_MX_ADDR; }
PTILE_INLINE void SetContinuousMask(unsigned lanes) { set_vector_mask(lanes >= 128 ? -1 : 0, -1); }
template <class T> PTILE_INLINE void SetFullVecMaskByDType() {}

}  // namespace pto
