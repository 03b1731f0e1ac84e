/* What a kernel that was compiled for the host shares with the runtime that runs it. Read both as C and as C++. */
#ifndef TUNEFORK_EMULATOR_H
#define TUNEFORK_EMULATOR_H

#ifdef __cplusplus
extern "C" {
#else
#include <stdbool.h>
#endif

typedef struct {
    int kind; /* a PassedKind */
    int bytes;
} EmulatorParameter;

typedef struct {
    const char *name;
    /* Runs one thread. */
    void (*run)(const void *const *arguments);
    int parameter_count;
    const EmulatorParameter *parameters;
} EmulatorKernel;

typedef struct {
    const char *name;
    const volatile void *address;
    unsigned long bytes;
} EmulatorSymbol;

/* A module exports these two lists, each of which ends with a NULL name. */
extern const EmulatorKernel emulator_kernels[] __attribute__((visibility("default")));
extern const EmulatorSymbol emulator_symbols[] __attribute__((visibility("default")));

/* In the order of the kernels' Operand. */
typedef enum { EMULATOR_TF32, EMULATOR_FP16, EMULATOR_BF16 } EmulatorOperand;

/* Ends the launch as a fault of the running thread. */
__attribute__((noreturn, format(printf, 1, 2))) void emulator_fault(const char *format, ...);

/* Lets every other thread that can run go first. */
void emulator_sleep(void);
/* Says that the thread has found a value unchanged. One that keeps saying so is spinning, and sleeps. */
void emulator_poll(void);
long long emulator_clock(void);

/* A barrier among `threads` threads, or with 0 among all that have not ended. Returns how many passed `predicate`. */
int emulator_barrier(int id, int threads, bool predicate);
void emulator_barrier_arrive(int id, int threads);

int emulator_lane(void);
/* Each of these waits for the lanes of `mask` that have not ended. */
void emulator_sync_warp(unsigned mask);
unsigned long long emulator_shuffle(unsigned mask, unsigned long long value, int source_lane);
/* Fills in the value of each lane that took part, and returns their mask. */
unsigned emulator_gather(unsigned mask, unsigned long long value, unsigned long long values[32]);

/* As mma.sync m16n8 with 32 bytes of K, and ldmatrix for 1, 2 or 4 matrices. */
void emulator_mma(EmulatorOperand type, float d[4], const unsigned a[4], const unsigned b[2]);
void emulator_load_matrices(unsigned *words, int count, bool transposed, const void *row);
/* As wgmma, for one warp's 16 rows. `a` is given in words, unless they are NULL. */
void emulator_wgmma(EmulatorOperand type, float *d, int columns, const unsigned a_words[4], unsigned long long a,
                    unsigned long long b, bool b_is_transposed, bool accumulate);

/* Each thread has a queue for each kind of asynchronous instruction, in which it commits and waits for groups. */
typedef enum { EMULATOR_COPIES, EMULATOR_STORES, EMULATOR_PRODUCTS, EMULATOR_QUEUE_COUNT } EmulatorQueue;
void emulator_commit(EmulatorQueue kind);
void emulator_wait(EmulatorQueue kind, int pending_groups);
/* As cp.async, which reads `read_bytes` and writes zeros after them. */
void emulator_copy_async(void *to, const void *from, int bytes, int read_bytes);

unsigned emulator_cluster_rank(void);
void emulator_cluster_arrive(void);
void emulator_cluster_wait(void);
/* The addresses below are the running block's, or this function's for any block of the cluster. */
unsigned emulator_cluster_address(unsigned address, unsigned rank);
void emulator_cluster_load(void *to, unsigned from, unsigned bytes);
void emulator_cluster_store(unsigned to, const void *from, unsigned bytes);

void emulator_mbarrier_init(unsigned address, unsigned arrivals);
void emulator_mbarrier_arrive(unsigned address, unsigned expected_bytes);
void emulator_mbarrier_wait(unsigned address, unsigned parity);
/* Copies to shared memory, and counts the bytes on an mbarrier of the same block. */
void emulator_transfer(unsigned to, const void *from, unsigned bytes, unsigned barrier);
/* A bulk copy that lands in each block whose bit is set in `ranks`, or with none set in the running block. */
void emulator_bulk_load(unsigned to, const void *from, unsigned bytes, unsigned barrier, unsigned ranks);
void emulator_tma_load(unsigned to, const void *map, int dimensions, const int *corner, unsigned barrier,
                       unsigned ranks);
void emulator_tma_store(const void *map, int dimensions, const int *corner, unsigned from);

extern unsigned char emulator_dynamic_shared[];
unsigned emulator_shared_address(const volatile void *pointer);
void *emulator_shared_pointer(unsigned address);

/* Without branches, since products spend much of their time here. A subnormal number is read as if it had a leading
 * one, which is then taken away. */
static inline float emulator_from_f16(unsigned short bits) {
    unsigned magnitude = bits & 0x7FFFU, if_subnormal = 0U - (magnitude < 0x400),
             if_special = 0U - (magnitude >= 0x7C00);
    union {
        unsigned bits;
        float value;
    } wide = {(magnitude << 13) + 0x38000000 + (if_subnormal & 0x800000) + (if_special & 0x38000000)},
      leading_one = {if_subnormal & 0x38800000};
    wide.value -= leading_one.value;
    wide.bits |= (bits & 0x8000U) << 16;
    return wide.value;
}

/* Both round to nearest, and ties to even. */
unsigned short emulator_to_f16(double value);
unsigned short emulator_to_bf16(double value);

#ifdef __cplusplus
}
#endif

#endif
