/* Keeps the GPU busy with one graph for the length of a window, while a second thread watches its energy counter. */
#ifndef TUNEFORK_GPU_WORKER_POWER_METER_H
#define TUNEFORK_GPU_WORKER_POWER_METER_H

#include "gpu/energy_window.h"
#include "gpu/worker/gpu.h"

typedef struct {
    CUgraphExec graph;
    size_t repeats; /* launches of the plan that it holds */
    Phase phase;    /* with `entry`, whose fault a fault is */
    size_t entry;
} Load;

/* The window is complete. */
EnergyWindow power_meter_run(Gpu *gpu, const Load *load);

#endif
