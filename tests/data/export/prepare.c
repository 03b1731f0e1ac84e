/* Launches packed.h against the mock driver, with and without what it prepares, and prints each status. */
#include <stdio.h>

#include "packed.h"

int main(void) {
    packed_handle *handle;
    packed_shape shape = {.m = 3, .n = 32}, taller = {.m = 5, .n = 32}, wider = {.m = 3, .n = 48};
    packed_tensors weights = {.weight = (void *)0xa00}, all = {(void *)0xa00, (void *)0xb00, (void *)0xc00}, none = {0};
    packed_prepared prepared;
    void *workspace = (void *)0xd00, *memory = (void *)0xe00;
    size_t bytes = 0, prepared_bytes = 0;
    if (packed_load(&handle) || packed_workspace_bytes(handle, &shape, PACKED_FP32, &bytes) ||
        packed_prepared_bytes(handle, &shape, PACKED_FP32, &prepared_bytes))
        return 1;
    printf("%zu and %zu bytes\n", bytes, prepared_bytes);
    printf("whole %d\n", packed_launch(handle, &shape, PACKED_FP32, &all, workspace, bytes, 0));
    printf("no workspace %d\n", packed_launch(handle, &shape, PACKED_FP32, &all, NULL, bytes, 0));
    printf("no weight %d\n", packed_prepare(handle, &shape, PACKED_FP32, &none, memory, bytes, 0, &prepared));
    printf("after that %d\n", packed_launch_prepared(handle, &shape, PACKED_FP32, &all, &prepared, NULL, 0, 0));
    printf("prepare %d\n", packed_prepare(handle, &shape, PACKED_FP32, &weights, memory, bytes, 0, &prepared));
    printf("same %d\n", packed_launch_prepared(handle, &shape, PACKED_FP32, &all, &prepared, NULL, 0, 0));
    printf("whole %d\n", packed_launch(handle, &shape, PACKED_FP32, &all, workspace, bytes, 0));
    printf("taller %d\n", packed_launch_prepared(handle, &taller, PACKED_FP32, &all, &prepared, NULL, 0, 0));
    printf("wider %d\n", packed_launch_prepared(handle, &wider, PACKED_FP32, &all, &prepared, NULL, 0, 0));
    packed_unload(handle);
    return 0;
}
