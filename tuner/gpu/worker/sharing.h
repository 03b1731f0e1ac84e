/* How the runs on one GPU know of each other: by locks on two files, which the system drops when a worker ends. Where
 * the files cannot be made, runs just do not wait for each other. */
#ifndef TUNEFORK_GPU_WORKER_SHARING_H
#define TUNEFORK_GPU_WORKER_SHARING_H

#include <stdbool.h>

enum { UUID_BYTES = 16 };

typedef struct {
    int turn_descriptor;
    int memory_descriptor; /* all who hold a problem share its lock */
    bool holds_memory;
} Sharing;

/* By the GPU's UUID, so that runs agree whatever CUDA_VISIBLE_DEVICES says. The Python package takes turns too. */
Sharing sharing_open(const char uuid[UUID_BYTES]);
/* False if it would have to wait, and may not. */
bool sharing_take_turn(const Sharing *sharing, bool is_shared, bool waits);
void sharing_end_turn(const Sharing *sharing);
void sharing_hold_memory(Sharing *sharing, bool holds);
/* Whether another worker holds a problem. Ask during a turn, since two who ask at once see each other. */
bool sharing_has_peers(Sharing *sharing);

#endif
