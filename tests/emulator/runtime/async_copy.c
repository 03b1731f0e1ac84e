/* cp.async. A copy may land at any time from its start to the wait for it, so it spoils its target at the first of
 * these and fills it at the last. */
#include <string.h>

#include "runtime/scheduler.h"
#include "runtime/shared_memory.h"

void emulator_copy_async(void *to, const void *from, int bytes, int read_bytes) {
    CopyQueue *queue = scheduler_copy_queue();
    shared_check(to, (size_t)bytes, (size_t)bytes, "cp.async");
    if (read_bytes && (uintptr_t)from % (size_t)bytes)
        emulator_fault("cp.async from a misaligned address");
    memset(to, POISON_BYTE, (size_t)bytes);
    ARRAY_PUSH(queue->copies, queue->count, queue->capacity,
               (AsyncCopy){to, from, bytes, read_bytes, queue->open_group});
}

void emulator_copy_commit(void) {
    scheduler_copy_queue()->open_group++;
}

void emulator_copy_wait(int pending_groups) {
    CopyQueue *queue = scheduler_copy_queue();
    size_t landed = 0;
    for (; landed < queue->count && queue->open_group - queue->copies[landed].group > (unsigned)pending_groups;
         landed++) {
        const AsyncCopy *copy = &queue->copies[landed];
        memset(copy->to, 0, (size_t)copy->bytes);
        if (copy->read_bytes)
            memcpy(copy->to, copy->from, (size_t)copy->read_bytes);
    }
    queue->count -= landed;
    if (landed)
        memmove(queue->copies, queue->copies + landed, queue->count * sizeof *queue->copies);
}
