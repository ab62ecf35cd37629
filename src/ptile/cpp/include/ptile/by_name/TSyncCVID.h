// How the cores of a block agree on a slot of a workspace that is shared out by physical core.
#ifndef PTILE_TSYNCCVID_H  // `#pragma once` would not do, as this is read under several names
#define PTILE_TSYNCCVID_H
#include <pto/pto-inst.hpp>

namespace pto {

enum CVCommFftsEvent : uint16_t { CV_COMM_CTRL = 12, CV_COMM_RSVD_13, CV_COMM_RSVD_14, CV_COMM_RSVD_15 };
enum CVSyncMode : uint16_t { C_ALL_CORE_SYNC, V_ALL_CORE_SYNC = 0, V_SUBCORES_SYNC, CV_CORE_SYNC };
constexpr int kCvCommSlotBytes = 512, kCvMaxCores = 25;

PTILE_INLINE uint16_t _getFFTSMsg(CVSyncMode mode, uint16_t id, uint16_t count = 1) { return getFFTSMsg(mode, id, count); }

// In ptile every block has cores of its own, so its slot is its number. On A2A3 the cube core signals its choice.
template <int SlotBytes = kCvCommSlotBytes, int Cores = kCvMaxCores> PTILE_INLINE int TSYNC_CVID(int block, uint8_t*) {
#if defined(__DAV_C220_CUBE__)
    ffts_cross_core_sync(PIPE_MTE2, getFFTSMsg(CV_CORE_SYNC, CV_COMM_CTRL));
#elif defined(__DAV_C220_VEC__)
    wait_flag_dev(CV_COMM_CTRL);
#endif
    return block;
}

}  // namespace pto

#endif
