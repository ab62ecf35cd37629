// Events, and the other ways in which PTO orders pipes and cores. With __PTO_AUTO__, the compiler orders the pipes.
#pragma once

namespace pto {

struct RecordEvent {};

// The low four bits of each are its pipe.
enum class Op : uint16_t { PTILE_OPS };
template <Op Kind> struct OpPipeEntry { static constexpr pipe_t pipe = pipe_t((int)Kind & 15); };

template <pipe_t Source, pipe_t Destination>
PTILE_INLINE void PtoSetWaitFlag(event_t set = EVENT_ID0, event_t wait = EVENT_ID0) {
    if constexpr (!ptile::is_automatic) set_flag(Source, Destination, set), wait_flag(Source, Destination, wait);
}

// The message of `ffts_cross_core_sync`.
PTILE_INLINE uint16_t getFFTSMsg(uint16_t mode, uint16_t id, uint16_t count = 1) {
    return (id & 15) << 8 | (mode & 3) << 4 | count & 15;
}

struct EventBaseTag {};
template <class T> struct is_event : std::is_base_of<EventBaseTag, T> {};
template <class... T> constexpr bool all_events_v = (is_event<T>::value && ...);

template <Op From, Op To, bool TakesNextId = true, event_t Id = EVENT_ID0> struct Event : EventBaseTag {
    static constexpr Op srcOp = From, dstOp = To;
    static constexpr pipe_t srcPipe = OpPipeEntry<From>::pipe, dstPipe = OpPipeEntry<To>::pipe;
    static constexpr bool isSamePipe = srcPipe == dstPipe;
    static constexpr bool IsCrossCore = From == Op::TMOV_A2V ? !ptile::on_a2a3 || dstPipe == PIPE_V
        : (From == Op::TMOV_V2M || From == Op::TEXTRACT_V2M) && (!ptile::on_a2a3 || dstPipe == PIPE_MTE1);
    static_assert(!IsCrossCore || !TakesNextId, "an event between cores is given its id");
    const event_t token = TakesNextId && !isSamePipe ? event_t(ptile::call("next_event_id", pipe_t(srcPipe), pipe_t(dstPipe))) : Id;

    PTILE_INLINE Event() {}
    PTILE_INLINE Event(RecordEvent) { Record(); }
    PTILE_INLINE Event& operator=(RecordEvent) { return Record(); }
    PTILE_INLINE Event& InitAddr(uint64_t) { return *this; }
    template <uint8_t Flag = 0xff> PTILE_INLINE Event& Init() { return Record<Flag>(); }

    template <uint8_t Flag = 0xff> PTILE_INLINE Event& Record() {
        static_assert(!IsCrossCore || Flag != 0xff, "an event between cores is given its flag, as in Record<0>()");
        if constexpr (ptile::is_automatic || (isSamePipe && !IsCrossCore)) {}
        else if constexpr (!IsCrossCore) set_flag(srcPipe, dstPipe, token);
        else if constexpr (ptile::on_a2a3) ffts_cross_core_sync(srcPipe, getFFTSMsg(2, Flag));
        else set_intra_block(srcPipe, Flag), set_intra_block(srcPipe, Flag + 16);
        return *this;
    }

    template <uint8_t Flag = 0xff> PTILE_INLINE Event& Wait() {
        static_assert(!IsCrossCore || Flag != 0xff, "an event between cores is given its flag, as in Wait<0>()");
        if constexpr (ptile::is_automatic) {}
        else if constexpr (IsCrossCore && ptile::on_a2a3) wait_flag_dev(Flag);
        else if constexpr (IsCrossCore) wait_intra_block(srcPipe, Flag);
        else if constexpr (!isSamePipe) wait_flag(srcPipe, dstPipe, token);
        else if constexpr (ptile::on_a2a3 || srcPipe == PIPE_MTE2 || srcPipe == PIPE_MTE3) pipe_barrier(srcPipe);
        return *this;
    }

    // As an operand it is waited for, and adds nothing to the list.
    PTILE_INLINE void ptile_put() { Wait(); }
};

template <class... Events> PTILE_INLINE void WaitAllEvents(Events&... events) { (events.Wait(), ...); }
template <class... Events> PTILE_INLINE void TSYNC(Events&... events) { WaitAllEvents(events...); }
template <Op Kind> PTILE_INLINE void TSYNC() {
    if constexpr (!ptile::is_automatic) ptile::call("tsync", pipe_t(OpPipeEntry<Kind>::pipe));
}

enum class SyncAllMode : uint8_t { Hard, Soft };
template <SyncCoreType Cores = SyncCoreType::AIVOnly> PTILE_INLINE void SYNCALL() {
    if constexpr (!ptile::is_automatic) ptile::call("syncall", ptile::Option<Cores>{});
}
template <SyncAllMode Mode, SyncCoreType Cores = SyncCoreType::AIVOnly, class View>
PTILE_INLINE void SYNCALL(View& workspace, int32_t count = 0) {
    if constexpr (Mode == SyncAllMode::Hard) SYNCALL<Cores>();
    else if constexpr (!ptile::is_automatic) ptile::call("syncall", ptile::Option<Cores>{}, workspace, count);
}

}  // namespace pto
