/* Runs the exported batch norm with the driver API alone, at the tuned shape and at another, and checks it. */
#include <math.h>
#include <stdio.h>

#include "batch_norm.h"
#include "tuned.h"

#define CHECK(call) check(call, #call)

static void check(CUresult result, const char *call) {
    if (result != CUDA_SUCCESS) {
        fprintf(stderr, "%s: CUDA error %d\n", call, (int)result);
        exit(1);
    }
}

typedef struct {
    float *host;
    CUdeviceptr device;
} Array;

static Array draw(size_t count, float low, float high) {
    Array array = {(float *)malloc(count * sizeof(float)), 0};
    for (size_t i = 0; i < count; i++)
        array.host[i] = low + (high - low) * (float)rand() / (float)RAND_MAX;
    CHECK(cuMemAlloc(&array.device, count * sizeof(float)));
    CHECK(cuMemcpyHtoD(array.device, array.host, count * sizeof(float)));
    return array;
}

static int run(batch_norm_handle *handle, int64_t n, int64_t c, int64_t side) {
    enum { X, GAMMA, BETA, MEAN, VARIANCE, Y, ARRAY_COUNT };
    batch_norm_shape shape;
    shape.n = n;
    shape.c = c;
    shape.h = shape.w = side;
    shape.relu = 1;
    size_t channels = (size_t)c, plane = (size_t)(side * side), count = (size_t)n * channels * plane, bytes = 0;
    Array arrays[ARRAY_COUNT] = {draw(count, -2, 2),    draw(channels, 0.5F, 2), draw(channels, -1, 1),
                                 draw(channels, -1, 1), draw(channels, 0.5F, 2), draw(count, 7, 8)};
    batch_norm_tensors tensors;
    tensors.x = (void *)arrays[X].device;
    tensors.gamma = (void *)arrays[GAMMA].device;
    tensors.beta = (void *)arrays[BETA].device;
    tensors.mean = (void *)arrays[MEAN].device;
    tensors.variance = (void *)arrays[VARIANCE].device;
    tensors.y = (void *)arrays[Y].device;

    CUdeviceptr workspace = 0;
    CHECK(batch_norm_workspace_bytes(handle, &shape, BATCH_NORM_FP32, &bytes));
    CHECK(cuMemAlloc(&workspace, bytes + 1));
    CHECK(batch_norm_launch(handle, &shape, BATCH_NORM_FP32, &tensors, (void *)workspace, bytes, NULL));
    CHECK(cuMemcpyDtoH(arrays[Y].host, arrays[Y].device, count * sizeof(float)));

    double difference = 0, norm = 0;
    for (size_t i = 0; i < count; i++) {
        size_t channel = i / plane % channels;
        double scale = arrays[GAMMA].host[channel] / sqrt(arrays[VARIANCE].host[channel] + 1e-5);
        double wanted = fmax(0, (arrays[X].host[i] - arrays[MEAN].host[channel]) * scale + arrays[BETA].host[channel]);
        difference += pow(arrays[Y].host[i] - wanted, 2);
        norm += wanted * wanted;
    }
    printf("%s: relative error %.2g\n", batch_norm_variant(handle, &shape, BATCH_NORM_FP32), sqrt(difference / norm));
    for (size_t i = 0; i < ARRAY_COUNT; i++) {
        free(arrays[i].host);
        CHECK(cuMemFree(arrays[i].device));
    }
    CHECK(cuMemFree(workspace));
    return sqrt(difference / norm) <= 5e-6;
}

int main(void) {
    CUdevice device = 0;
    CUcontext context = NULL;
    batch_norm_handle *handle = NULL;
#ifdef TUNED_BLOCK
    printf("the winner has %d threads a block\n", TUNED_BLOCK);
#endif
    CHECK(cuInit(0));
    CHECK(cuDeviceGet(&device, 0));
    CHECK(cuDevicePrimaryCtxRetain(&context, device));
    CHECK(cuCtxSetCurrent(context));
    CHECK(batch_norm_load(&handle));
    int right = run(handle, 10, 1920, 7) & run(handle, 3, 37, 11);
    batch_norm_unload(handle);
    return !right;
}
