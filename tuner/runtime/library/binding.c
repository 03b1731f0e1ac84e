#include <pthread.h>

#include "runtime/launching.h"
#include "runtime/library/graphs.h"
#include "runtime/library/library.h"

struct LoadedDevice {
    CUcontext context;
    launcher_handle *handle;
};

struct Binding {
    LoadedDevice *device;
    pthread_mutex_t lock;
    launcher_call call;
    Graphs graphs;
    int place_count;
    int64_t places[]; /* and then the call's room */
};

static void pop_context(void) {
    cuCtxPopCurrent(&(CUcontext){NULL});
}

CUresult tunefork_load(const launcher_tables *tables, int ordinal, LoadedDevice **device) {
    LoadedDevice *loaded = calloc(1, sizeof *loaded);
    CUdevice card = 0;
    CUresult result = loaded ? cuInit(0) : CUDA_ERROR_OUT_OF_MEMORY;
    if (result == CUDA_SUCCESS)
        result = cuDeviceGet(&card, ordinal);
    if (result == CUDA_SUCCESS)
        result = cuDevicePrimaryCtxRetain(&loaded->context, card);
    if (result == CUDA_SUCCESS)
        result = cuCtxPushCurrent(loaded->context);
    if (result == CUDA_SUCCESS) {
        result = launcher_load_tables(&loaded->handle, tables, cuCtxGetDevice);
        pop_context();
    }
    if (result == CUDA_SUCCESS)
        *device = loaded;
    else
        free(loaded);
    return result;
}

const char *tunefork_tuned_on(const LoadedDevice *device) {
    return launcher_tuned_on(device->handle);
}

void tunefork_hold_turns(LoadedDevice *device, int holds) {
    (holds ? launcher_lock : launcher_unlock)(&device->handle->turns);
}

CUresult tunefork_describe(const launcher_tables *tables, const LoadedDevice *device, const launcher_shape *shape,
                           launcher_precision precision, int64_t *facts) {
    int64_t *values = LAUNCHER_LOCAL(int64_t, tables->most_nodes + 1);
    const launcher_variant_row *variant = NULL;
    for (int64_t gpu = 0; gpu < tables->gpu_count && !variant; gpu++)
        if (!device || gpu == device->handle->gpu)
            variant = launcher_choose(tables, gpu, device ? device->handle->sm_count : tables->gpus[gpu].sm_count,
                                      shape, 1 << precision, values);
    if (!variant)
        return CUDA_ERROR_NOT_SUPPORTED;
    *facts++ = launcher_value(values, variant->scratch_bytes);
    *facts++ = launcher_value(values, variant->prepared_bytes);
    *facts++ = variant->once_count ? (int64_t)launcher_key_of_prepared(tables, variant, values) : 0;
    const launcher_number *number = tables->shapes + variant->first_shape;
    for (int64_t i = 0; i < tables->tensor_count; i++) {
        *facts++ = launcher_prepares_with(tables, variant, LAUNCHER_BASE_TENSORS + i);
        for (int64_t left = 1 + *number; left; left--)
            *facts++ = launcher_value(values, *number++);
    }
    return CUDA_SUCCESS;
}

Binding *tunefork_bind(LoadedDevice *device, const launcher_shape *shape, launcher_precision precision,
                       const uint64_t *addresses, const int64_t *places, int place_count) {
    const launcher_tables *tables = device->handle->tables;
    size_t places_bytes = (size_t)place_count * sizeof *places;
    Binding *binding = malloc(sizeof *binding + places_bytes + launcher_room_bytes(device->handle));
    if (!binding)
        return NULL;
    *binding = (Binding){.device = device, .lock = PTHREAD_MUTEX_INITIALIZER, .place_count = place_count};
    memcpy(binding->places, places, places_bytes);
    if (launcher_begin(&binding->call, binding->places + place_count, device->handle, shape, precision) !=
        CUDA_SUCCESS) {
        free(binding);
        return NULL;
    }
    memcpy(binding->call.bases + LAUNCHER_BASE_TENSORS, addresses, (size_t)tables->tensor_count * sizeof *addresses);
    return binding;
}

void tunefork_unbind(Binding *binding) {
    if (binding->graphs.count && cuCtxPushCurrent(binding->device->context) == CUDA_SUCCESS) {
        graphs_free(&binding->graphs);
        pop_context();
    }
    free(binding);
}

static CUresult queue(const Request *request) {
    Binding *binding = request->binding;
    const launcher_call *call = &binding->call;
    uint64_t *tensors = call->bases + LAUNCHER_BASE_TENSORS;
    call->bases[LAUNCHER_BASE_WORKSPACE] = request->workspace;
    tensors[call->handle->tables->tensor_count] = request->prepared;
    for (int i = 0; i < binding->place_count; i++)
        tensors[binding->places[i]] = request->addresses[i];
    if (request->part == PART_PREPARING)
        return launcher_queue_steps(call, 0, call->variant->once_count, request->stream);
    int64_t first = request->part == PART_PREPARED ? call->variant->once_count : 0;
    return graphs_replay(&binding->graphs, call, first, binding->device->context, request->stream)
               ? CUDA_SUCCESS
               : launcher_queue(call, first, &binding->device->handle->turns, request->stream);
}

CUresult tunefork_queue(const Request *request) {
    CUcontext current = NULL, own = request->binding->device->context;
    CUresult result = cuCtxGetCurrent(&current);
    if (result == CUDA_SUCCESS && current != own)
        result = cuCtxPushCurrent(own);
    if (result != CUDA_SUCCESS)
        return result;
    pthread_mutex_lock(&request->binding->lock);
    result = queue(request);
    pthread_mutex_unlock(&request->binding->lock);
    if (current != own)
        pop_context();
    return result;
}
