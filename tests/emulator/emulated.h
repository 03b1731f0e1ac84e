/* Runs `tune` on the emulator. Its runs are judged like those on a GPU. */
#ifndef TUNEFORK_EMULATOR_EMULATED_H
#define TUNEFORK_EMULATOR_EMULATED_H

#include "gpu/suite.h"

/* The result has the trials of all the test's runs of that task. */
static inline Tuned emulated_tune(const char *arch, const char *space, const char *task, const char *options,
                                  int status) {
    test_setenv("TUNEFORK_GPU_WORKER", test_program("emulator_gpu_worker"));
    test_setenv("TUNEFORK_COMPILE_WORKER", test_program("emulator_compile_worker"));
    test_setenv("TUNEFORK_EMULATED_ARCH", arch);
    const char *usual = "--cold-start --jobs 1 --kernel-timeout 2m --compile-timeout 2m --device-timeout 5m";
    return suite_finish(suite_start(space, test_format("%s %s", usual, options)), task, status);
}

#endif
