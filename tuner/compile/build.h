/* A plan on its way to being runnable: its units' compiles, and every check that needs no GPU. */
#ifndef TUNEFORK_COMPILE_BUILD_H
#define TUNEFORK_COMPILE_BUILD_H

#include "compile/compiler.h"

/* A zeroed Build is empty. Plan into `plan` with `arena`, then start it. It must not move afterwards. */
typedef struct {
    Arena arena;
    Plan plan;
    bool is_instrumented; /* its sources have the tuner's own additions */
    bool finished;
    /* Once finished: OUTCOME_TIMED means ready to run, with the resources and warnings filled in. */
    Trial trial;
    Digest binary_key; /* of the code and steps: equal keys behave alike. None unless every unit compiled */
    bool missing_file; /* it did not compile for want of a header */
    double compile_s;
    const Compiled **units;
    Compiler *compiler;
    const Device *device;
} Build;

/* What the device's limits rule out is finished at once, and never compiled. */
void build_start(Build *build, Compiler *compiler, const Device *device, bool essential);
/* Whether it has finished, after the compiler advanced. */
bool build_check(Build *build);
/* Waits for that, attending to the compiler alone. */
bool build_await(Build *build, Error *error);
/* Whether its trial is faster than the GPU could do the work that the script states. */
bool build_is_below_floor(const Build *build);
/* That of the nvcc which compiled any of its units; NULL if none did. */
const char *build_nvcc_version(const Build *build);
/* { "plan": ..., "binaries": [path a unit] }: what a GPU worker needs to run it. */
cJSON *build_encode(const Build *build);
/* The second of those alone. */
cJSON *build_encode_binaries(const Build *build);
/* Leaves it empty. */
void build_release(Build *build);

#endif
