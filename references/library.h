/* The cuBLAS and cuDNN calls that references and baselines are made of. The scripts beside this file choose the calls
 * and write their attributes; the GPU worker runs them. */
#ifndef TUNEFORK_REFERENCES_LIBRARY_H
#define TUNEFORK_REFERENCES_LIBRARY_H

#include <cuda.h>

#include "base/json.h"

typedef struct Library Library;
typedef struct LibraryCall LibraryCall;

/* Needs a current context. Each library is started on its first use, so that a replacement worker is ready soon. */
Library *library_create(CUstream stream);
/* Sets "cublas" and "cudnn" to their versions. */
void library_versions(cJSON *object);

/* Binds an operation to its buffers (0 for one left out) and lists the algorithms that can do it: at least one, the
 * likeliest first. Allocates all that running needs. */
LibraryCall *library_prepare(Library *library, const char *operation, const cJSON *attributes,
                             const CUdeviceptr *buffers, size_t buffer_count, Error *error);
size_t library_algorithm_count(const LibraryCall *call);
/* The library, the algorithm and the math mode, for the record. */
Label library_describe(const LibraryCall *call, size_t algorithm);
/* Queues the call on the stream. Once it has run, it can also be captured in a graph. */
bool library_run(LibraryCall *call, size_t algorithm, Error *error);
void library_release(LibraryCall *call);

#endif
