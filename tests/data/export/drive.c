/* Launches probe.h against the mock driver: drive N SCALE PRECISION STREAM...
 * A stream of "threads" launches and replays from several threads at once; "refusals" makes calls that must fail.
 * "move" gives x and the workspace other addresses, and "grow" doubles n. */
#include <pthread.h>
#include <stdio.h>

#include "probe.h"

enum { THREADS = 4, LAUNCHES_A_THREAD = 200 };

extern int mock_live_objects;
static probe_handle *handle;
static probe_shape shape;
static probe_precision precision;
static size_t bytes;
static probe_tensors tensors;
static char *workspace = (char *)0x1000000;

static void *launch_many(void *stream) {
    for (int i = 0; i < LAUNCHES_A_THREAD; i++) {
        probe_launch(handle, &shape, precision, &tensors, workspace, bytes, (CUstream)stream);
        probe_replay(handle, (CUgraphExec)7, (CUstream)stream);
    }
    return NULL;
}

static void launch_from_threads(void) {
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, launch_many, (void *)(i + 1));
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

static void try_refusals(void) {
    probe_tensors missing = tensors, misaligned = tensors;
    missing.y = NULL;
    misaligned.x = (const char *)tensors.x + 128;
    printf("refusals %d %d %d %d %d %d %d\n", probe_launch(handle, &shape, precision, &missing, workspace, bytes, 0),
           probe_launch(handle, &shape, precision, &misaligned, workspace, bytes, 0),
           probe_launch(handle, &shape, precision, &tensors, workspace, bytes - 1, 0),
           probe_launch(handle, &shape, precision, &tensors, workspace + 8, bytes, 0),
           probe_launch(handle, &shape, precision, &tensors, NULL, bytes, 0),
           probe_launch(handle, NULL, precision, &tensors, workspace, bytes, 0),
           probe_launch(NULL, &shape, precision, &tensors, workspace, bytes, 0));
}

int main(int count, char **words) {
    shape.n = atoll(words[1]);
    shape.scale = atoll(words[2]);
    precision = (probe_precision)atoi(words[3]);
    tensors.table = (void *)0xa00;
    tensors.x = (void *)0xb00;
    tensors.y = (void *)0xd00;
    CUresult result = probe_load(&handle);
    if (result == CUDA_SUCCESS)
        result = probe_workspace_bytes(handle, &shape, precision, &bytes);
    if (result == CUDA_SUCCESS)
        printf("%s; %zu bytes\n", probe_variant(handle, &shape, precision), bytes);
    for (int i = 4; i < count && result == CUDA_SUCCESS; i++) {
        if (!strcmp(words[i], "threads"))
            launch_from_threads();
        else if (!strcmp(words[i], "refusals"))
            try_refusals();
        else if (!strcmp(words[i], "move")) {
            tensors.x = (const char *)tensors.x + 0x300;
            workspace -= 0x100000;
        } else if (!strcmp(words[i], "grow")) {
            shape.n *= 2;
            result = probe_workspace_bytes(handle, &shape, precision, &bytes);
        } else
            result = probe_launch(handle, &shape, precision, &tensors, workspace, bytes, (CUstream)atol(words[i]));
    }
    probe_unload(handle);
    printf("status %d, %d left\n", result, mock_live_objects);
    return 0;
}
