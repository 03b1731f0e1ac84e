/* The device that the emulator claims to be. */
#ifndef TUNEFORK_EMULATOR_DEVICE_H
#define TUNEFORK_EMULATOR_DEVICE_H

/* So few that a persistent kernel takes several turns at a tiny shape, and an odd number. */
enum { DEVICE_SM_COUNT = 3, DEVICE_THREADS_PER_SM = 1024, DEVICE_BLOCKS_PER_SM = 16 };
#define DEVICE_MEMORY_BYTES ((size_t)8 << 30)

typedef struct {
    int arch, shared_bytes_per_sm, shared_bytes_per_block;
} EmulatedDevice;

/* The one that TUNEFORK_EMULATED_ARCH names, by default sm_80; NULL if it names none. */
const EmulatedDevice *device_emulated(void);

#endif
