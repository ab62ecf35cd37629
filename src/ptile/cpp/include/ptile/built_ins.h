// The device's built-ins that kernels call beside PTO's instructions.
#pragma once

enum event_t : int { EVENT_ID0, EVENT_ID1, EVENT_ID2, EVENT_ID3, EVENT_ID4, EVENT_ID5, EVENT_ID6, EVENT_ID7 };

extern "C" {
extern __attribute__((device)) const int64_t block_idx, block_num, __ptile_subblock_idx, __ptile_subblock_num;
}
PTILE_INLINE int64_t get_block_idx() { return block_idx; }
PTILE_INLINE int64_t get_block_num() { return block_num; }
PTILE_INLINE int64_t get_subblockid() { return __ptile_subblock_idx; }
PTILE_INLINE int64_t get_subblockdim() { return __ptile_subblock_num; }

PTILE_INLINE void set_flag(pipe_t source, pipe_t destination, int id) { ptile::call("set_flag", source, destination, id); }
PTILE_INLINE void wait_flag(pipe_t source, pipe_t destination, int id) { ptile::call("wait_flag", source, destination, id); }
PTILE_INLINE void pipe_barrier(pipe_t pipe) { ptile::call("pipe_barrier", pipe); }

PTILE_INLINE void ffts_cross_core_sync(pipe_t pipe, uint64_t message) { ptile::call("ffts_cross_core_sync", pipe, message); }
PTILE_INLINE void wait_flag_dev(int64_t id) { ptile::call("wait_cross_core_flag", id); }
PTILE_INLINE void wait_flag_dev(pipe_t pipe, int64_t id) { ptile::call("wait_cross_core_flag", id, pipe); }
PTILE_INLINE void set_intra_block(pipe_t pipe, int64_t id) { ptile::call("set_intra_block", pipe, id); }
PTILE_INLINE void wait_intra_block(pipe_t pipe, int64_t id) { ptile::call("wait_intra_block", pipe, id); }
PTILE_INLINE void set_ffts_base_addr(uint64_t) {}

// PTO's instructions set the vector mask for themselves.
PTILE_INLINE void set_mask_norm() {}
PTILE_INLINE void set_vector_mask(uint64_t, uint64_t) {}

template <class A, class B> PTILE_INLINE constexpr auto min(A a, B b) -> __decay(decltype(a < b ? a : b)) { return b < a ? b : a; }
template <class A, class B> PTILE_INLINE constexpr auto max(A a, B b) -> __decay(decltype(a < b ? a : b)) { return a < b ? b : a; }
