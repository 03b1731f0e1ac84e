#include "model/element.h"

const char *const element_names[ELEMENT_TYPE_COUNT] = {"f32", "f64", "f16", "bf16", "i8",  "u8",
                                                       "i16", "u16", "i32", "u32",  "i64", "u64"};
const char *const precision_names[PRECISION_COUNT] = {"fp32", "tf32", "fp16"};

int64_t element_bytes(ElementType type) {
    static const int64_t bytes[ELEMENT_TYPE_COUNT] = {4, 8, 2, 2, 1, 1, 2, 2, 4, 4, 8, 8};
    return bytes[type];
}

bool element_is_float(ElementType type) {
    return type <= ELEMENT_BF16;
}
