// PTO's instructions between ranks. A session and an event are numbers that the lifter hands out.
#pragma once

namespace pto {
namespace comm {

enum class DmaEngine : uint8_t { SDMA, URMA, RDMA };
enum class CollEngine : uint8_t { AIV, CCU };

template <class View> struct ParallelGroup {
    using value_type = View;
    View* tensors = nullptr;
    int nranks = 0, rootIdx = -1;

    PTILE_INLINE ParallelGroup() {}
    PTILE_INLINE ParallelGroup(View* views, int count, int root) : tensors(views), nranks(count), rootIdx(root) {}
    PTILE_INLINE static ParallelGroup Create(View* views, int count, int root) { return {views, count, root}; }
    PTILE_INLINE int GetRootIdx() const { return rootIdx; }
    PTILE_INLINE int GetSize() const { return nranks; }
    PTILE_INLINE bool empty() const { return !nranks; }
    PTILE_INLINE View& operator[](int rank) const { return tensors[rank]; }
    PTILE_INLINE void ptile_put() const {
        ptile::make("group", (int64_t)tensors, nranks, rootIdx, +ptile::Element<typename View::DType>::name, Layout(View::layout));
    }
};

template <class T, class Shape, class Stride, Layout L = Layout::ND> using GlobalSignal = GlobalTensor<T, Shape, Stride, L>;
using Signal = GlobalTensor<int32_t, Shape<1, 1, 1, 1, 1>, Stride<1, 1, 1, 1, 1>>;
template <int Rows, int Cols> struct Signal2D : GlobalTensor<int32_t, Shape<1, 1, 1, Rows, Cols>, Stride<1, 1, 1, DYNAMIC, 1>> {
    PTILE_INLINE Signal2D(int32_t* data, int pitch = Cols) : Signal2D::GlobalTensor(data, {}, {pitch}) {}
};

namespace sdma {
constexpr uint32_t UB_ALIGN_SIZE = 256, kAutoChannelGroupIdx = -1;
constexpr uint64_t kDefaultSdmaBlockBytes = 1 << 20;
struct SdmaBaseConfig { uint64_t block_bytes, comm_block_offset; uint32_t queue_num; };
}

struct AsyncSession {
    int64_t ptile_number = 0;
    bool valid = false;
    PTILE_INLINE void ptile_put() const { ptile::put(ptile_number); }
};

// The handle is one more than the lifter's number, so that 0 stands for no copy. A prefetch needs no waiting for.
struct AsyncEvent {
    static constexpr uint64_t PTILE_PREFETCH = -1;
    uint64_t handle = 0;
    DmaEngine engine = DmaEngine::SDMA;

    PTILE_INLINE AsyncEvent() {}
    PTILE_INLINE AsyncEvent(uint64_t handle, DmaEngine engine) : handle(handle), engine(engine) {}
    PTILE_INLINE bool valid() const { return handle; }
    PTILE_INLINE bool Wait(const AsyncSession& session) const { return is_idle() || ptile::call("wait_async_event", handle - 1, session); }
    PTILE_INLINE bool Test(const AsyncSession& session) const { return is_idle() || ptile::call("test_async_event", handle - 1, session); }

private:
    PTILE_INLINE bool is_idle() const { return !handle || handle == PTILE_PREFETCH; }
};

template <DmaEngine Engine = DmaEngine::SDMA, class Scratch>
PTILE_INLINE bool BuildAsyncSession(Scratch& scratch, uint8_t* workspace, AsyncSession& session, uint32_t syncId = 0,
                                    const sdma::SdmaBaseConfig& config = {}, uint32_t = 0) {
    static_assert(Engine == DmaEngine::SDMA, "ptile models only the SDMA engine");
    if (config.comm_block_offset) ptile::unsupported("a session with a block offset", "add the offset to the views");
    GlobalTensor<uint8_t, Shape<1, 1, 1, 1, 1>, Stride<1, 1, 1, 1, 1>> queue(workspace);
    session = {ptile::call("build_async_session", scratch, queue, syncId), true};
    return true;
}

#define PTILE_ASYNC_COPY(Name, text)                                                                          \
    template <DmaEngine Engine = DmaEngine::SDMA, class To, class From, class... Events>                      \
    PTILE_INLINE AsyncEvent Name(To& dst, From& src, const AsyncSession& session, Events&... events) {        \
        static_assert(Engine == DmaEngine::SDMA, "ptile models only the SDMA engine");                        \
        return {uint64_t(ptile::call(text, dst, src, session, events...) + 1), Engine};                       \
    }
PTILE_ASYNC_COPY(TPUT_ASYNC, "tput_async")
PTILE_ASYNC_COPY(TGET_ASYNC, "tget_async")

PTILE_COMM_INSTRUCTIONS

template <class To, class From, class Stage, class... Events>
PTILE_INLINE RecordEvent TPUT(To& dst, From& src, Stage& stage, AtomicType atomic, Events&... events) {
    if (atomic == AtomicType::AtomicAdd) return TPUT<AtomicType::AtomicAdd>(dst, src, stage, events...);
    return TPUT(dst, src, stage, events...);
}

template <class View, class... Events> PTILE_INLINE bool TTEST(View& signal, int32_t value, WaitCmp test, Events&... events) {
    return ptile::call("ttest", signal, value, test, events...);
}

}  // namespace comm

struct PrefetchAsyncContext {
    Tile<TileType::Vec, uint8_t, 1, comm::sdma::UB_ALIGN_SIZE> scratchTile;
    uint8_t* workspace;
    comm::AsyncSession session, *externalSession;
    PTILE_INLINE explicit PrefetchAsyncContext(uint8_t* queues = nullptr, comm::AsyncSession* shared = nullptr)
        : workspace(queues), externalSession(shared) {}
    PTILE_INLINE comm::AsyncSession& GetSession() { return externalSession ? *externalSession : session; }
};

// The first prefetch builds the session, with its scratch at the start of the vector buffer.
template <class View, class... Events>
PTILE_INLINE comm::AsyncEvent TPREFETCH_ASYNC(View& src, PrefetchAsyncContext& context, Events&... events) {
    if (!context.GetSession().valid) {
        if (!context.workspace) return {};
        TASSIGN(context.scratchTile, 0);
        comm::BuildAsyncSession(context.scratchTile, context.workspace, context.GetSession());
    }
    ptile::call("tprefetch_async", src, events...);
    return {comm::AsyncEvent::PTILE_PREFETCH, comm::DmaEngine::SDMA};
}

}  // namespace pto
