/* The instructions by which a warp's lanes exchange values. */
#include <string.h>

#include "runtime/grid.h"
#include "runtime/shared_memory.h"

static void do_nothing(void *const operands[WARP_LANES], unsigned mask) {
    (void)operands, (void)mask;
}

void emulator_sync_warp(unsigned mask) {
    barrier_meet(mask, do_nothing, NULL);
}

typedef struct {
    unsigned long long value, result;
    int source_lane;
} Shuffle;

static void shuffle(void *const operands[WARP_LANES], unsigned mask) {
    for (unsigned rest = mask; rest; rest &= rest - 1) {
        Shuffle *own = operands[__builtin_ctz(rest)];
        if (mask >> own->source_lane & 1)
            own->result = ((const Shuffle *)operands[own->source_lane])->value;
        else
            memset(&own->result, POISON_BYTE, sizeof own->result);
    }
}

unsigned long long emulator_shuffle(unsigned mask, unsigned long long value, int source_lane) {
    Shuffle own = {.value = value, .source_lane = source_lane};
    barrier_meet(mask, shuffle, &own);
    return own.result;
}

typedef struct {
    unsigned long long value, *values;
    unsigned mask;
} Gather;

static void gather(void *const operands[WARP_LANES], unsigned mask) {
    unsigned long long values[WARP_LANES] = {0};
    for (unsigned rest = mask; rest; rest &= rest - 1)
        values[__builtin_ctz(rest)] = ((const Gather *)operands[__builtin_ctz(rest)])->value;
    for (unsigned rest = mask; rest; rest &= rest - 1) {
        Gather *own = operands[__builtin_ctz(rest)];
        memcpy(own->values, values, sizeof values);
        own->mask = mask;
    }
}

unsigned emulator_gather(unsigned mask, unsigned long long value, unsigned long long values[WARP_LANES]) {
    Gather own = {.value = value, .values = values};
    barrier_meet(mask, gather, &own);
    return own.mask;
}

typedef struct {
    unsigned *words;
    const unsigned short *row;
    int count;
    bool transposed;
} MatrixLoad;

static void load_matrices(void *const operands[WARP_LANES], unsigned mask) {
    barrier_need_whole_warp(mask, "ldmatrix");
    const MatrixLoad *const *loads = (const MatrixLoad *const *)operands;
    for (int matrix = 0; matrix < loads[0]->count; matrix++) {
        const MatrixLoad *const *rows = loads + 8 * matrix;
        for (int lane = 0; lane < WARP_LANES; lane++) {
            int g = lane / 4, t = lane % 4;
            loads[lane]->words[matrix] = loads[0]->transposed
                                             ? rows[2 * t]->row[g] | (unsigned)rows[2 * t + 1]->row[g] << 16
                                             : rows[g]->row[2 * t] | (unsigned)rows[g]->row[2 * t + 1] << 16;
        }
    }
}

void emulator_load_matrices(unsigned *words, int count, bool transposed, const void *row) {
    if (emulator_lane() < 8 * count)
        shared_check(row, 16, 16, "ldmatrix");
    barrier_meet(~0U, load_matrices, &(MatrixLoad){words, row, count, transposed});
}
