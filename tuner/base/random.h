/* A seeded generator (SplitMix64) that gives the same numbers on every machine. */
#ifndef TUNEFORK_BASE_RANDOM_H
#define TUNEFORK_BASE_RANDOM_H

#include <stdint.h>

typedef struct {
    uint64_t state;
} Random;

static inline uint64_t random_next(Random *random) {
    uint64_t bits = random->state += 0x9E3779B97F4A7C15U;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBU;
    return bits ^ bits >> 31;
}

/* From 0 to limit - 1. */
static inline uint64_t random_below(Random *random, uint64_t limit) {
    return (uint64_t)((__uint128_t)random_next(random) * limit >> 64);
}

/* From [0, 1). */
static inline double random_unit(Random *random) {
    return (double)(random_next(random) >> 11) * 0x1p-53;
}

#endif
