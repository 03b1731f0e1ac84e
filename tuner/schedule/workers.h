/* All the workers of a run, the compile pool and one client a GPU, and the one place that waits for them. */
#ifndef TUNEFORK_SCHEDULE_WORKERS_H
#define TUNEFORK_SCHEDULE_WORKERS_H

#include "compile/compiler.h"
#include "gpu/gpu_client.h"

enum { WORKERS_MAX_GPUS = 64 };

typedef struct {
    int gpus[WORKERS_MAX_GPUS];
    size_t gpu_count; /* 0 for all that there are */
    CompilerSettings compiler;
    GpuClientSettings client;
} WorkerSettings;

typedef struct {
    Compiler *compiler;
    /* GPUs of one model are next to each other. */
    GpuClient clients[WORKERS_MAX_GPUS];
    size_t client_count;
    bool no_gpu;                    /* why it failed to open: no driver, or no device */
    double vetting_s, sanitizing_s; /* so far; the first includes the second */
    struct pollfd *watched;
} Workers;

/* Returns once every GPU has answered. Close it even after a failure. */
bool workers_open(Workers *workers, const WorkerSettings *settings, Error *error);
void workers_close(Workers *workers);
/* How many clients, from `first` on, have that one's model of GPU. */
size_t workers_gpus_alike(const Workers *workers, size_t first);

/* Lets every worker's supervisor do what is due, without waiting. */
bool workers_advance(Workers *workers, Error *error);
/* Sleeps until a worker has something to say, or for as long as deadlines allow, and then advances. */
bool workers_wait(Workers *workers, Error *error);

#endif
