// PTO's names, as ptile declares them. Nothing here computes: each instruction describes its call to the lifter.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <ptile/views.h>
#include <ptile/tiles.h>

#define PTO_INLINE inline
#define PTO_INTERNAL inline
#define PTO_INST inline

namespace pto {

struct RecordEvent {};

// Each instruction has an overload for each run of template arguments that a caller may spell out. Types among them
// repeat those of the operands, so only the values are passed on.
#define PTILE_INSTRUCTION(Name, text, parameters, options)                                 \
    template <parameters auto... Options, class... Operands>                               \
    PTILE_INLINE RecordEvent Name(Operands&&... operands) {                                \
        __ptile_begin();                                                                   \
        options(ptile::option<Options>(), ...);                                            \
        (ptile::put(operands), ...);                                                       \
        __ptile_call(text);                                                                \
        return {};                                                                         \
    }
PTILE_INSTRUCTIONS

template <class T, class Shape, class Stride, Layout L, class Pointer>
PTILE_INLINE void TASSIGN(GlobalTensor<T, Shape, Stride, L>& view, Pointer address) {
    view.data_ = address;
}

template <pipe_t Source, pipe_t Destination>
PTILE_INLINE void PtoSetWaitFlag(event_t set = EVENT_ID0, event_t wait = EVENT_ID0) {
    set_flag(Source, Destination, set);
    wait_flag(Source, Destination, wait);
}

}  // namespace pto
