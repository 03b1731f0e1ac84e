/* Element types, and the precision classes that bound a result's error. */
#ifndef TUNEFORK_MODEL_ELEMENT_H
#define TUNEFORK_MODEL_ELEMENT_H

#include <stdbool.h>
#include <stdint.h>

/* The support kernels switch on these numbers. */
typedef enum {
    ELEMENT_F32,
    ELEMENT_F64,
    ELEMENT_F16,
    ELEMENT_BF16,
    ELEMENT_I8,
    ELEMENT_U8,
    ELEMENT_I16,
    ELEMENT_U16,
    ELEMENT_I32,
    ELEMENT_U32,
    ELEMENT_I64,
    ELEMENT_U64,
    ELEMENT_BOOL,
    ELEMENT_F8E4M3,
    ELEMENT_F8E5M2,
    ELEMENT_TYPE_COUNT,
} ElementType;

extern const char *const element_names[ELEMENT_TYPE_COUNT];
int64_t element_bytes(ElementType type);
bool element_is_float(ElementType type);

/* `unit` is the most that rounding changes a value by, relative to its size; integers have none. Below `least`, a
 * floating-point value may be rounded more coarsely than that, or flushed to zero. */
typedef struct {
    double lowest, highest, unit, least;
} ElementRange;
ElementRange element_range(ElementType type);

/* Exported headers have these numbers, so a new class goes last. */
typedef enum {
    PRECISION_FP32,
    PRECISION_TF32,
    PRECISION_FP16,
    PRECISION_FP64,
    PRECISION_BF16,
    PRECISION_COUNT
} Precision;

extern const char *const precision_names[PRECISION_COUNT];
/* No class comes before one that serves it. */
extern const Precision precisions_strictest_first[PRECISION_COUNT];
/* Whether a variant that is valid in the class `valid_in` is valid in `wanted` too. */
bool precision_serves(Precision valid_in, Precision wanted);

#endif
