/* Shared memory. The running block's is at fixed addresses; that of a block which has been set aside is in a copy. */
#ifndef TUNEFORK_EMULATOR_SHARED_MEMORY_H
#define TUNEFORK_EMULATOR_SHARED_MEMORY_H

#include "runtime/module.h"

enum { SHARED_LIMIT_BYTES = 227 << 10 };
/* What memory holds before it is written: a NaN in every floating-point type. */
enum { POISON_BYTE = 0xFF };

/* For the blocks of one launch. */
void shared_lay_out(const Module *module, size_t dynamic_bytes);
void shared_poison(void);
/* `copy` is reallocated to fit. */
void shared_save(unsigned char **copy);
void shared_restore(const unsigned char *copy);
/* Faults if the block has written past the end of its dynamic shared memory. */
void shared_check_guard(void);
/* Faults unless the bytes are in shared memory, and start at a multiple of `alignment`. */
void shared_check(const void *pointer, size_t bytes, size_t alignment, const char *instruction);
/* Where the bytes at a shared address are, after the same checks: in `copy`, unless that is NULL. */
void *shared_find(unsigned char *copy, unsigned address, size_t bytes, size_t alignment, const char *instruction);
/* Where TMA and wgmma keep the byte of that address, with a swizzle over rows of `span_bytes`, or none for 16. */
static inline unsigned shared_swizzle(unsigned address, unsigned span_bytes) {
    return address ^ (address >> 3 & (span_bytes - 16));
}

#endif
