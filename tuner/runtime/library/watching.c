/* Whether a model has changed, at a few nanoseconds a tensor. See python/watch.py.in. */
#include "runtime/library/library.h"

uint64_t tunefork_change_count, tunefork_changes[NOTED_CHANGES];

bool tunefork_is_unchanged(const uint64_t *spans) {
    for (; spans[0]; spans += 2 + spans[1]) {
        const uint64_t *now = (const uint64_t *)spans[0];
        if (spans[1] == 1 ? *now != spans[2] : memcmp(now, spans + 2, spans[1] * sizeof *now) != 0)
            return false;
    }
    return true;
}

int tunefork_note_change(int event, void *dictionary, void *key, void *value) {
    (void)event, (void)key, (void)value;
    tunefork_changes[tunefork_change_count++ % NOTED_CHANGES] = (uintptr_t)dictionary;
    return 0;
}
