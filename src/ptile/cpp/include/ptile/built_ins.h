// The device's built-ins that kernels call beside PTO's instructions.
#pragma once

enum event_t : int { EVENT_ID0, EVENT_ID1, EVENT_ID2, EVENT_ID3, EVENT_ID4, EVENT_ID5, EVENT_ID6, EVENT_ID7 };
enum cache_line_t { SINGLE_CACHE_LINE, ENTIRE_DATA_CACHE };
enum dcci_dst_t { CACHELINE_ALL, CACHELINE_UB, CACHELINE_OUT, CACHELINE_ATOMIC };
enum mem_dsb_t { DSB_ALL, DSB_DDR, DSB_UB, DSB_SEQ };

// A core's place

extern "C" {
extern __attribute__((device)) const int64_t block_idx, block_num, __ptile_subblock_idx, __ptile_subblock_num;
}
PTILE_INLINE int64_t get_block_idx() { return block_idx; }
PTILE_INLINE int64_t get_block_num() { return block_num; }
PTILE_INLINE int64_t get_subblockid() { return __ptile_subblock_idx; }
PTILE_INLINE int64_t get_subblockdim() { return __ptile_subblock_num; }
// Each core of one kind has a number of its own. Which block a device gives to which core is not promised.
PTILE_INLINE int64_t get_coreid() { return block_idx * __ptile_subblock_num + __ptile_subblock_idx; }
PTILE_INLINE int64_t get_sys_cnt() { return ptile::call("get_sys_cnt"); }

// Order

PTILE_INLINE void set_flag(pipe_t source, pipe_t destination, int id) { ptile::call("set_flag", source, destination, id); }
PTILE_INLINE void wait_flag(pipe_t source, pipe_t destination, int id) { ptile::call("wait_flag", source, destination, id); }
PTILE_INLINE void pipe_barrier(pipe_t pipe) { ptile::call("pipe_barrier", pipe); }
PTILE_INLINE void get_buf(pipe_t pipe, int64_t id, int mode = 0) { ptile::call("get_buf", pipe, id, mode); }
PTILE_INLINE void rls_buf(pipe_t pipe, int64_t id, int mode = 0) { ptile::call("rls_buf", pipe, id, mode); }

PTILE_INLINE void ffts_cross_core_sync(pipe_t pipe, uint64_t message) { ptile::call("ffts_cross_core_sync", pipe, message); }
PTILE_INLINE void wait_flag_dev(int64_t id) { ptile::call("wait_cross_core_flag", id, PIPE_S); }
PTILE_INLINE void wait_flag_dev(pipe_t pipe, int64_t id) { ptile::call("wait_cross_core_flag", id, pipe); }
PTILE_INLINE void set_intra_block(pipe_t pipe, int64_t id) { ptile::call("set_intra_block", pipe, id); }
PTILE_INLINE void wait_intra_block(pipe_t pipe, int64_t id) { ptile::call("wait_intra_block", pipe, id); }
PTILE_INLINE void set_ffts_base_addr(uint64_t address) { ptile::call("set_ffts_base_addr", address); }

// The scalar unit's cache. `ld_dev` and `st_dev` pass it by.

template <class T> PTILE_INLINE void dcci(T* place, int lines, int = CACHELINE_ALL) {
    if (lines == ENTIRE_DATA_CACHE) ptile::call("dcci");
    else ptile::call("flush_line", (int64_t)place);
}
PTILE_INLINE void dsb(int) { ptile::call("dsb", false); }
template <class T> PTILE_INLINE __remove_cv(T) ld_dev(T* place, int16_t offset) {
    return ptile::call("load_uncached", (int64_t)((const volatile char*)place + offset), +ptile::Element<T>::name);
}
template <class Value, class T> PTILE_INLINE void st_dev(Value value, T* place, int16_t offset) {
    ptile::call("store_uncached", (int64_t)((const volatile char*)place + offset), +ptile::Element<T>::name, (T)value);
}

// Modes. PTO's instructions count on the full vector mask and on the first state of the control register.

PTILE_INLINE void set_mask_norm() {}
PTILE_INLINE void set_mask_count() {
    ptile::unsupported("the counting mode of the vector mask", "give the tiles a valid size instead");
}
PTILE_INLINE void set_vector_mask(uint64_t high, uint64_t low) {
    if (~(high & low)) ptile::unsupported("a vector mask that leaves out lanes", "give the tiles a valid size instead");
}
PTILE_INLINE constexpr uint64_t sbitset0(uint64_t bits, int64_t k) { return bits & ~(1ull << k); }
PTILE_INLINE constexpr uint64_t sbitset1(uint64_t bits, int64_t k) { return bits | 1ull << k; }
PTILE_INLINE int64_t get_ctrl() { return 0; }
PTILE_INLINE void set_ctrl(uint64_t bits) {
    if (bits) ptile::unsupported("a bit that is set in the control register", "use TCVT's SaturationMode, or SetMadTF32Mode");
}
PTILE_INLINE void set_padding(uint64_t bits) {
    if (bits) ptile::unsupported("a pad value that is set with `set_padding`", "use SET_IMG2COL_PADDING");
}

// While the atomic mode is on, every transfer to global memory adds.
PTILE_INLINE void set_atomic_none() { ptile::call("set_atomic", false); }
PTILE_INLINE void set_atomic_add() { ptile::call("set_atomic", true); }
PTILE_INLINE void set_atomic_max() { ptile::unsupported("an atomic maximum", "use MSCATTER with ScatterAtomicOp::Max"); }
PTILE_INLINE void set_atomic_min() { ptile::unsupported("an atomic minimum", "use MSCATTER with ScatterAtomicOp::Min"); }
#define PTILE_ATOMIC_TYPE(suffix, dtype) PTILE_INLINE void set_atomic_##suffix() { ptile::call("set_atomic_type", dtype); }
PTILE_ATOMIC_TYPE(f32, "f32") PTILE_ATOMIC_TYPE(f16, "f16") PTILE_ATOMIC_TYPE(bf16, "bf16")
PTILE_ATOMIC_TYPE(s32, "i32") PTILE_ATOMIC_TYPE(s16, "i16") PTILE_ATOMIC_TYPE(s8, "i8")

// Hints, which change no result

PTILE_INLINE void icache_preload(int64_t) {}
template <class T> PTILE_INLINE void preload(T*, int64_t = 0) {}
PTILE_INLINE int64_t get_icache_prl_st() { return 0; }

// The rest

namespace cce {
template <class... Values> PTILE_INLINE void printf(const char* format, Values... values) {
    ptile::call("printf", format, values...);
}
}
PTILE_INLINE void trap() { __builtin_trap(); }

template <class A, class B> PTILE_INLINE constexpr auto min(A a, B b) -> __decay(decltype(a < b ? a : b)) { return b < a ? b : a; }
template <class A, class B> PTILE_INLINE constexpr auto max(A a, B b) -> __decay(decltype(a < b ? a : b)) { return a < b ? b : a; }
