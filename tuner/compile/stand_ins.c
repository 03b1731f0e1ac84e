#include "compile/stand_ins.h"

#include "base/text.h"

/* As nvcc has them. */
#define INTEGER_TYPES                                                                                                  \
    "typedef signed char int8_t; typedef short int16_t; typedef int int32_t; typedef long int64_t;\n"                  \
    "typedef unsigned char uint8_t; typedef unsigned short uint16_t; typedef unsigned uint32_t;\n"                     \
    "typedef unsigned long uint64_t; typedef long intptr_t; typedef unsigned long uintptr_t;\n"

/* The use of a name that a stand-in lacks is an error, and nvcc takes the source. But #if would read it as 0, so every
 * limit of an integer is here. */
#define LIMITS(signed_name, unsigned_name, most, unsigned_most)                                                        \
    "#ifndef " #signed_name "_MAX\n#define " #signed_name "_MAX " #most "\n#define " #signed_name "_MIN (-" #most      \
    " - 1)\n#define " #unsigned_name "_MAX " #unsigned_most "\n#endif\n"
#define LONG_LIMITS(signed_name, unsigned_name)                                                                        \
    LIMITS(signed_name, unsigned_name, 0x7FFFFFFFFFFFFFFFL, 0xFFFFFFFFFFFFFFFFUL)

// clang-format off
static const char integers[] =
    INTEGER_TYPES "namespace std {\n" INTEGER_TYPES "}\n"
    LIMITS(INT8, UINT8, 127, 255) LIMITS(INT16, UINT16, 32767, 65535) LIMITS(INT32, UINT32, 0x7FFFFFFF, 0xFFFFFFFFU)
    LONG_LIMITS(INT64, UINT64) LONG_LIMITS(INTPTR, UINTPTR) LONG_LIMITS(INTMAX, UINTMAX) LONG_LIMITS(PTRDIFF, SIZE);
static const char integer_limits[] =
    "#ifndef CHAR_BIT\n#define CHAR_BIT 8\n#endif\n"
    LIMITS(SCHAR, UCHAR, 127, 255) LIMITS(SHRT, USHRT, 32767, 65535) LIMITS(INT, UINT, 0x7FFFFFFF, 0xFFFFFFFFU)
    LONG_LIMITS(LONG, ULONG) LIMITS(LLONG, ULLONG, 0x7FFFFFFFFFFFFFFFLL, 0xFFFFFFFFFFFFFFFFULL);
// clang-format on
static const char float_limits[] =
    "#ifndef FLT_MAX\n#define FLT_MAX 3.40282347e+38F\n#define FLT_MIN 1.17549435e-38F\n"
    "#define FLT_EPSILON 1.19209290e-7F\n#define DBL_MAX 1.7976931348623157e+308\n"
    "#define DBL_MIN 2.2250738585072014e-308\n#define DBL_EPSILON 2.2204460492503131e-16\n#endif\n";
static const char mathematics[] = "#ifndef M_PI\n#define M_PI 3.14159265358979323846\n#endif\n"
                                  "#ifndef INFINITY\n#define INFINITY __int_as_float(0x7F800000)\n#endif\n"
                                  "#ifndef NAN\n#define NAN __int_as_float(0x7FFFFFFF)\n#endif\n";
static const char assertions[] = "#ifdef NDEBUG\n#undef assert\n#define assert(...) ((void)0)\n#endif\n";
static const char tensor_map[] =
    "#pragma once\ntypedef struct alignas(64) CUtensorMap_st { long opaque[16]; } CUtensorMap;\n"
    "#define CUDA_VERSION (1000 * __CUDACC_VER_MAJOR__ + 10 * __CUDACC_VER_MINOR__)\n";

static const struct {
    const char *name, *text;
} stand_ins[STAND_IN_COUNT] = {
    {"cuda.h", tensor_map},       {"stdint.h", integers},      {"cstdint", integers},     {"inttypes.h", integers},
    {"limits.h", integer_limits}, {"climits", integer_limits}, {"float.h", float_limits}, {"cfloat", float_limits},
    {"math.h", mathematics},      {"cmath", mathematics},      {"stdio.h", "\n"},         {"cstdio", "\n"},
    {"stdlib.h", "\n"},           {"cstdlib", "\n"},           {"stddef.h", "\n"},        {"cstddef", "\n"},
    {"assert.h", assertions},     {"cassert", assertions},
};

bool stand_ins_have(const char *name) {
    for (size_t i = 0; i < STAND_IN_COUNT; i++)
        if (text_equal(stand_ins[i].name, name))
            return true;
    return false;
}

size_t stand_ins_add(const char **names, const char **texts, size_t count) {
    for (size_t i = 0; i < STAND_IN_COUNT; i++) {
        if (text_find(stand_ins[i].name, names, count) < 0) {
            names[count] = stand_ins[i].name;
            texts[count++] = stand_ins[i].text;
        }
    }
    return count;
}
