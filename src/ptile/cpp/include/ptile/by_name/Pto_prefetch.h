// A host's request to bring an array into the device's cache. It changes no result.
#ifndef PTILE_PTO_PREFETCH_H  // `#pragma once` would not do, as this is read under several names
#define PTILE_PTO_PREFETCH_H
#include <acl/acl.h>
#include <pto/pto-inst.hpp>

namespace pto {
template <bool UsesSdma = true, int Cores = -1> inline void PTO_PREFETCH(void*, uint64_t, aclrtStream) {}
}

#endif
