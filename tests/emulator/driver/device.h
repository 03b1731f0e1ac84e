/* The device that the emulator claims to be. */
#ifndef TUNEFORK_EMULATOR_DEVICE_H
#define TUNEFORK_EMULATOR_DEVICE_H

/* So few that a persistent kernel takes several turns at a tiny shape, and an odd number. */
enum { DEVICE_SM_COUNT = 3, DEVICE_THREADS_PER_SM = 1024, DEVICE_BLOCKS_PER_SM = 16 };
enum { DEVICE_SHARED_BYTES_PER_SM = 164 << 10, DEVICE_RESERVED_SHARED_BYTES = 1 << 10 };
#define DEVICE_MEMORY_BYTES ((size_t)8 << 30)

#endif
