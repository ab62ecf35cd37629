// TPipe, and the instructions that use one. Each core makes its own end, from the arguments that it gives.
#pragma once

namespace pto {

enum ClipReluMode_t { NOCLIP_RELU, CLIP_RELU };

// What a push does to an accumulator.
template <LayoutMode_t Order = LayoutMode_t::NZ2ND, QuantMode_t Quant = QuantMode_t::NoQuant,
          ReluPreMode Relu = ReluPreMode::NoRelu, STPhase Phase_ = STPhase::Unspecified, uint8_t Core = 0,
          AtomicType Atomic = AtomicType::AtomicNone, ClipReluMode_t Clip = NOCLIP_RELU, bool SplitsChannels = false>
struct FixpipeParams {
    static constexpr LayoutMode_t LayoutMode = Order;
    static constexpr QuantMode_t QuantPre = Quant;
    static constexpr ReluPreMode ReluMode = Relu;
    static constexpr STPhase Phase = Phase_;
    static constexpr uint8_t SubBlockId = Core;
    static constexpr AtomicType AtomicT = Atomic;
    static constexpr ClipReluMode_t ClipReluMode = Clip;
    static constexpr bool IsChannelSplit = SplitsChannels;
};
template <QuantMode_t Quant, class Source> struct FixpipeConsDType { using type = Source; };
#define PTILE_PUSHED_TYPE(mode, Type) \
    template <class Source> struct FixpipeConsDType<QuantMode_t::mode, Source> { using type = Type; };
PTILE_PUSHED_TYPES
template <QuantMode_t Quant, class Source> using FixpipeConsDType_t = typename FixpipeConsDType<Quant, Source>::type;

}  // namespace pto

namespace ptile {

struct FifoHandle {
    int64_t number;
    PTILE_INLINE void ptile_put() const { make("fifo", number); }
};

// The producer's or the consumer's end, for kernels that signal by hand.
struct FifoEnd {
    FifoHandle ptile_handle;
    using Split = pto::TileSplitAxis;
    template <Split S = pto::TILE_UP_DOWN> PTILE_INLINE void allocate() const { signal<S>("allocate"); }
    template <Split S = pto::TILE_UP_DOWN> PTILE_INLINE void record() const { signal<S>("record"); }
    template <Split S = pto::TILE_UP_DOWN> PTILE_INLINE void wait() const { signal<S>("wait"); }
    template <Split S = pto::TILE_UP_DOWN> PTILE_INLINE void free() const { signal<S>("free"); }
    PTILE_INLINE void setAllocateStatus(bool is_on) { keep(is_on); }
    PTILE_INLINE void setRecordStatus(bool is_on) { keep(is_on); }
    PTILE_INLINE void setWaitStatus(bool is_on) { keep(is_on); }
    PTILE_INLINE void setFreeStatus(bool is_on) { keep(is_on); }
    PTILE_INLINE void setEntryOffset(int offset) { keep(offset == 0); }
    PTILE_INLINE void setTileId(int, int) { keep(false); }

private:
    template <Split S> PTILE_INLINE void signal(const char* action) const { call("signal_fifo", ptile_handle, action, S); }
    PTILE_INLINE static void keep(bool is_usual) {
        if (!is_usual) unsupported("a TPipe whose slots or signals are steered by hand", "use TALLOC, and TPUSH of a view");
    }
};

// A view of the next slot. The instruction takes its shape from the view, and gives the slot's place in bytes.
template <auto Split, class Pipe, class View> PTILE_INLINE int64_t with_slot(const char* name, Pipe& pipe, View view) {
    view.data_ = (typename View::DType*)pipe.fifo.GM_SLOT_BUFFER;
    return call(name, Option<Split>{}, pipe, view);
}
template <auto Split, class Pipe, class View> PTILE_INLINE void take_slot(const char* name, Pipe& pipe, View& view) {
    view.data_ = (typename View::DType*)((char*)pipe.fifo.GM_SLOT_BUFFER + with_slot<Split>(name, pipe, view));
}

}  // namespace ptile

