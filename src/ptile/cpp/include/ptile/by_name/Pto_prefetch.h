// A host's request to bring an array into the device's cache. It changes no result.
#pragma once
#include <acl/acl.h>
#include <pto/pto-inst.hpp>

namespace pto {
template <bool UsesSdma = true, int Cores = -1> inline void PTO_PREFETCH(void*, uint64_t, aclrtStream) {}
}
