/* Groups of asynchronous instructions, and cp.async. A copy may land at any time from its start to the wait for it, so
 * it spoils its target at the first of these and fills it at the last. */
#include <string.h>

#include "runtime/grid.h"
#include "runtime/shared_memory.h"

void deferred_add(EmulatorQueue kind, Deferred deferred) {
    DeferredQueue *queue = &running_thread()->queues[kind];
    deferred.group = queue->open_group;
    ARRAY_PUSH(queue->items, queue->count, queue->capacity, deferred);
}

void emulator_commit(EmulatorQueue kind) {
    running_thread()->queues[kind].open_group++;
}

void emulator_wait(EmulatorQueue kind, int pending_groups) {
    DeferredQueue *queue = &running_thread()->queues[kind];
    size_t done = 0;
    for (; done < queue->count && queue->open_group - queue->items[done].group > (unsigned)pending_groups; done++)
        queue->items[done].finish(&queue->items[done]);
    queue->count -= done;
    if (done)
        memmove(queue->items, queue->items + done, queue->count * sizeof *queue->items);
}

static void finish_copy(const Deferred *copy) {
    memset(copy->to, 0, copy->bytes);
    if (copy->read_bytes)
        memcpy(copy->to, copy->from, copy->read_bytes);
}

void emulator_copy_async(void *to, const void *from, int bytes, int read_bytes) {
    Deferred copy = {.finish = finish_copy, .to = to, .from = from, .bytes = bytes, .read_bytes = read_bytes};
    shared_check(to, copy.bytes, copy.bytes, "cp.async");
    if (read_bytes && (uintptr_t)from % copy.bytes)
        emulator_fault("cp.async from a misaligned address");
    memset(to, POISON_BYTE, copy.bytes);
    deferred_add(EMULATOR_COPIES, copy);
}
