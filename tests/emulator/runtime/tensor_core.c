/* mma.sync and wgmma, a warp at a time. Operands are rows of K, which is eight words; kernels/common/mma.cuh says which
 * lane holds what. Products are exact, and sums are rounded to nearest, which is kinder than a GPU. */
#include <stdlib.h>
#include <string.h>

#include "runtime/grid.h"
#include "runtime/shared_memory.h"

enum { ROWS = 16, COLUMNS = 8, WORDS = 8, COLUMN_LIMIT = 256, WARPS_PER_GROUP = 4 };

typedef unsigned Row[WORDS];

/* One lane's part. */
typedef struct {
    EmulatorOperand type;
    float *d;
    const unsigned *a, *b;
} Operands;

static float float_of(unsigned bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* The first number of each word, and then the second. Of a tf32 word the tensor cores drop the low bits. */
static void unpack(EmulatorOperand type, const Row words, float values[2 * WORDS]) {
    for (int i = 0; i < WORDS && type == EMULATOR_FP16; i++) {
        values[i] = emulator_from_f16(words[i]);
        values[WORDS + i] = emulator_from_f16(words[i] >> 16);
    }
    for (int i = 0; i < WORDS && type != EMULATOR_FP16; i++) {
        values[i] = float_of(type == EMULATOR_BF16 ? words[i] << 16 : words[i] & ~0x1FFFU);
        values[WORDS + i] = float_of(words[i] & ~0xFFFFU);
    }
}

/* Adds a b to the four sums that each lane has for each eight columns. */
static void multiply(EmulatorOperand type, Row *a_words, Row *b_words, int columns, float *const d[WARP_LANES]) {
    /* Two rows, g and g + 8, by two columns: what one lane holds. */
    typedef float Quad __attribute__((vector_size(4 * sizeof(float))));
    int depth = type == EMULATOR_TF32 ? WORDS : 2 * WORDS;
    float first[2 * WORDS], second[2 * WORDS];
    Quad a[ROWS / 2][2 * WORDS], b[2 * WORDS][COLUMNS / 2];
    for (int g = 0; g < ROWS / 2; g++) {
        unpack(type, a_words[g], first);
        unpack(type, a_words[g + ROWS / 2], second);
        for (int k = 0; k < depth; k++)
            a[g][k] = (Quad){first[k], first[k], second[k], second[k]};
    }
    for (int column = 0; column < columns; column += COLUMNS) {
        for (int t = 0; t < COLUMNS / 2; t++) {
            unpack(type, b_words[column + 2 * t], first);
            unpack(type, b_words[column + 2 * t + 1], second);
            for (int k = 0; k < depth; k++)
                b[k][t] = (Quad){first[k], second[k], first[k], second[k]};
        }
        for (int g = 0; g < ROWS / 2; g++) {
            Quad sums[COLUMNS / 2] = {0};
            for (int k = 0; k < depth; k++)
                for (int t = 0; t < COLUMNS / 2; t++)
                    sums[t] += a[g][k] * b[k][t];
            for (int t = 0; t < COLUMNS / 2; t++) {
                Quad own;
                memcpy(&own, d[4 * g + t] + column / 2, sizeof own);
                own += sums[t];
                memcpy(d[4 * g + t] + column / 2, &own, sizeof own);
            }
        }
    }
}

static void gather_a(int lane, const unsigned words[4], Row a[ROWS]) {
    for (int i = 0; i < 4; i++)
        a[lane / 4 + i % 2 * 8][lane % 4 + i / 2 * 4] = words[i];
}

static void run_mma(void *const operands[WARP_LANES], unsigned mask) {
    barrier_need_whole_warp(mask, "mma.sync");
    Row a[ROWS], b[COLUMNS];
    float *d[WARP_LANES];
    for (int lane = 0; lane < WARP_LANES; lane++) {
        const Operands *own = operands[lane];
        gather_a(lane, own->a, a);
        b[lane / 4][lane % 4] = own->b[0];
        b[lane / 4][lane % 4 + 4] = own->b[1];
        d[lane] = own->d;
    }
    multiply(((const Operands *)operands[0])->type, a, b, COLUMNS, d);
}

void emulator_mma(EmulatorOperand type, float d[4], const unsigned a[4], const unsigned b[2]) {
    barrier_meet(~0U, run_mma, &(Operands){type, d, a, b});
}

/* A wgmma reads its operands at its start, and again at the wait, where they must be the same. Only then do its sums
 * change. The warp's first lane looks after it. */
typedef struct {
    EmulatorOperand type;
    int columns;
    bool accumulates, a_is_in_registers, b_is_transposed;
    uint64_t a_descriptor, b_descriptor;
    float *d[WARP_LANES];
    Row a[ROWS], b[COLUMN_LIMIT];
} Wgmma;

typedef struct {
    Operands operands;
    Wgmma *wgmma;
} WgmmaLane;

static const unsigned spans_bytes[] = {16, 128, 64, 32};

static void read_rows(uint64_t descriptor, unsigned first, unsigned count, Row *rows) {
    unsigned start = (descriptor & 0x3FFF) << 4, group_bytes = (descriptor >> 32 & 0x3FFF) << 4;
    unsigned span_bytes = spans_bytes[descriptor >> 62];
    unsigned half_bytes = span_bytes == 16 ? (descriptor >> 16 & 0x3FFF) << 4 : 16;
    /* memcheck takes an operand to be dense, even where its halves overlap. */
    shared_find(NULL, start, (first + count) * sizeof(Row), 16, "wgmma");
    for (unsigned i = 0, row = first; i < count; i++, row++) {
        for (unsigned half = 0; half < 2; half++) {
            unsigned address = start + row / 8 * group_bytes + row % 8 * span_bytes + half * half_bytes;
            memcpy(rows[i] + 4 * half, shared_find(NULL, shared_swizzle(address, span_bytes), 16, 16, "wgmma"), 16);
        }
    }
}

/* In memory, each of the 16 values of K has a row, in panels that are as wide as the swizzle. */
static void read_transposed_rows(uint64_t descriptor, unsigned count, Row *rows) {
    unsigned start = (descriptor & 0x3FFF) << 4, span_bytes = spans_bytes[descriptor >> 62];
    unsigned leading_bytes = (descriptor >> 16 & 0x3FFF) << 4, stride_bytes = (descriptor >> 32 & 0x3FFF) << 4;
    unsigned panel_bytes = span_bytes == 16 ? stride_bytes : leading_bytes;
    unsigned group_bytes = span_bytes == 16 ? leading_bytes : stride_bytes;
    for (unsigned k = 0; k < 2 * WORDS; k++) {
        for (unsigned first = 0; first < count; first += COLUMNS) {
            unsigned address = start + 2 * first / span_bytes * panel_bytes + 2 * first % span_bytes +
                               k / 8 * group_bytes + k % 8 * span_bytes;
            const unsigned char *run = shared_find(NULL, shared_swizzle(address, span_bytes), 16, 16, "wgmma");
            for (unsigned i = 0; i < COLUMNS; i++)
                memcpy((unsigned char *)rows[first + i] + 2 * k, run + 2 * i, 2);
        }
    }
}

static Digest read_operands(Wgmma *wgmma) {
    if (!wgmma->a_is_in_registers)
        read_rows(wgmma->a_descriptor, (running.warp - running.block->warps) % WARPS_PER_GROUP * ROWS, ROWS, wgmma->a);
    if (wgmma->b_is_transposed)
        read_transposed_rows(wgmma->b_descriptor, wgmma->columns, wgmma->b);
    else
        read_rows(wgmma->b_descriptor, 0, wgmma->columns, wgmma->b);
    return digest_join(digest_bytes(wgmma->a, sizeof wgmma->a), digest_bytes(wgmma->b, wgmma->columns * sizeof(Row)));
}

static void finish_wgmma(const Deferred *deferred) {
    Wgmma *wgmma = deferred->to;
    if (!digest_equal(deferred->digest, read_operands(wgmma)))
        emulator_fault("shared memory changed while a wgmma was reading it");
    for (int lane = 0; lane < WARP_LANES && !wgmma->accumulates; lane++)
        memset(wgmma->d[lane], 0, wgmma->columns / 2 * sizeof(float));
    multiply(wgmma->type, wgmma->a, wgmma->b, wgmma->columns, wgmma->d);
    free(wgmma);
}

static void gather_wgmma(void *const operands[WARP_LANES], unsigned mask) {
    barrier_need_whole_warp(mask, "wgmma");
    Wgmma *wgmma = ((const WgmmaLane *)operands[0])->wgmma;
    for (int lane = 0; lane < WARP_LANES; lane++) {
        const Operands *own = &((const WgmmaLane *)operands[lane])->operands;
        wgmma->d[lane] = own->d;
        if (own->a)
            gather_a(lane, own->a, wgmma->a);
    }
}

void emulator_wgmma(EmulatorOperand type, float *d, int columns, const unsigned a_words[4], unsigned long long a,
                    unsigned long long b, bool b_is_transposed, bool accumulate) {
    Wgmma *wgmma = running.lane == 0 ? memory_new(1, sizeof *wgmma) : NULL;
    if (wgmma)
        *wgmma = (Wgmma){.type = type,
                         .columns = columns,
                         .accumulates = accumulate,
                         .a_is_in_registers = a_words != NULL,
                         .b_is_transposed = b_is_transposed,
                         .a_descriptor = a,
                         .b_descriptor = b};
    barrier_meet(~0U, gather_wgmma, &(WgmmaLane){{type, d, a_words, NULL}, wgmma});
    if (wgmma)
        deferred_add(EMULATOR_PRODUCTS,
                     (Deferred){.finish = finish_wgmma, .to = wgmma, .digest = read_operands(wgmma)});
}
