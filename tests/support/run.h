/* Runs `tune`, or any program, as a user would: in the test's folder, with the test's environment (see test_setenv) and
 * no standard input. What is still running when the test ends is killed. */
#ifndef TUNEFORK_TESTS_RUN_H
#define TUNEFORK_TESTS_RUN_H

#include <sys/types.h>

#include "support/test.h"

typedef struct {
    int status; /* the exit status, or 128 plus the signal that ended it */
    const char *out, *err;
} Run;

typedef struct {
    pid_t id; /* also its process group's */
    int out_descriptor, err_descriptor;
    bool reaped;
} Process;

/* `arguments` ends with NULL; the first is looked for on PATH unless it has a slash. */
Process *process_start(const char *const *arguments);
void process_signal(const Process *process, int signal_number);
/* Waits until the file holds `part` at least `count` times. Fails the test if the process ends first. */
void process_await(const Process *process, const char *path, const char *part, size_t count);
/* Waits for its end. A sanitizer's report on its standard error fails the test. */
Run process_finish(Process *process);

/* The `tune` of this build or bundle. */
const char *tune_path(void);

/* Selects the fake GPU and the real compiler, less the kernels that only a real GPU worker needs. Skips the test where
 * there is no compiler. */
void use_real_compiler_and_fake_gpu(void);
/* The same with a cache that outlasts the test, for those that need cubins but do not test the compiler. */
void use_cached_cubins_and_fake_gpu(void);

#define START(...) process_start((const char *const[]){__VA_ARGS__, NULL})
#define RUN(...) process_finish(START(__VA_ARGS__))
#define START_TUNE(...) START(tune_path(), __VA_ARGS__)
#define TUNE(...) RUN(tune_path(), __VA_ARGS__)

/* Shows both outputs when the status is another. */
void run_check_status(Run run, int expected, const char *file, int line);
#define assert_status(run, expected) run_check_status(run, expected, __FILE__, __LINE__)

/* Whether the driver shows a device. Programs under tests/gpu/ need not ask: without one they do not start. */
bool gpu_is_present(void);

#endif
