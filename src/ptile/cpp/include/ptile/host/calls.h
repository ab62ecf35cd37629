// How the runtime's calls are declared. `runtime.cpp` reads the same lines as definitions.
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifndef PTILE_CALL
#define PTILE_CALL(name, parameters, ...) extern "C" int name parameters;
#endif

// `PTILE_HERE(function)` is the function. It notes the user's line for the call that follows.
extern "C" void __ptile_here(const char* file, int line);
template <class Function> Function* __ptile_at(Function* function, const char* file, int line) {
    return __ptile_here(file, line), function;
}
#define PTILE_HERE(function) __ptile_at(function, __FILE__, __LINE__)
