// Describes a call to ptile's lifter. `reader/markers.py` explains the scheme, and the PTILE_ lists that are expanded
// here come from `reader/vocabulary.py`.
#pragma once

#define PTILE_INLINE inline __attribute__((nodebug))
#define PTILE_COMMA ,

extern "C" {
void __ptile_begin();
void __ptile_integer(int64_t value);
void __ptile_real(double value);
void __ptile_text(const char* text);
void __ptile_enumerator(const char* type, int64_t value);
void __ptile_tile(int64_t handle, int64_t unset);
void __ptile_make(const char* kind);
int64_t __ptile_call(const char* name);
double __ptile_call_real(const char* name);
}

namespace ptile {

constexpr bool on_a2a3 = __PTILE_ARCH__ == 220;
#ifdef __PTO_AUTO__
constexpr bool is_automatic = true;
#else
constexpr bool is_automatic = false;
#endif

template <class T> struct Element;
template <class T> struct Element<const T> : Element<T> {};
template <class T> struct Element<volatile T> : Element<T> {};
template <class T> struct Enumeration { static constexpr const char* name = nullptr; };
template <class T> constexpr bool is_real = __is_floating_point(T);

// A class describes itself with a member `ptile_put`. A pointer to one is an optional operand, and an array a tuple.
template <class T> PTILE_INLINE void put(T&& value) {
    using Plain = __remove_cvref(T);
    if constexpr (__is_class(Plain)) {
        value.ptile_put();
    } else if constexpr (__is_same(__decay(T), const char*)) {
        __ptile_text(value);
    } else if constexpr (__is_same(Plain, decltype(nullptr))) {
        __ptile_begin();
        __ptile_make("nothing");
    } else if constexpr (__is_pointer(Plain) && __is_class(__remove_pointer(Plain))) {
        if (value) value->ptile_put();
        else put(nullptr);
    } else if constexpr (__is_array(Plain)) {
        constexpr int count = __array_extent(Plain, 0);
        static_assert(count == 2 || count == 4, "an array operand is a key of two words, or a counter of four");
        __ptile_begin();
        put(value[0]), put(value[1]);
        if constexpr (count == 4) put(value[2]), put(value[3]);
        __ptile_make("words");
    } else if constexpr (Enumeration<Plain>::name != nullptr) {
        __ptile_enumerator(Enumeration<Plain>::name, (int64_t)value);
    } else if constexpr (is_real<Plain>) {
        __ptile_real((double)value);
    } else {
        __ptile_integer((int64_t)value);
    }
}

template <class... Operands> PTILE_INLINE void make(const char* kind, Operands... operands) {
    __ptile_begin();
    (put(operands), ...);
    __ptile_make(kind);
}

template <class... Operands> PTILE_INLINE int64_t call(const char* name, Operands&&... operands) {
    __ptile_begin();
    (put(operands), ...);
    return __ptile_call(name);
}

template <class... Operands> PTILE_INLINE double call_real(const char* name, Operands&&... operands) {
    __ptile_begin();
    (put(operands), ...);
    return __ptile_call_real(name);
}

// A template argument that is a value.
template <auto Value> struct Option {
    PTILE_INLINE void ptile_put() const { make("option", Value); }
};

// An error, if the kernel can reach it.
PTILE_INLINE void unsupported(const char* what, const char* fix) { call("unsupported", what, fix); }

}  // namespace ptile

#define PTILE_ENUMERATION(Type, text) \
    template <> struct ptile::Enumeration<Type> { static constexpr const char* name = text; };
PTILE_ENUMERATIONS

#define PTILE_ELEMENT(Type, text) template <> struct Element<Type> { static constexpr const char* name = text; };
namespace ptile {
using pto::int4b_t;
PTILE_ELEMENTS
PTILE_ELEMENT(bool, "u8")
PTILE_ELEMENT(char, "u8")
PTILE_ELEMENT(long long, "i64")
PTILE_ELEMENT(unsigned long long, "u64")
}
