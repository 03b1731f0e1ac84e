#include "gpu/worker/conditions.h"

#include <dlfcn.h>
#include <stdio.h>

#include "base/clock.h"

/* NVML comes with the driver but its header does not, so the few calls used are declared here. Zero is success. */
typedef struct {
    void *device;
    int (*driver_version)(char *text, unsigned bytes);
    int (*clock)(void *device, int which, unsigned *mhz);
    int (*throttling)(void *device, unsigned long long *reasons);
    int (*processes)(void *device, unsigned *count, void *details);
    int (*energy)(void *device, unsigned long long *millijoules); /* may be NULL */
} Nvml;

enum { NVML_CLOCK_SM = 1, NVML_NOT_SUPPORTED = 3, NVML_NO_PERMISSION = 4 };
static const double LOOK_INTERVAL_S = 0.05;

static bool find(void *library, const char *name, void *function) {
    *(void **)function = library ? dlsym(library, name) : NULL;
    return *(void **)function != NULL;
}

static const Nvml *nvml_for(const Gpu *gpu) {
    static Nvml nvml;
    static bool tried;
    if (!tried) {
        tried = true;
        void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
        int (*start)(void) = NULL, (*by_bus)(const char *, void **) = NULL;
        if (!find(library, "nvmlInit_v2", &start) || !find(library, "nvmlDeviceGetHandleByPciBusId_v2", &by_bus) ||
            !find(library, "nvmlSystemGetDriverVersion", &nvml.driver_version) ||
            !find(library, "nvmlDeviceGetClockInfo", &nvml.clock) ||
            !find(library, "nvmlDeviceGetCurrentClocksThrottleReasons", &nvml.throttling) ||
            !find(library, "nvmlDeviceGetComputeRunningProcesses_v3", &nvml.processes) || start() != 0 ||
            by_bus(gpu->bus_id, &nvml.device) != 0)
            nvml.device = NULL;
        find(library, "nvmlDeviceGetTotalEnergyConsumption", &nvml.energy);
    }
    return nvml.device ? &nvml : NULL;
}

Label conditions_driver(const Gpu *gpu) {
    const Nvml *nvml = nvml_for(gpu);
    Label label;
    if (nvml && nvml->driver_version(label.text, sizeof label.text) == 0)
        return label;
    int version = 0;
    cuDriverGetVersion(&version);
    snprintf(label.text, sizeof label.text, "CUDA %d.%d", version / 1000, version % 1000 / 10);
    return label;
}

const char *conditions_energy(const Gpu *gpu, double *total_j) {
    const Nvml *nvml = nvml_for(gpu);
    if (!nvml || !nvml->energy)
        return "NVML (libnvidia-ml.so.1) is missing, or does not show this GPU";
    unsigned long long millijoules = 0;
    int result = nvml->energy(nvml->device, &millijoules);
    *total_j = (double)millijoules / 1000;
    if (result == NVML_NO_PERMISSION)
        return "this user is not permitted to read NVML's energy counter";
    if (result == NVML_NOT_SUPPORTED || (result == 0 && !millijoules))
        return "NVML has no energy counter for it";
    return result == 0 ? NULL : "NVML fails to read its energy counter";
}

void conditions_observe(Conditions *conditions, const Gpu *gpu) {
    const Nvml *nvml = nvml_for(gpu);
    unsigned clock_mhz = 0, processes = 0;
    unsigned long long reasons = 0;
    if (!nvml || clock_now_s() - conditions->last_seen_s < LOOK_INTERVAL_S ||
        nvml->clock(nvml->device, NVML_CLOCK_SM, &clock_mhz) != 0)
        return;
    if (!conditions->lowest_clock_mhz || clock_mhz < conditions->lowest_clock_mhz)
        conditions->lowest_clock_mhz = clock_mhz;
    if (clock_mhz > conditions->highest_clock_mhz)
        conditions->highest_clock_mhz = clock_mhz;
    if (nvml->throttling(nvml->device, &reasons) == 0)
        conditions->throttling |= reasons;
    /* Given no room for details, it answers with their number. */
    nvml->processes(nvml->device, &processes, NULL);
    if (processes > conditions->most_processes)
        conditions->most_processes = processes;
    conditions->last_seen_s = clock_now_s();
}

cJSON *conditions_encode(const Conditions *conditions) {
    static const struct {
        unsigned long long bits;
        const char *cause;
    } causes[] = {{0x4, "power cap"}, {0x8, "hardware slowdown"}, {0x60, "temperature"}, {0x80, "power brake"}};
    cJSON *json = cJSON_CreateObject();
    if (!conditions->highest_clock_mhz)
        return json;
    json_set_integers(json, "sm_clock_mhz",
                      (const int64_t[]){conditions->lowest_clock_mhz, conditions->highest_clock_mhz}, 2);
    cJSON *throttling = json_set(json, "throttling", cJSON_CreateArray());
    for (size_t i = 0; i < COUNT_OF(causes); i++)
        if (conditions->throttling & causes[i].bits)
            json_push(throttling, cJSON_CreateString(causes[i].cause));
    json_set_integer(json, "other_processes", conditions->most_processes ? conditions->most_processes - 1 : 0);
    return json;
}
