#include "schedule/interrupt.h"

#include <signal.h>
#include <time.h>
#include <unistd.h>

/* `timeout` and some schedulers signal a process and then its group; that is one request, not two. */
enum { ECHO_MS = 250 };

static volatile sig_atomic_t requested, unread;

static void on_signal(int signal_number) {
    static long long first_ms;
    (void)signal_number;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    long long now_ms = 1000LL * now.tv_sec + now.tv_nsec / 1000000;
    /* Stored files survive an end at any moment, and the workers die with this process. */
    if (requested && now_ms - first_ms > ECHO_MS)
        _exit(STATUS_INTERRUPTED);
    if (!requested)
        first_ms = now_ms;
    requested = 1;
}

/* Ctrl-C ends a `tee` too, so this may follow it at any time, and is never a second request. */
static void on_broken_pipe(int signal_number) {
    (void)signal_number;
    unread = 1;
}

void interrupt_listen(void) {
    const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE};
    struct sigaction action = {.sa_flags = SA_RESTART}, before;
    sigfillset(&action.sa_mask);
    for (size_t i = 0; i < COUNT_OF(signals); i++) {
        action.sa_handler = signals[i] == SIGPIPE ? on_broken_pipe : on_signal;
        /* Under nohup a hang-up is meant to be ignored, and under systemd a broken pipe. */
        bool may_be_ignored = signals[i] == SIGHUP || signals[i] == SIGPIPE;
        if (!may_be_ignored || (sigaction(signals[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN))
            sigaction(signals[i], &action, NULL);
    }
}

bool interrupt_requested(void) {
    return requested || unread;
}

bool interrupt_fail(Error *error) {
    return error_set(error, STATUS_INTERRUPTED, "interrupted; the same command resumes from here");
}
