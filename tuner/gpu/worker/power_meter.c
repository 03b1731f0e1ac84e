#include "gpu/worker/power_meter.h"

#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "gpu/worker/conditions.h"

/* Graphs queued at once, so that the GPU does not run dry when the host is late. */
enum { IN_FLIGHT = 4 };
/* A quarter of a percent of a window. */
enum { POLL_US = 500 };

/* A reading can take milliseconds, which the thread that feeds the GPU cannot spare. */
typedef struct {
    const Gpu *gpu;
    pthread_mutex_t lock; /* of the rest */
    EnergyWindow window;
    const char *obstacle;
    bool done;
} Watch;

static void *watch_counter(void *context) {
    Watch *watch = context;
    for (bool done = false; !done; usleep(POLL_US)) {
        double total_j = 0, asked_s = clock_now_s();
        const char *obstacle = conditions_energy(watch->gpu, &total_j);
        double at_s = (asked_s + clock_now_s()) / 2;
        pthread_mutex_lock(&watch->lock);
        if (obstacle)
            watch->obstacle = obstacle;
        else if (!watch->done)
            energy_window_note_reading(&watch->window, at_s, total_j);
        done = watch->done;
        pthread_mutex_unlock(&watch->lock);
    }
    return NULL;
}

/* Returns whether the window has ended. What finishes after that is not part of it. */
static bool note_launches(Watch *watch, double total) {
    double now_s = clock_now_s();
    pthread_mutex_lock(&watch->lock);
    if (!watch->done)
        energy_window_note_launches(&watch->window, now_s, total);
    bool done = watch->done = energy_window_is_complete(&watch->window) || energy_window_is_hopeless(&watch->window);
    pthread_mutex_unlock(&watch->lock);
    return done;
}

static void feed(Gpu *gpu, const Load *load, Watch *watch) {
    CUevent ends[IN_FLIGHT];
    for (size_t i = 0; i < IN_FLIGHT; i++)
        CUDA(gpu, cuEventCreate(&ends[i], CU_EVENT_DISABLE_TIMING));
    bool done = false;
    for (size_t queued = 0, finished = 0; !done || finished < queued;) {
        gpu_enter(gpu, load->phase, load->entry);
        for (; !done && queued < finished + IN_FLIGHT; queued++) {
            CUDA(gpu, cuGraphLaunch(load->graph, gpu->stream));
            CUDA(gpu, cuEventRecord(ends[queued % IN_FLIGHT], gpu->stream));
        }
        CUDA(gpu, cuEventSynchronize(ends[finished++ % IN_FLIGHT]));
        done = note_launches(watch, (double)(finished * load->repeats));
    }
    gpu_enter(gpu, PHASE_SUPPORT, 0);
    for (size_t i = 0; i < IN_FLIGHT; i++)
        cuEventDestroy(ends[i]);
}

EnergyWindow power_meter_run(Gpu *gpu, const Load *load) {
    CUDA(gpu, cuGraphUpload(load->graph, gpu->stream));
    gpu_wait(gpu);
    Watch watch = {.gpu = gpu, .lock = PTHREAD_MUTEX_INITIALIZER, .window.started_s = clock_now_s()};
    pthread_t watcher;
    int failure = pthread_create(&watcher, NULL, watch_counter, &watch);
    if (failure)
        gpu_fail(gpu, STATUS_ENVIRONMENT, "cannot start a thread to read the energy counter: %s", strerror(failure));
    feed(gpu, load, &watch);
    pthread_join(watcher, NULL);
    if (!energy_window_is_complete(&watch.window))
        gpu_fail(gpu, STATUS_ENVIRONMENT, "the energy counter has stopped (%s); --objective time works without it",
                 watch.obstacle ? watch.obstacle : "NVML keeps giving one value");
    return watch.window;
}
