#include "model/device.h"

#include <math.h>
#include <stddef.h>
#include <stdio.h>

#define FIELD(name)                                                                                                    \
    { #name, offsetof(Device, name) }
static const struct {
    const char *key;
    size_t offset;
} fields[] = {
    FIELD(arch),
    FIELD(sm_count),
    FIELD(warp_size),
    FIELD(max_threads_per_block),
    FIELD(max_threads_per_sm),
    FIELD(registers_per_sm),
    FIELD(max_shared_bytes),
    FIELD(shared_bytes_per_sm),
    FIELD(l2_bytes),
    FIELD(memory_bytes),
    FIELD(clock_khz),
    FIELD(memory_bytes_per_second),
};

/* One GPU of each architecture, from NVIDIA's datasheets. The rates are dense operations of one SM in one clock. */
static const struct Architecture {
    int64_t arch;
    const char *example;
    int64_t sm_count, threads_per_sm, shared_kilobytes_per_sm, l2_megabytes, memory_gigabytes, clock_mhz,
        gigabytes_per_second;
    double rates[WORK_UNIT_COUNT];
} architectures[] = {
    {75, "T4", 40, 1024, 64, 4, 16, 1590, 320, {128, 4, 1024, 1024}},
    {80, "A100", 108, 2048, 164, 40, 80, 1410, 2039, {128, 128, 1024, 2048}},
    {86, "A10", 72, 1536, 100, 6, 24, 1695, 600, {256, 4, 512, 1024}},
    {89, "L40S", 142, 1536, 100, 96, 48, 2520, 864, {256, 4, 512, 1024}},
    {90, "H100", 132, 2048, 228, 50, 80, 1980, 3352, {256, 256, 2048, 4096}},
    {100, "B200", 148, 2048, 228, 126, 180, 1965, 7680, {256, 128, 4096, 8192}},
    {120, "RTX 5090", 170, 1536, 100, 96, 32, 2407, 1792, {256, 4, 512, 1024}},
};

static const struct Architecture *find_architecture(int64_t arch) {
    for (size_t i = 0; i < COUNT_OF(architectures); i++)
        if (architectures[i].arch == arch)
            return &architectures[i];
    return NULL;
}

cJSON *device_encode(const Device *device) {
    cJSON *json = cJSON_CreateObject();
    json_set_string(json, "name", device->name);
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        json_set_integer(json, fields[i].key, *(const int64_t *)((const char *)device + fields[i].offset));
    return json;
}

void device_decode(Decoder *decoder, const cJSON *json, Device *device) {
    *device = (Device){0};
    snprintf(device->name, sizeof device->name, "%s", decode_string(decoder, json, "name"));
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        *(int64_t *)((char *)device + fields[i].offset) = decode_size(decoder, json, fields[i].key);
}

bool device_typical(const char *arch_name, Device *device, Error *error) {
    SCOPED(text_free) Text known = {0};
    for (size_t i = 0; i < COUNT_OF(architectures); i++) {
        const struct Architecture *it = &architectures[i];
        *device = (Device){
            .arch = it->arch,
            .sm_count = it->sm_count,
            .warp_size = 32,
            .max_threads_per_block = 1024,
            .max_threads_per_sm = it->threads_per_sm,
            .registers_per_sm = 65536,
            /* From sm_80 on, the driver keeps a kilobyte of each block's share. */
            .max_shared_bytes = (it->shared_kilobytes_per_sm - (it->arch >= 80)) << 10,
            .shared_bytes_per_sm = it->shared_kilobytes_per_sm << 10,
            .l2_bytes = it->l2_megabytes << 20,
            .memory_bytes = it->memory_gigabytes << 30,
            .clock_khz = it->clock_mhz * 1000,
            .memory_bytes_per_second = it->gigabytes_per_second * 1000000000,
        };
        snprintf(device->name, sizeof device->name, "a typical %s", it->example);
        char plain[16];
        snprintf(plain, sizeof plain, "sm_%d", (int)it->arch);
        if (text_equal(arch_name, plain) || text_equal(arch_name, plain + 3) ||
            text_equal(arch_name, device_target(device).text))
            return true;
        text_add_item(&known, plain);
    }
    return error_set(error, STATUS_BAD_INPUT, "unknown architecture '%s'; known: %s", arch_name, text_string(&known));
}

Device device_resembling(int64_t arch) {
    size_t nearest = 0;
    while (nearest + 1 < COUNT_OF(architectures) && architectures[nearest + 1].arch <= arch)
        nearest++;
    Device device;
    device_typical(device_target(&(Device){.arch = architectures[nearest].arch}).text, &device, &(Error){0});
    device.arch = arch;
    return device;
}

Label device_target(const Device *device) {
    Label label;
    snprintf(label.text, sizeof label.text, "sm_%d%s", (int)device->arch, device->arch >= 90 ? "a" : "");
    return label;
}

static bool within(Text *why, const char *what, double asked, int64_t limit) {
    if (asked > (double)limit)
        text_format(why, "%.0f %s exceed the device's limit of %lld", asked, what, (long long)limit);
    return asked <= (double)limit;
}

static double volume(const int64_t extent[3]) {
    return (double)extent[0] * (double)extent[1] * (double)extent[2];
}

static bool accepts_launch(const Device *device, const Step *step, Text *why) {
    /* The same on every architecture that has the feature; clusters above 8 are opted into. */
    enum { MAX_BLOCK_Z = 64, MAX_GRID_YZ = 65535, MAX_CLUSTER = 16 };
    if (!within(why, "threads a block", volume(step->block), device->max_threads_per_block) ||
        !within(why, "threads in a block's z", (double)step->block[2], MAX_BLOCK_Z) ||
        !within(why, "blocks in the grid's x", (double)step->grid[0], INT32_MAX) ||
        !within(why, "blocks in the grid's y or z", fmax((double)step->grid[1], (double)step->grid[2]), MAX_GRID_YZ) ||
        !within(why, "blocks a cluster", volume(step->cluster), device->arch >= 90 ? MAX_CLUSTER : 1) ||
        !within(why, "bytes of shared memory a block", (double)step->shared_bytes, device->max_shared_bytes))
        return false;
    const char *objection = step->dependent && device->arch < 90 ? "a dependent launch needs sm_90 or later" : NULL;
    for (size_t i = 0; i < 3; i++)
        if (step->cluster[i] < 1 || step->grid[i] % step->cluster[i])
            objection = "the grid is not a whole number of clusters";
    for (size_t i = 0; i < step->argument_count; i++)
        if (step->arguments[i].kind == ARGUMENT_TENSOR_MAP && device->arch < 90)
            objection = "a tensor map needs sm_90 or later";
    if (objection)
        text_add(why, objection);
    return !objection;
}

bool device_accepts(const Device *device, const Plan *plan, Text *why) {
    if (plan->rejection) {
        text_add(why, plan->rejection);
        return false;
    }
    double scratch_bytes = 0;
    for (size_t i = 0; i < plan->scratch_count; i++)
        scratch_bytes += (double)plan->scratch_bytes[i];
    for (size_t i = 0; i < plan->step_count; i++)
        if (plan->steps[i].kind == STEP_LAUNCH && !accepts_launch(device, &plan->steps[i], why))
            return false;
    return within(why, "bytes of scratch memory", scratch_bytes, device->memory_bytes);
}

double device_floor_ns(const Device *device, const Work *work) {
    const struct Architecture *known = find_architecture(device->arch);
    double per_second =
        known ? known->rates[work->unit] * (double)device->sm_count * (double)device->clock_khz * 1e3 : 0;
    double compute_s = per_second > 0 ? work->flops / per_second : 0;
    double memory_s = device->memory_bytes_per_second ? work->bytes / (double)device->memory_bytes_per_second : 0;
    return 1e9 * fmax(compute_s, memory_s);
}

double device_impossible_ns(const Device *device, const Work *work) {
    /* Boost clocks can pass the peak that the driver states, by a tenth on some boards. */
    const double margin = 0.85;
    Work uncached = *work;
    uncached.bytes = fmax(0, work->bytes - (double)device->l2_bytes);
    return margin * device_floor_ns(device, &uncached);
}
