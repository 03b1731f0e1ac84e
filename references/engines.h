/* A plain convolution through cuDNN's graph interface, the only one that offers all of its engines. */
#ifndef TUNEFORK_REFERENCES_ENGINES_H
#define TUNEFORK_REFERENCES_ENGINES_H

#include "references/call.h"

/* Sizes are in the order batch, channels, height, width, whatever the layout. */
typedef struct {
    int64_t input[4], weight[4], output[4], stride[2], padding[2], dilation[2];
    bool channels_last;
    void *x, *filters, *y;
} Geometry;

/* A zeroed Engines is empty. */
typedef struct {
    cudnnBackendDescriptor_t *owned, plans[CALL_ALGORITHM_LIMIT], pointers;
    size_t owned_count, owned_capacity;
} Engines;

/* Adds the best engines that keep to the call's math as its algorithms: possibly none. */
bool engines_prepare(Engines *engines, LibraryCall *call, const Geometry *geometry, Error *error);
bool engines_run(const Engines *engines, const LibraryCall *call, size_t algorithm, Error *error);
void engines_release(Engines *engines);

#endif
