#include "support/run.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"

/* Only there to end a test that would hang: far above what a busy machine needs under the sanitizers. */
enum { PATIENCE_S = 600 };
enum { POLL_INTERVAL_MS = 2 };

static _Noreturn void become(const char *const *arguments, const Process *process) {
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    /* A shell leaves these ignored in what it starts in the background. */
    signal(SIGINT, SIG_DFL);
    signal(SIGHUP, SIG_DFL);
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(process->out_descriptor, STDOUT_FILENO);
    dup2(process->err_descriptor, STDERR_FILENO);
    execvp(arguments[0], (char *const *)arguments);
    dprintf(STDERR_FILENO, "cannot run %s: %s\n", arguments[0], strerror(errno));
    _exit(127);
}

static void release_process(void *item) {
    const Process *process = item;
    if (!process->reaped) {
        kill(-process->id, SIGKILL);
        waitpid(process->id, NULL, 0);
    }
    close(process->out_descriptor);
    close(process->err_descriptor);
}

static int open_capture(void) {
    int descriptor = memfd_create("test output", MFD_CLOEXEC);
    assert_true(descriptor >= 0);
    fcntl(descriptor, F_SETFL, O_APPEND);
    return descriptor;
}

static const char *captured(int descriptor) {
    return test_read(test_format("/proc/self/fd/%d", descriptor));
}

Process *process_start(const char *const *arguments) {
    Process *process = arena_new(test_arena(), 1, sizeof *process);
    process->out_descriptor = open_capture();
    process->err_descriptor = open_capture();
    process->id = fork();
    assert_true(process->id >= 0);
    if (process->id == 0)
        become(arguments, process);
    setpgid(process->id, process->id);
    test_defer(release_process, process);
    return process;
}

void process_signal(const Process *process, int signal_number) {
    assert_false(process->reaped);
    assert_int_equal(kill(process->id, signal_number), 0);
}

static bool has_ended(const Process *process) {
    siginfo_t ending = {0};
    return waitid(P_PID, (id_t)process->id, &ending, WEXITED | WNOHANG | WNOWAIT) != 0 || ending.si_pid != 0;
}

static void fail_with_output(const Process *process, const char *cause) {
    fputs(captured(process->err_descriptor), stderr);
    fail_msg("%s", cause);
}

static void pause_until(double deadline_s, const Process *process) {
    if (clock_now_s() > deadline_s)
        fail_with_output(process, "gave up waiting for the process");
    poll(NULL, 0, POLL_INTERVAL_MS);
}

static size_t occurrences(const char *path, const char *part) {
    Error ignored;
    Text content = {0};
    size_t count = 0;
    if (file_read(path, MEGABYTES(256), &content, &ignored))
        for (const char *at = strstr(content.data, part); at && *at; at = strstr(at + 1, part))
            count++;
    text_free(&content);
    return count;
}

void process_await(const Process *process, const char *path, const char *part, size_t count) {
    double deadline_s = clock_now_s() + PATIENCE_S;
    for (bool ended = false; occurrences(path, part) < count; pause_until(deadline_s, process)) {
        if (ended)
            fail_with_output(process, test_format("the process ended before %s held %zu of %s", path, count, part));
        ended = has_ended(process);
    }
}

Run process_finish(Process *process) {
    double deadline_s = clock_now_s() + PATIENCE_S;
    while (!has_ended(process))
        pause_until(deadline_s, process);
    int ending = 0;
    assert_int_equal(waitpid(process->id, &ending, 0), process->id);
    process->reaped = true;
    Run run = {.status = WIFEXITED(ending) ? WEXITSTATUS(ending) : 128 + WTERMSIG(ending),
               .out = captured(process->out_descriptor),
               .err = captured(process->err_descriptor)};
    /* A sanitizer exits with 1, which a test may be expecting for another reason. */
    if (strstr(run.err, "SUMMARY: AddressSanitizer") || strstr(run.err, ": runtime error: "))
        fail_with_output(process, "a sanitizer found a fault");
    return run;
}

const char *tune_path(void) {
    const char *bundled = path_resolve(test_arena(), test_program("../bin/tune"));
    return bundled ? bundled : test_program("../tune");
}

void use_real_compiler_and_fake_gpu(void) {
    if (!file_exists(test_program("../tune-compile-worker")))
        skip();
    test_setenv("TUNEFORK_GPU_WORKER", test_program("fake_gpu_worker"));
    test_setenv("TUNEFORK_COMPILE_WORKER", test_program("fake_compile_worker"));
    test_setenv("FAKE_REAL_COMPILER", test_program("../tune-compile-worker"));
}

void use_cached_cubins_and_fake_gpu(void) {
    use_real_compiler_and_fake_gpu();
    test_setenv("TUNEFORK_CACHE", test_program("fake_gpu_cubins"));
}

void run_check_status(Run run, int expected, const char *file, int line) {
    if (run.status == expected)
        return;
    fprintf(stderr, "status %d, not %d\n--- output\n%s--- errors\n%s", run.status, expected, run.out, run.err);
    _fail(file, line);
}

static bool driver_shows_device(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    int (*initialise)(unsigned) = driver ? (int (*)(unsigned))dlsym(driver, "cuInit") : NULL;
    int (*count_devices)(int *) = driver ? (int (*)(int *))dlsym(driver, "cuDeviceGetCount") : NULL;
    int count = 0;
    return initialise && count_devices && initialise(0) == 0 && count_devices(&count) == 0 && count > 0;
}

bool gpu_is_present(void) {
    /* In a child, so that the driver's threads and descriptors stay out of the test. */
    pid_t child = fork();
    if (child == 0)
        _exit(driver_shows_device() ? 0 : 1);
    int ending = -1;
    return child > 0 && waitpid(child, &ending, 0) == child && ending == 0;
}
