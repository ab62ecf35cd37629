// The host's owner of the memory in which the DMA engine keeps its queues.
#ifndef PTILE_SDMA_WORKSPACE_MANAGER_H  // `#pragma once` would not do, as this is read under several names
#define PTILE_SDMA_WORKSPACE_MANAGER_H
#include <acl/acl.h>
#include <pto/pto-inst.hpp>

namespace pto::comm::sdma {

class SdmaWorkspaceManager {
public:
    SdmaWorkspaceManager() = default;
    SdmaWorkspaceManager(const SdmaWorkspaceManager&) = delete;
    ~SdmaWorkspaceManager() { Finalize(); }

    bool Init() {
        if (!queues && aclrtMalloc(&queues, BYTES, ACL_MEM_MALLOC_HUGE_FIRST) == ACL_SUCCESS) aclrtMemset(queues, BYTES, 0, BYTES);
        return queues;
    }
    void* GetWorkspaceAddr() const { return queues; }
    void Finalize() {
        if (queues) aclrtFree(queues);
        queues = nullptr;
    }

private:
    static constexpr size_t BYTES = 16 << 10;
    void* queues = nullptr;
};

}  // namespace pto::comm::sdma

#endif
