// The few names of Ascend C that PTO kernels use. Its own tensors, queues and instructions are not declared.
#pragma once

#ifndef GM_ADDR
#define GM_ADDR __gm__ uint8_t*
#endif
#define KERNEL_TASK_TYPE_DEFAULT(kind)
#ifdef __DAV_CUBE__
#define ASCEND_IS_AIC constexpr(true)
#define ASCEND_IS_AIV constexpr(false)
#else
#define ASCEND_IS_AIC constexpr(false)
#define ASCEND_IS_AIV constexpr(true)
#endif

namespace AscendC {
PTILE_INLINE int64_t GetBlockIdx() { return get_block_idx() * get_subblockdim() + get_subblockid(); }
PTILE_INLINE int64_t GetBlockNum() { return get_block_num(); }
PTILE_INLINE int64_t GetSubBlockIdx() { return get_subblockid(); }
PTILE_INLINE int64_t GetTaskRation() { return get_subblockdim(); }
template <pipe_t Pipe> PTILE_INLINE void PipeBarrier() { pipe_barrier(Pipe); }
}
