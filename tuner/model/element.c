#include "model/element.h"

#include <float.h>

const char *const element_names[ELEMENT_TYPE_COUNT] = {"f32", "f64", "f16", "bf16", "i8",   "u8",     "i16",   "u16",
                                                       "i32", "u32", "i64", "u64",  "bool", "f8e4m3", "f8e5m2"};
const char *const precision_names[PRECISION_COUNT] = {"fp32", "tf32", "fp16", "fp64", "bf16"};
const Precision precisions_strictest_first[PRECISION_COUNT] = {PRECISION_FP64, PRECISION_FP32, PRECISION_TF32,
                                                               PRECISION_FP16, PRECISION_BF16};

/* fp16 lacks bf16's range, and bf16 lacks fp16's digits, so neither serves the other. */
bool precision_serves(Precision valid_in, Precision wanted) {
    static const int looseness[PRECISION_COUNT] = {
        [PRECISION_FP64] = 0, [PRECISION_FP32] = 1, [PRECISION_TF32] = 2, [PRECISION_FP16] = 3, [PRECISION_BF16] = 3};
    return valid_in == wanted || looseness[valid_in] < looseness[wanted];
}

int64_t element_bytes(ElementType type) {
    static const int64_t bytes[ELEMENT_TYPE_COUNT] = {4, 8, 2, 2, 1, 1, 2, 2, 4, 4, 8, 8, 1, 1, 1};
    return bytes[type];
}

bool element_is_float(ElementType type) {
    return type <= ELEMENT_BF16 || type == ELEMENT_F8E4M3 || type == ELEMENT_F8E5M2;
}

/* GPUs keep the subnormals of f16 and fp8, whose step is their `least`, and may flush those of the other types. */
ElementRange element_range(ElementType type) {
    static const ElementRange ranges[ELEMENT_TYPE_COUNT] = {
        [ELEMENT_F32] = {-FLT_MAX, FLT_MAX, 0x1p-24, FLT_MIN},
        [ELEMENT_F64] = {-DBL_MAX, DBL_MAX, 0x1p-53, DBL_MIN},
        [ELEMENT_F16] = {-65504, 65504, 0x1p-11, 0x1p-24},
        [ELEMENT_BF16] = {-0x1.fep127, 0x1.fep127, 0x1p-8, FLT_MIN},
        [ELEMENT_I8] = {INT8_MIN, INT8_MAX, 0, 0},
        [ELEMENT_U8] = {0, UINT8_MAX, 0, 0},
        [ELEMENT_I16] = {INT16_MIN, INT16_MAX, 0, 0},
        [ELEMENT_U16] = {0, UINT16_MAX, 0, 0},
        [ELEMENT_I32] = {INT32_MIN, INT32_MAX, 0, 0},
        [ELEMENT_U32] = {0, UINT32_MAX, 0, 0},
        [ELEMENT_I64] = {-0x1p63, 0x1p63, 0, 0},
        [ELEMENT_U64] = {0, 0x1p64, 0, 0},
        [ELEMENT_BOOL] = {0, 1, 0, 0},
        [ELEMENT_F8E4M3] = {-448, 448, 0x1p-4, 0x1p-9},
        [ELEMENT_F8E5M2] = {-57344, 57344, 0x1p-3, 0x1p-16},
    };
    return ranges[type];
}
