#include "schedule/workers.h"

#include <stdlib.h>
#include <string.h>

#include "schedule/interrupt.h"

/* The grain of deadlines and of the progress line. */
enum { LONGEST_SLEEP_MS = 50 };

bool workers_advance(Workers *workers, Error *error) {
    for (size_t i = 0; i < workers->client_count; i++) {
        if (!gpu_client_advance(&workers->clients[i], error)) {
            workers->no_gpu = workers->clients[i].no_device;
            return false;
        }
    }
    return !workers->compiler || compiler_advance(workers->compiler, error);
}

bool workers_wait(Workers *workers, Error *error) {
    size_t count = workers->compiler ? compiler_watch(workers->compiler, workers->watched) : 0;
    for (size_t i = 0; i < workers->client_count; i++)
        workers->watched[count++] =
            (struct pollfd){.fd = workers->clients[i].child.channel.descriptor, .events = POLLIN};
    poll(workers->watched, count, LONGEST_SLEEP_MS);
    return workers_advance(workers, error);
}

static bool add_client(Workers *workers, GpuClientSettings settings, int index, Error *error) {
    settings.index = index;
    return gpu_client_start(&workers->clients[workers->client_count++], settings, error);
}

static bool await_greetings(Workers *workers, Error *error) {
    for (size_t i = 0; i < workers->client_count; i++)
        while (!workers->clients[i].greeting)
            if (interrupt_requested() ? !interrupt_fail(error) : !workers_wait(workers, error))
                return false;
    return true;
}

static int by_gpu_model(const void *left, const void *right) {
    const GpuClient *a = left, *b = right;
    int order = strcmp(a->device.name, b->device.name);
    return order ? order : a->settings.index - b->settings.index;
}

bool workers_open(Workers *workers, const WorkerSettings *settings, Error *error) {
    *workers = (Workers){.watched = memory_new(settings->compiler.jobs + WORKERS_MAX_GPUS, sizeof *workers->watched)};
    for (size_t i = 0; i == 0 || i < settings->gpu_count; i++)
        if (!add_client(workers, settings->client, settings->gpu_count ? settings->gpus[i] : 0, error))
            return false;
    /* The compiler starts while the GPUs do, but a missing GPU is the more useful thing to be told. */
    Error compiler_error;
    workers->compiler = compiler_create(settings->compiler, &compiler_error);
    if (!await_greetings(workers, error))
        return false;
    if (!workers->compiler) {
        *error = compiler_error;
        return false;
    }
    double present = settings->gpu_count ? 0 : json_number(workers->clients[0].greeting, "device_count", 1);
    for (int index = 1; index < present && index < WORKERS_MAX_GPUS; index++)
        if (!add_client(workers, settings->client, index, error))
            return false;
    if (!await_greetings(workers, error))
        return false;
    qsort(workers->clients, workers->client_count, sizeof(GpuClient), by_gpu_model);
    return true;
}

void workers_close(Workers *workers) {
    for (size_t i = 0; i < workers->client_count; i++)
        child_kill(&workers->clients[i].child);
    compiler_free(workers->compiler);
    for (size_t i = 0; i < workers->client_count; i++)
        gpu_client_stop(&workers->clients[i]);
    free(workers->watched);
    *workers = (Workers){0};
}

size_t workers_gpus_alike(const Workers *workers, size_t first) {
    size_t end = first;
    while (end < workers->client_count &&
           text_equal(workers->clients[end].device.name, workers->clients[first].device.name))
        end++;
    return end - first;
}
