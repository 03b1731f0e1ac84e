/* The instructions that a warp's lanes execute together. */
#include <string.h>

#include "runtime/scheduler.h"
#include "runtime/shared_memory.h"

#define FOR_EACH_LANE(lane, mask)                                                                                      \
    for (int lane = 0; lane < WARP_LANES; lane++)                                                                      \
        if ((mask) >> lane & 1)

static void do_nothing(void *const operands[WARP_LANES], unsigned mask) {
    (void)operands, (void)mask;
}

void emulator_sync_warp(unsigned mask) {
    scheduler_meet(mask, do_nothing, NULL);
}

typedef struct {
    unsigned long long value, result;
    int source_lane;
} Shuffle;

static void shuffle(void *const operands[WARP_LANES], unsigned mask) {
    FOR_EACH_LANE(lane, mask) {
        Shuffle *own = operands[lane];
        if (mask >> own->source_lane & 1)
            own->result = ((const Shuffle *)operands[own->source_lane])->value;
        else
            memset(&own->result, POISON_BYTE, sizeof own->result);
    }
}

unsigned long long emulator_shuffle(unsigned mask, unsigned long long value, int source_lane) {
    Shuffle own = {.value = value, .source_lane = source_lane};
    scheduler_meet(mask, shuffle, &own);
    return own.result;
}

typedef struct {
    unsigned long long value, *values;
    unsigned mask;
} Gather;

static void gather(void *const operands[WARP_LANES], unsigned mask) {
    unsigned long long values[WARP_LANES] = {0};
    FOR_EACH_LANE(lane, mask) {
        values[lane] = ((const Gather *)operands[lane])->value;
    }
    FOR_EACH_LANE(lane, mask) {
        Gather *own = operands[lane];
        memcpy(own->values, values, sizeof values);
        own->mask = mask;
    }
}

unsigned emulator_gather(unsigned mask, unsigned long long value, unsigned long long values[WARP_LANES]) {
    Gather own = {.value = value, .values = values};
    scheduler_meet(mask, gather, &own);
    return own.mask;
}

static void need_whole_warp(unsigned mask, const char *instruction) {
    if (mask != ~0U)
        emulator_fault("%s in a warp that has only the lanes 0x%08x", instruction, mask);
}

typedef struct {
    unsigned *words;
    const unsigned short *row;
    int count;
    bool transposed;
} MatrixLoad;

static void load_matrices(void *const operands[WARP_LANES], unsigned mask) {
    need_whole_warp(mask, "ldmatrix");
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
    scheduler_meet(~0U, load_matrices, &(MatrixLoad){words, row, count, transposed});
}

typedef struct {
    EmulatorOperand type;
    float *d;
    const unsigned *a, *b;
} Product;

static float float_of(unsigned bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* The two numbers in a word. A tf32 word has one, of which the tensor cores drop the low bits. */
static void unpack(EmulatorOperand type, unsigned word, float *first, float *second) {
    *first = type == EMULATOR_FP16 ? emulator_from_f16(word)
                                   : float_of(type == EMULATOR_BF16 ? word << 16 : word & ~0x1FFFU);
    *second =
        type == EMULATOR_FP16 ? emulator_from_f16(word >> 16) : float_of(type == EMULATOR_BF16 ? word & ~0xFFFFU : 0);
}

static void multiply(void *const operands[WARP_LANES], unsigned mask) {
    enum { ROWS = 16, COLUMNS = 8, WORDS = 8 };
    need_whole_warp(mask, "mma.sync");
    const Product *const *products = (const Product *const *)operands;
    EmulatorOperand type = products[0]->type;
    float a[ROWS][2 * WORDS], b[2 * WORDS][COLUMNS], d[ROWS][COLUMNS];
    for (int lane = 0; lane < WARP_LANES; lane++) {
        int g = lane / 4, t = lane % 4;
        for (int i = 0; i < 4; i++) {
            float *at = &a[g + i % 2 * 8][t + i / 2 * 4];
            unpack(type, products[lane]->a[i], at, at + WORDS);
        }
        for (int i = 0; i < 2; i++)
            unpack(type, products[lane]->b[i], &b[t + 4 * i][g], &b[t + 4 * i + WORDS][g]);
    }
    for (int row = 0; row < ROWS; row++) {
        float sums[COLUMNS] = {0};
        for (int k = 0; k < (type == EMULATOR_TF32 ? WORDS : 2 * WORDS); k++)
            for (int column = 0; column < COLUMNS; column++)
                sums[column] += a[row][k] * b[k][column];
        memcpy(d[row], sums, sizeof sums);
    }
    for (int lane = 0; lane < WARP_LANES; lane++)
        for (int i = 0; i < 4; i++)
            products[lane]->d[i] += d[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2];
}

void emulator_mma(EmulatorOperand type, float d[4], const unsigned a[4], const unsigned b[2]) {
    scheduler_meet(~0U, multiply, &(Product){type, d, a, b});
}
