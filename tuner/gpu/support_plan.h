/* The GPU worker's own kernels, as compile units like any other: the worker then needs no compiler, and works on
 * every architecture that NVRTC knows. */
#ifndef TUNEFORK_GPU_SUPPORT_PLAN_H
#define TUNEFORK_GPU_SUPPORT_PLAN_H

#include "model/plan.h"

typedef enum {
    SUPPORT_GENERATE,
    SUPPORT_TWIST,
    SUPPORT_PAINT,
    SUPPORT_PAINT_SHARED,
    SUPPORT_PAINT_BANDS,
    SUPPORT_FIND_SCRATCHES,
    SUPPORT_CHECKSUM,
    SUPPORT_SUMMARISE,
    SUPPORT_DEVIATE,
    SUPPORT_FIND_STEPS,
    SUPPORT_COMPARE_ANY,
    SUPPORT_COMPARE_F32,
    SUPPORT_PEEK,
    SUPPORT_FLUSH,
    SUPPORT_OPEN_SAMPLE,
    SUPPORT_CLOSE_SAMPLE,
    SUPPORT_KERNEL_COUNT,
} SupportKernel;

extern const char *const support_kernel_names[SUPPORT_KERNEL_COUNT];

/* It has no steps. Nothing can be measured until it is compiled, so it has several units where there are `jobs` to
 * compile them side by side. */
Plan support_plan(Arena *arena, size_t jobs);

#endif
