// PTO's types and functions. `reader/precompiled.py` says when clang reads them in precompiled form.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <ptile/constants.h>
#include <ptile/views.h>
#include <ptile/tiles.h>
#include <ptile/conv_tiles.h>
#include <ptile/events.h>
#include <ptile/instructions.h>
#include <ptile/fifos.h>
#include <ptile/comm.h>
#if __PTILE_ARCH__ == 310
#include <ptile/register_fills.h>
#endif
