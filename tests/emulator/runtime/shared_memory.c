#include "runtime/shared_memory.h"

#include <string.h>

/* As on a GPU, the first kilobyte of addresses is the system's. */
enum { STATIC_ADDRESS = 1024, ALIGNMENT_BYTES = 1024, GUARD_BYTES = 4096 };

_Alignas(ALIGNMENT_BYTES) unsigned char emulator_dynamic_shared[SHARED_LIMIT_BYTES + GUARD_BYTES];

static struct {
    unsigned char *memory;
    size_t bytes;
    unsigned address;
} fixed, dynamic = {.memory = emulator_dynamic_shared};

void shared_lay_out(const Module *module, size_t dynamic_bytes) {
    fixed.memory = module->static_shared;
    fixed.bytes = module->static_shared_bytes;
    fixed.address = STATIC_ADDRESS + (uintptr_t)fixed.memory % ALIGNMENT_BYTES;
    dynamic.bytes = dynamic_bytes;
    dynamic.address = (fixed.address + fixed.bytes + ALIGNMENT_BYTES - 1) / ALIGNMENT_BYTES * ALIGNMENT_BYTES;
    memset(dynamic.memory + dynamic.bytes, POISON_BYTE, GUARD_BYTES);
}

void shared_poison(void) {
    memset(fixed.memory, POISON_BYTE, fixed.bytes);
    memset(dynamic.memory, POISON_BYTE, dynamic.bytes);
}

void shared_save(unsigned char **copy) {
    *copy = memory_resize(*copy, fixed.bytes + dynamic.bytes, 1);
    memcpy(*copy, fixed.memory, fixed.bytes);
    memcpy(*copy + fixed.bytes, dynamic.memory, dynamic.bytes);
}

void shared_restore(const unsigned char *copy) {
    memcpy(fixed.memory, copy, fixed.bytes);
    memcpy(dynamic.memory, copy + fixed.bytes, dynamic.bytes);
}

void shared_check_guard(void) {
    const unsigned char *guard = dynamic.memory + dynamic.bytes;
    if (guard[0] != POISON_BYTE || memcmp(guard, guard + 1, GUARD_BYTES - 1) != 0)
        emulator_fault("the block wrote past its %zu bytes of dynamic shared memory", dynamic.bytes);
}

static bool holds(const unsigned char *memory, size_t size, const volatile void *pointer, size_t bytes) {
    return bytes <= size && (uintptr_t)pointer - (uintptr_t)memory <= size - bytes;
}

void shared_check(const void *pointer, size_t bytes, size_t alignment, const char *instruction) {
    if (!holds(dynamic.memory, dynamic.bytes, pointer, bytes) && !holds(fixed.memory, fixed.bytes, pointer, bytes))
        emulator_fault("%s outside shared memory", instruction);
    if ((uintptr_t)pointer & (alignment - 1))
        emulator_fault("%s at a misaligned address in shared memory", instruction);
}

void *shared_find(unsigned char *copy, unsigned address, size_t bytes, size_t alignment, const char *instruction) {
    void *pointer = emulator_shared_pointer(address);
    shared_check(pointer, bytes, alignment, instruction);
    if (!copy)
        return pointer;
    return copy + (address < dynamic.address ? address - fixed.address : fixed.bytes + address - dynamic.address);
}

unsigned emulator_shared_address(const volatile void *pointer) {
    return holds(fixed.memory, fixed.bytes, pointer, 0)
               ? fixed.address + (unsigned)((uintptr_t)pointer - (uintptr_t)fixed.memory)
               : dynamic.address + (unsigned)((uintptr_t)pointer - (uintptr_t)dynamic.memory);
}

void *emulator_shared_pointer(unsigned address) {
    return address < dynamic.address ? fixed.memory + (address - fixed.address)
                                     : dynamic.memory + (address - dynamic.address);
}
