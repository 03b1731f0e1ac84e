/* Allocation never returns NULL: without host memory the process says so and exits, and the journal resumes it. */
#ifndef TUNEFORK_BASE_MEMORY_H
#define TUNEFORK_BASE_MEMORY_H

#include <stddef.h>

#include "base/error.h"

/* Before the declaration of local variables: `release` gets the address of each, however its block is left. A Lua error
 * jumps past it. */
#define SCOPED(release) __attribute__((cleanup(release)))

/* Zeroed; release with free. */
void *memory_new(size_t count, size_t size) __attribute__((returns_nonnull));
void *memory_resize(void *block, size_t count, size_t size) __attribute__((returns_nonnull));
char *memory_string(const char *text) __attribute__((returns_nonnull));
/* For SCOPED: frees what the pointer at `variable` points to. */
void memory_free(void *variable);
/* Returns `items` with room for `needed`, doubling `*capacity` as required. New items are not cleared. */
void *memory_reserve(void *items, size_t *capacity, size_t needed, size_t size);

/* Appends a value to a growing array that is kept as three variables. */
#define ARRAY_PUSH(items, count, capacity, ...)                                                                        \
    ((items) = memory_reserve((items), &(capacity), (count) + 1, sizeof *(items)), (items)[(count)++] = (__VA_ARGS__))

/* Many allocations released together. A zeroed Arena is empty. */
typedef struct {
    struct ArenaBlock *newest;
} Arena;

/* Zeroed, and aligned for any type. */
void *arena_new(Arena *arena, size_t count, size_t size) __attribute__((returns_nonnull));
char *arena_string(Arena *arena, const char *text) __attribute__((returns_nonnull));
char *arena_slice(Arena *arena, const char *text, size_t length) __attribute__((returns_nonnull));
char *arena_format(Arena *arena, const char *format, ...) PRINTF_LIKE(2) __attribute__((returns_nonnull));
void arena_free(Arena *arena);

#endif
