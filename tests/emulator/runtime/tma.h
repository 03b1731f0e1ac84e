/* What the emulator keeps in a CUtensorMap. */
#ifndef TUNEFORK_EMULATOR_TMA_H
#define TUNEFORK_EMULATOR_TMA_H

#include <stdbool.h>
#include <stdint.h>

enum { TMA_DIMENSION_LIMIT = 5 };

typedef struct {
    unsigned char *address;
    int64_t strides_bytes[TMA_DIMENSION_LIMIT]; /* the first is an element's size */
    uint32_t extents[TMA_DIMENSION_LIMIT];
    uint16_t box[TMA_DIMENSION_LIMIT], steps[TMA_DIMENSION_LIMIT]; /* the elements copied, and how far apart */
    uint16_t dimensions, swizzle_bytes;
    bool rounds_to_tf32, fills_with_nan;
} TmaMap;

#endif
