// The device's copies and fills that take pointers in place of tiles. Each moves `count` bursts.
#pragma once

namespace ptile {

// One side of a transfer. `space` names a buffer, or is empty for global memory. `pitch` is in bytes.
struct Bursts {
    const char* space;
    int64_t start, pitch;
    PTILE_INLINE void ptile_put() const { make("bursts", space, start, pitch); }
};

PTILE_INLINE void copy(Bursts destination, Bursts source, int64_t count, int64_t bytes) {
    call("copy_bursts", destination, source, count, bytes);
}

PTILE_INLINE void without_padding(int left, int right) {
    if (left || right) unsupported("a raw copy that pads its bursts", "use TLOAD with a pad value");
}

}  // namespace ptile

// The length of a burst, and the gaps between bursts, count blocks of 32 bytes.
#define PTILE_COPY_BLOCKS(name, To, to, From, from)                                                                  \
    PTILE_INLINE void name(To void* dst, const From void* src, uint8_t unit, uint16_t count, uint16_t blocks,        \
                           uint16_t src_gap, uint16_t dst_gap, int pad = 0) {                                        \
        ptile::without_padding(pad, 0);                                                                              \
        ptile::copy({to, (int64_t)dst, 32 * (blocks + dst_gap)}, {from, (int64_t)src, 32 * (blocks + src_gap)}, count, \
                    32 * blocks);                                                                                    \
    }
enum pad_t { PAD_NONE };
PTILE_COPY_BLOCKS(copy_gm_to_ubuf, __ubuf__, "Vec", , "")
PTILE_COPY_BLOCKS(copy_ubuf_to_gm, , "", __ubuf__, "Vec")
PTILE_COPY_BLOCKS(copy_gm_to_cbuf, , "Mat", , "")
PTILE_COPY_BLOCKS(copy_cbuf_to_gm, , "", , "Mat")
PTILE_COPY_BLOCKS(copy_ubuf_to_ubuf, __ubuf__, "Vec", __ubuf__, "Vec")

#if __PTILE_ARCH__ == 220

// A length, and a gap in global memory, count bytes. In the buffer each burst starts a block, and a gap counts blocks.
#define PTILE_COPY_BYTES(suffix)                                                                                       \
    PTILE_INLINE void copy_gm_to_ubuf_align_##suffix(__ubuf__ void* dst, const void* src, uint8_t, uint16_t count,     \
                                                     uint32_t bytes, uint8_t left, uint8_t right, uint32_t src_gap,    \
                                                     uint32_t dst_gap) {                                               \
        ptile::without_padding(left, right);                                                                           \
        ptile::copy({"Vec", (int64_t)dst, 32ll * ((bytes + 31) / 32 + dst_gap)}, {"", (int64_t)src, bytes + src_gap},  \
                    count, bytes);                                                                                     \
    }                                                                                                                  \
    PTILE_INLINE void copy_ubuf_to_gm_align_##suffix(void* dst, const __ubuf__ void* src, uint8_t, uint16_t count,     \
                                                     uint32_t bytes, uint8_t, uint8_t, uint32_t src_gap,               \
                                                     uint32_t dst_gap) {                                               \
        ptile::copy({"", (int64_t)dst, bytes + dst_gap}, {"Vec", (int64_t)src, 32ll * ((bytes + 31) / 32 + src_gap)},  \
                    count, bytes);                                                                                     \
    }
PTILE_COPY_BYTES(b8) PTILE_COPY_BYTES(b16) PTILE_COPY_BYTES(b32)

#else

PTILE_COPY_BLOCKS(copy_ubuf_to_cbuf, , "Mat", __ubuf__, "Vec")

PTILE_INLINE void copy_ubuf_to_ubuf(__ubuf__ void* dst, const __ubuf__ void* src, uint16_t count, uint16_t blocks,
                                    uint16_t src_gap, uint16_t dst_gap) {
    copy_ubuf_to_ubuf(dst, src, 0, count, blocks, src_gap, dst_gap);
}

PTILE_INLINE void copy_cbuf_to_ubuf(__ubuf__ void* dst, const void* src, bool to_second_core, uint16_t count,
                                    uint16_t blocks, uint16_t src_gap, uint16_t dst_gap) {
    ptile::Bursts from{"Mat", (int64_t)src, 32 * (blocks + src_gap)};
    if (to_second_core) ptile::copy({"second Vec", (int64_t)dst, 32 * (blocks + dst_gap)}, from, count, 32 * blocks);
    else ptile::copy({"Vec", (int64_t)dst, 32 * (blocks + dst_gap)}, from, count, 32 * blocks);
}

// Lengths count bytes, and so do pitches, which run from the start of one burst to the start of the next.
#define PTILE_LOAD_BYTES(name, To, to)                                                                            \
    PTILE_INLINE void name(To void* dst, const void* src, uint8_t, uint32_t count, uint32_t bytes, uint8_t left,  \
                           uint8_t right, bool, uint8_t, uint64_t src_pitch, uint32_t dst_pitch) {                \
        ptile::without_padding(left, right);                                                                      \
        ptile::copy({to, (int64_t)dst, dst_pitch}, {"", (int64_t)src, (int64_t)src_pitch}, count, bytes);         \
    }
PTILE_LOAD_BYTES(copy_gm_to_ubuf_align_v2, __ubuf__, "Vec")
PTILE_LOAD_BYTES(copy_gm_to_cbuf_align_v2, , "Mat")

PTILE_INLINE void copy_ubuf_to_gm_align_v2(void* dst, const __ubuf__ void* src, uint8_t, uint32_t count, uint32_t bytes,
                                           uint8_t, uint64_t dst_pitch, uint32_t src_pitch) {
    ptile::copy({"", (int64_t)dst, (int64_t)dst_pitch}, {"Vec", (int64_t)src, src_pitch}, count, bytes);
}

#endif

// `shape` packs three fields of 15 bits, 16 apart: the bursts, the blocks of each, and the blocks between them.
template <class Value> PTILE_INLINE void create_cbuf_matrix(void* dst, int64_t shape, Value value) {
    int64_t count = shape & 0x7fff, blocks = shape >> 16 & 0x7fff, gap = shape >> 32 & 0x7fff;
    uint32_t word;
    if constexpr (ptile::is_real<Value> && sizeof(Value) == 2) word = __builtin_bit_cast(uint16_t, value) * 0x10001u;
    else word = value;
    ptile::call("fill_bursts", ptile::Bursts{"Mat", (int64_t)dst, 32 * (blocks + gap)}, count, 32 * blocks, word);
}
PTILE_INLINE void create_cbuf_matrix_bf16(void* dst, int64_t shape, bfloat16_t value) { create_cbuf_matrix(dst, shape, value); }
