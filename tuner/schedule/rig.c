#include "schedule/rig.h"

#include <stdlib.h>
#include <string.h>

#include "schedule/interrupt.h"

/* The grain of deadlines and of the progress line. */
enum { LONGEST_SLEEP_MS = 50 };

bool rig_advance(Rig *rig, Error *error) {
    for (size_t i = 0; i < rig->station_count; i++) {
        if (!station_advance(&rig->stations[i], error)) {
            rig->no_gpu = rig->stations[i].no_device;
            return false;
        }
    }
    return !rig->compiler || compiler_advance(rig->compiler, error);
}

bool rig_wait(Rig *rig, Error *error) {
    size_t count = rig->compiler ? compiler_watch(rig->compiler, rig->watched) : 0;
    for (size_t i = 0; i < rig->station_count; i++)
        rig->watched[count++] = (struct pollfd){.fd = rig->stations[i].child.channel.descriptor, .events = POLLIN};
    poll(rig->watched, count, LONGEST_SLEEP_MS);
    return rig_advance(rig, error);
}

static bool add_station(Rig *rig, StationSettings settings, int index, Error *error) {
    settings.index = index;
    return station_start(&rig->stations[rig->station_count++], settings, error);
}

static bool await_greetings(Rig *rig, Error *error) {
    for (size_t i = 0; i < rig->station_count; i++)
        while (!rig->stations[i].greeting)
            if (interrupt_requested() ? !interrupt_fail(error) : !rig_wait(rig, error))
                return false;
    return true;
}

static int by_model(const void *left, const void *right) {
    const Station *a = left, *b = right;
    int order = strcmp(a->device.name, b->device.name);
    return order ? order : a->settings.index - b->settings.index;
}

bool rig_open(Rig *rig, const RigSettings *settings, Error *error) {
    *rig = (Rig){.watched = memory_new(settings->compiler.jobs + RIG_MAX_GPUS, sizeof *rig->watched)};
    for (size_t i = 0; i == 0 || i < settings->gpu_count; i++)
        if (!add_station(rig, settings->station, settings->gpu_count ? settings->gpus[i] : 0, error))
            return false;
    /* The compiler starts while the GPUs do, but a missing GPU is the more useful thing to be told. */
    Error compiler_error;
    rig->compiler = compiler_create(settings->compiler, &compiler_error);
    if (!await_greetings(rig, error))
        return false;
    if (!rig->compiler) {
        *error = compiler_error;
        return false;
    }
    double present = settings->gpu_count ? 0 : json_number(rig->stations[0].greeting, "device_count", 1);
    for (int index = 1; index < present && index < RIG_MAX_GPUS; index++)
        if (!add_station(rig, settings->station, index, error))
            return false;
    if (!await_greetings(rig, error))
        return false;
    qsort(rig->stations, rig->station_count, sizeof(Station), by_model);
    return true;
}

void rig_close(Rig *rig) {
    for (size_t i = 0; i < rig->station_count; i++)
        station_stop(&rig->stations[i]);
    compiler_free(rig->compiler);
    free(rig->watched);
    *rig = (Rig){0};
}

size_t rig_model_size(const Rig *rig, size_t first) {
    size_t end = first;
    while (end < rig->station_count && text_equal(rig->stations[end].device.name, rig->stations[first].device.name))
        end++;
    return end - first;
}
