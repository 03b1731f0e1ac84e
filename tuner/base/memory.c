#include "base/memory.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A plan or a trial fits one block, so short-lived arenas cost one allocation. */
enum { ARENA_BLOCK_BYTES = 8192 };

struct ArenaBlock {
    struct ArenaBlock *older;
    size_t used_bytes, capacity_bytes;
    max_align_t data[];
};

static _Noreturn void out_of_memory(void) {
    fputs("tune: out of host memory\n", stderr);
    _Exit(STATUS_ENVIRONMENT);
}

static size_t total_bytes(size_t count, size_t size) {
    size_t bytes = 0;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 4)
        out_of_memory();
    return bytes ? bytes : 1;
}

void *memory_new(size_t count, size_t size) {
    void *block = calloc(1, total_bytes(count, size));
    if (!block)
        out_of_memory();
    return block;
}

void *memory_resize(void *block, size_t count, size_t size) {
    void *resized = realloc(block, total_bytes(count, size));
    if (!resized)
        out_of_memory();
    return resized;
}

char *memory_string(const char *text) {
    size_t bytes = strlen(text) + 1;
    return memcpy(memory_new(bytes, 1), text, bytes);
}

void memory_free(void *variable) {
    free(*(void **)variable);
}

void *memory_reserve(void *items, size_t *capacity, size_t needed, size_t size) {
    if (items && needed <= *capacity)
        return items;
    *capacity = needed > 2 * *capacity ? needed + 7 : 2 * *capacity;
    return memory_resize(items, *capacity, size);
}

void *arena_new(Arena *arena, size_t count, size_t size) {
    size_t bytes = (total_bytes(count, size) + sizeof(max_align_t) - 1) / sizeof(max_align_t) * sizeof(max_align_t);
    struct ArenaBlock *block = arena->newest;
    if (!block || block->capacity_bytes - block->used_bytes < bytes) {
        size_t capacity_bytes = bytes > ARENA_BLOCK_BYTES ? bytes : ARENA_BLOCK_BYTES;
        block = memory_new(1, sizeof *block + capacity_bytes);
        block->older = arena->newest;
        block->capacity_bytes = capacity_bytes;
        arena->newest = block;
    }
    char *start = (char *)block->data + block->used_bytes;
    block->used_bytes += bytes;
    return start;
}

char *arena_slice(Arena *arena, const char *text, size_t length) {
    return memcpy(arena_new(arena, length + 1, 1), text, length);
}

char *arena_string(Arena *arena, const char *text) {
    return arena_slice(arena, text, strlen(text));
}

char *arena_format(Arena *arena, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t bytes = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = arena_new(arena, bytes, 1);
    va_start(arguments, format);
    vsnprintf(text, bytes, format, arguments);
    va_end(arguments);
    return text;
}

void arena_free(Arena *arena) {
    while (arena->newest) {
        struct ArenaBlock *older = arena->newest->older;
        free(arena->newest);
        arena->newest = older;
    }
}
