/* All the workers of a run, the compile pool and one station a GPU, and the one place that waits for them. */
#ifndef TUNEFORK_SCHEDULE_RIG_H
#define TUNEFORK_SCHEDULE_RIG_H

#include "compile/compiler.h"
#include "gpu/station.h"

enum { RIG_MAX_GPUS = 64 };

typedef struct {
    int gpus[RIG_MAX_GPUS];
    size_t gpu_count; /* 0 for all that there are */
    CompilerSettings compiler;
    StationSettings station;
} RigSettings;

typedef struct {
    Compiler *compiler;
    /* GPUs of one model are next to each other. */
    Station stations[RIG_MAX_GPUS];
    size_t station_count;
    bool no_gpu; /* why it failed to open: no driver, or no device */
    struct pollfd *watched;
} Rig;

/* Returns once every GPU has answered. Close it even after a failure. */
bool rig_open(Rig *rig, const RigSettings *settings, Error *error);
void rig_close(Rig *rig);
/* How many stations, from `first` on, are of that one's model. */
size_t rig_model_size(const Rig *rig, size_t first);

/* Lets every worker's supervisor do what is due, without waiting. */
bool rig_advance(Rig *rig, Error *error);
/* Sleeps until a worker has something to say, or for as long as deadlines allow, and then advances. */
bool rig_wait(Rig *rig, Error *error);

#endif
