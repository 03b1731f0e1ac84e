/* Linked into every program of the GPU suite, so that none can pass without a GPU: it ends as skipped before main, or
 * as failed when TUNEFORK_REQUIRE_GPU is set. */
#include <stdio.h>
#include <stdlib.h>

#include "support/run.h"

/* The SKIP_RETURN_CODE that ctest is given. */
enum { SKIPPED = 77 };

__attribute__((constructor)) static void require_gpu(void) {
    if (gpu_is_present())
        return;
    bool required = getenv("TUNEFORK_REQUIRE_GPU") != NULL;
    fprintf(stderr, "%s: this test needs an NVIDIA GPU and its driver\n", required ? "failed" : "skipped");
    exit(required ? EXIT_FAILURE : SKIPPED);
}
