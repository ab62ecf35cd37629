// A pair of cross-core flags between a producer and a consumer: `flag_id` for data, and the next one for space.
#ifndef PTILE_TSYNC_CUSTOM_H  // `#pragma once` would not do, as this is read under several names
#define PTILE_TSYNC_CUSTOM_H
#include <ptile/by_name/TSyncCVID.h>

namespace pto {

enum class SyncOpType : uint8_t { TSTORE_C2GM, TSTORE_V2GM, TMOV_C2UB, TINSERT_V2L1, TLOAD };

template <SyncOpType Producer, SyncOpType Consumer> struct TSync_Custom {
    static_assert(Producer != SyncOpType::TLOAD && Consumer == SyncOpType::TLOAD, "the consumer is TLOAD, and the producer is not");
    static constexpr bool is_c2v = Producer == SyncOpType::TSTORE_C2GM || Producer == SyncOpType::TMOV_C2UB, is_v2c = !is_c2v;
    uint16_t flag_id;

    PTILE_INLINE void record() const { signal(writer, flag_id, is_c2v); }
    PTILE_INLINE void allocate() const { take(writer, flag_id + 1, is_c2v); }
    PTILE_INLINE void wait() const { take(Producer == SyncOpType::TSTORE_V2GM ? PIPE_MTE2 : reader, flag_id, is_v2c); }
    PTILE_INLINE void free() const { signal(reader, flag_id + 1, is_v2c); }

private:
    static constexpr pipe_t writer = is_c2v ? PIPE_FIX : PIPE_MTE3;
    static constexpr pipe_t reader = ptile::on_a2a3 || Producer == SyncOpType::TSTORE_C2GM ? PIPE_MTE2 : is_c2v ? PIPE_V : PIPE_MTE1;

    PTILE_INLINE static void signal(pipe_t pipe, int id, bool is_cube) {
        if (ptile::on_a2a3) return ffts_cross_core_sync(pipe, getFFTSMsg(CV_CORE_SYNC, id));
        set_intra_block(pipe, id);
        if (is_cube) set_intra_block(pipe, id + 16);
    }
    PTILE_INLINE static void take(pipe_t pipe, int id, bool is_cube) {
        if (ptile::on_a2a3) return wait_flag_dev(id);
        wait_intra_block(pipe, id);
        if (is_cube) wait_intra_block(pipe, id + 16);
    }
};

}  // namespace pto

#endif
