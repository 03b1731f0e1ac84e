// The usual part of the toolkit's header, whose own host code lacks the arithmetic.
#pragma once

#include "narrow_float.h"

EMULATOR_NARROW_FLOAT(__nv_bfloat16, __nv_bfloat162, bfloat16, __uint_as_float(unsigned(bits) << 16), emulator_to_bf16)
using nv_bfloat16 = __nv_bfloat16;
using nv_bfloat162 = __nv_bfloat162;
