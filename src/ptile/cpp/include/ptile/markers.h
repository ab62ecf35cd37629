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
void __ptile_make(const char* kind);
int64_t __ptile_call(const char* name);
double __ptile_call_real(const char* name);
}

namespace ptile {

template <class T> struct Element;
template <class T> struct Element<const T> : Element<T> {};
template <class T> struct Element<volatile T> : Element<T> {};
template <class T> struct Enumeration { static constexpr const char* name = nullptr; };
template <class T> constexpr bool is_real = __is_floating_point(T);

// A class describes itself with a member `ptile_put`.
template <class T> PTILE_INLINE void put(T&& value) {
    using Plain = __remove_cvref(T);
    if constexpr (__is_class(Plain)) {
        value.ptile_put();
    } else if constexpr (__is_same(__decay(T), const char*)) {
        __ptile_text(value);
    } else if constexpr (Enumeration<Plain>::name != nullptr) {
        __ptile_begin();
        __ptile_text(Enumeration<Plain>::name);
        __ptile_integer((int64_t)value);
        __ptile_make("enumerator");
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

template <auto Value> PTILE_INLINE void option() { make("option", Value); }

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