namespace pto {

template <int Size, int Count, int LocalCount> struct RingFIFO {
    static constexpr uint32_t SLOT_SIZE = Size, SLOT_NUM = Count, SLOT_SYNCT = Count, LOCAL_SLOT_NUM = LocalCount;
    void* const GM_SLOT_BUFFER;
    const uint32_t C2V_CONSUMER_BUF, V2C_CONSUMER_BUF;
};

template <uint8_t Flag, uint8_t Way, uint32_t Size, uint32_t Count, uint32_t LocalCount = 2, bool IsUnsplit = false,
          bool HasUnitFlag = false>
struct TPipe {
    using RingFiFo = RingFIFO<Size, Count, LocalCount>;
    static constexpr uint8_t DIR_TYPE = Way & 7, FlagIDPlusOne = Flag + 1, FlagIDPlusTwo = Flag + 2, FlagIDPlusThree = Flag + 3;
    static constexpr bool is_c2v = DIR_TYPE % 4 == DIR_C2V, is_v2c = DIR_TYPE % 4 == DIR_V2C, is_both = DIR_TYPE == DIR_BOTH;
    static constexpr uint32_t SyncPeriod = Count > 2 ? Count / 2 : Count;
    // The credits that are left when so many items have passed, which the destructor takes on A2A3.
    static constexpr uint32_t countPendingFreeCredits(uint32_t items) {
        uint32_t begun = (items + SyncPeriod - 1) / SyncPeriod, free = (Count + SyncPeriod - 1) / SyncPeriod;
        uint32_t given = items / SyncPeriod, taken = begun > free ? begun - free : 0;
        return given > taken ? given - taken : 0;
    }
    static constexpr TileSplitAxis ptile_split = IsUnsplit ? TILE_NO_SPLIT : TILE_UP_DOWN;

    using Producer = ptile::FifoEnd;
    using Consumer = ptile::FifoEnd;

    RingFiFo fifo;
    ptile::FifoEnd prod, cons;

    PTILE_INLINE explicit TPipe(void* ring, uint32_t vec_address, uint32_t mat_address)
        : fifo{ring, vec_address, mat_address},
          prod{{ptile::call("new_fifo", Direction(DIR_TYPE), TileSplitAxis(ptile_split), (int64_t)ring, vec_address,
                            mat_address, Flag, Size, Count, LocalCount, HasUnitFlag)}},
          cons{prod} {}
    PTILE_INLINE ~TPipe() { ptile::call("close_fifo", *this, TileSplitAxis(ptile_split)); }
    PTILE_INLINE void ptile_put() const { prod.ptile_handle.ptile_put(); }
};

#define PTILE_FIFO_INSTRUCTION(Name)                                                              \
    template <class Pipe, class Item, TileSplitAxis Split, class... Events,                       \
              std::enable_if_t<all_events_v<Events...>, int> = 0>                                 \
    PTILE_INLINE RecordEvent Name(Pipe& pipe, Item& item, Events&... events)

PTILE_FIFO_INSTRUCTION(TALLOC) {
    TSYNC(events...);
    ptile::take_slot<Split>("talloc", pipe, item);
    return {};
}
PTILE_FIFO_INSTRUCTION(TPUSH) {
    TSYNC(events...);
    if constexpr (is_global_data_v<Item>) ptile::with_slot<Split>("tpush", pipe, item);
    else ptile::call("tpush", ptile::Option<Split>{}, pipe, item);
    return {};
}
PTILE_FIFO_INSTRUCTION(TPOP) {
    TSYNC(events...);
    if constexpr (is_global_data_v<Item>) {
        ptile::take_slot<Split>("tpop", pipe, item);
    } else {
        ptile::note_move(item);
        ptile::call("tpop", ptile::Option<Split>{}, pipe, item);
    }
    return {};
}
PTILE_FIFO_INSTRUCTION(TFREE) {
    TSYNC(events...);
    ptile::with_slot<Split>("tfree", pipe, item);
    return {};
}
template <class Pipe, TileSplitAxis Split, class... Events> PTILE_INLINE RecordEvent TFREE(Pipe& pipe, Events&... events) {
    ptile::call("tfree", ptile::Option<Split>{}, pipe, events...);
    return {};
}

template <class Pipe, class Item, TileSplitAxis Split, class... Events>
PTILE_INLINE RecordEvent TPUSH(Pipe& pipe, Item& item, int32_t subblock, Events&... events) {
    TSYNC(events...);
    ptile::call("tpush", ptile::Option<Split>{}, pipe, item, subblock);
    return {};
}
template <class Pipe, class Item, TileSplitAxis Split, class... Events>
PTILE_INLINE RecordEvent TPOP(Pipe& pipe, Item& item, int32_t subblock, Events&... events) {
    TSYNC(events...);
    item.ptile_handle.unset &= ~ptile::TileHandle::address_bit;
    ptile::call("tpop", ptile::Option<Split>{}, pipe, item, subblock);
    return {};
}

template <class Pipe, class Item, class Params, class... Events>
PTILE_INLINE RecordEvent TPUSH(Pipe& pipe, Item& item, Events&... events) {
    if constexpr (!__is_same(Params, FixpipeParams<Params::LayoutMode, Params::QuantPre, Params::ReluMode>))
        ptile::unsupported("FixpipeParams other than a layout, a quantisation and a ReLU", "use TSTORE or TMOV, and cross-core flags");
    ptile::call("tpush", ptile::Option<Params::QuantPre>{}, ptile::Option<Params::ReluMode>{},
                ptile::Option<Params::LayoutMode>{}, pipe, item, events...);
    return {};
}

}  // namespace pto
