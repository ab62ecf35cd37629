// PTO's names, as ptile declares them. Every other header under `pto/` leads here: see `reader/library_headers.py`.
#pragma once

#ifndef __CUDA__
#include <ptile/host/types.h>
#else
#include <ptile/library.h>
#include <ptile/macros.h>
#endif
