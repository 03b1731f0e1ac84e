// The usual part of the toolkit's header, whose own host code lacks the arithmetic.
#pragma once

#include "narrow_float.h"

EMULATOR_NARROW_FLOAT(__half, __half2, half, emulator_from_f16(bits), emulator_to_f16)
using half = __half;
using half2 = __half2;
