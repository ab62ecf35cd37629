// What PTO's headers give a file that has no device code: the enumerations by which it names a launcher's variants.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#define PTILE_ENUMERATION(Type, text)
PTILE_ENUMERATIONS
namespace pto { struct int4b_t { uint8_t storage; }; }
