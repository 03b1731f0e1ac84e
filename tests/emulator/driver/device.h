/* The device that the emulator claims to be. */
#ifndef TUNEFORK_EMULATOR_DEVICE_H
#define TUNEFORK_EMULATOR_DEVICE_H

enum { DEVICE_THREADS_PER_SM = 1024, DEVICE_BLOCKS_PER_SM = 16 };
#define DEVICE_MEMORY_BYTES ((size_t)8 << 30)

typedef struct {
    int arch, shared_bytes_per_sm, shared_bytes_per_block, sm_count;
} EmulatedDevice;

/* cuInit sets it, from TUNEFORK_EMULATED_ARCH and TUNEFORK_EMULATED_SMS. */
extern EmulatedDevice emulated_device;

#endif
