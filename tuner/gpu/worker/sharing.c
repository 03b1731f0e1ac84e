#include "gpu/worker/sharing.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>

/* Opened for reading, which any user may do. */
static int open_lock(const char uuid[UUID_BYTES], const char *suffix) {
    char digits[2 * UUID_BYTES + 1], path[96];
    for (size_t i = 0; i < UUID_BYTES; i++)
        snprintf(digits + 2 * i, 3, "%02x", (unsigned char)uuid[i]);
    snprintf(path, sizeof path, "/tmp/tunefork-gpu-%s.%s", digits, suffix);
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW);
    return descriptor >= 0 ? descriptor : open(path, O_RDONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0444);
}

static bool lock(int descriptor, int operation) {
    return descriptor < 0 || flock(descriptor, operation) == 0;
}

Sharing sharing_open(const char uuid[UUID_BYTES]) {
    return (Sharing){open_lock(uuid, "lock"), open_lock(uuid, "memory"), false};
}

bool sharing_take_turn(const Sharing *sharing, bool is_shared, bool waits) {
    return lock(sharing->turn_descriptor, (is_shared ? LOCK_SH : LOCK_EX) | (waits ? 0 : LOCK_NB));
}

void sharing_end_turn(const Sharing *sharing) {
    lock(sharing->turn_descriptor, LOCK_UN);
}

void sharing_hold_memory(Sharing *sharing, bool holds) {
    sharing->holds_memory = holds;
    lock(sharing->memory_descriptor, holds ? LOCK_SH : LOCK_UN);
}

bool sharing_has_peers(Sharing *sharing) {
    bool is_alone = lock(sharing->memory_descriptor, LOCK_EX | LOCK_NB);
    sharing_hold_memory(sharing, sharing->holds_memory);
    return !is_alone;
}
