// Calls a launcher for `pt.load`, with the arguments that ptile hands over one by one.
#pragma once

extern "C" void __ptile_argument(size_t position, void* value, size_t size);

namespace ptile {

template <class T> T argument(size_t position) {
    alignas(T) char bytes[sizeof(T)] = {};
    __ptile_argument(position, bytes, sizeof(T));
    return *reinterpret_cast<T*>(bytes);
}

template <class Size, Size... Positions> struct Indices {
    template <class Result, class... Parameters> static void call(Result (*launcher)(Parameters...)) {
        launcher(argument<Parameters>(Positions)...);
    }
};

template <class Result, class... Parameters> void drive(Result (*launcher)(Parameters...)) {
    __make_integer_seq<Indices, size_t, sizeof...(Parameters)>::call(launcher);
}

}  // namespace ptile
