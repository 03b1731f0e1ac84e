#include "base/child.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"

/* Far above the largest real message, a compile request with all its headers. */
#define MESSAGE_LIMIT_BYTES MEGABYTES(256)
/* A worker is only sent a request when it is waiting for one, so a send that stalls means it is stuck. */
enum { SEND_PATIENCE_S = 30 };
/* A process stuck inside a wedged driver cannot be reaped; waiting longer would hang the parent too. */
enum { REAP_PATIENCE_S = 10 };

bool channel_send(Channel *channel, const cJSON *message) {
    SCOPED(text_free) Text line = {0};
    json_print(&line, message, JSON_VERBATIM);
    text_add(&line, "\n");
    for (size_t done = 0; done < line.length && !channel->closed;) {
        ssize_t sent =
            TEMP_FAILURE_RETRY(send(channel->descriptor, line.data + done, line.length - done, MSG_NOSIGNAL));
        channel->closed = sent < 0;
        done += (size_t)sent;
    }
    return !channel->closed;
}

static cJSON *next_message(Channel *channel, int flags) {
    Text *received = &channel->received;
    size_t searched = 0;
    for (;;) {
        const char *end =
            received->length ? memchr(received->data + searched, '\n', received->length - searched) : NULL;
        if (end) {
            size_t length = (size_t)(end - received->data) + 1;
            cJSON *message = json_parse(received->data, length, &(Error){0});
            received->length = message ? received->length - length : 0;
            memmove(received->data, received->data + length, received->length);
            channel->closed |= !message;
            return message;
        }
        if (channel->closed)
            return NULL;
        searched = received->length;
        char chunk[65536];
        ssize_t got = TEMP_FAILURE_RETRY(recv(channel->descriptor, chunk, sizeof chunk, flags));
        if (got < 0 && errno == EAGAIN)
            return NULL;
        if (got > 0 && received->length < MESSAGE_LIMIT_BYTES)
            text_add_bytes(received, chunk, (size_t)got);
        else
            channel->closed = true;
    }
}

cJSON *channel_take(Channel *channel) {
    return next_message(channel, MSG_DONTWAIT);
}

cJSON *channel_receive(Channel *channel) {
    return next_message(channel, 0);
}

static _Noreturn void become(const char *const *arguments, pid_t parent, int socket, int output) {
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent)
        _exit(1);
    /* A scheduler signals every process of a job. The parent still needs its workers to save the best so far. */
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    dup2(socket, CHANNEL_WORKER_DESCRIPTOR);
    fcntl(CHANNEL_WORKER_DESCRIPTOR, F_SETFD, 0);
    execvp(arguments[0], (char *const *)arguments);
    dprintf(STDERR_FILENO, "cannot run %s: %s\n", arguments[0], strerror(errno));
    _exit(127);
}

bool child_start(Child *child, const char *const *arguments, Error *error) {
    int ends[2] = {-1, -1};
    int output = memfd_create("worker output", MFD_CLOEXEC);
    pid_t parent = getpid(), process = -1;
    if (output >= 0 && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0)
        process = fork();
    if (process == 0)
        become(arguments, parent, ends[1], output);
    int cause = errno;
    close(ends[1]);
    if (process < 0) {
        close(ends[0]);
        close(output);
        return error_set(error, STATUS_ENVIRONMENT, "cannot start %s: %s", arguments[0], strerror(cause));
    }
    setpgid(process, process);
    const struct timeval patience = {.tv_sec = SEND_PATIENCE_S};
    setsockopt(ends[0], SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    *child = (Child){.process = process, .channel = {.descriptor = ends[0]}, .output_descriptor = output};
    return true;
}

/* Leaves the process unreaped, so that its number still names its group. */
static bool ends_within(pid_t process, double patience_s, siginfo_t *ending) {
    double deadline_s = clock_now_s() + patience_s;
    for (;;) {
        *ending = (siginfo_t){0};
        if (waitid(P_PID, (id_t)process, ending, WEXITED | WNOHANG | WNOWAIT) != 0 || ending->si_pid)
            return ending->si_pid != 0;
        if (clock_now_s() >= deadline_s)
            return false;
        poll(NULL, 0, 1);
    }
}

bool child_was_killed(const Child *child) {
    siginfo_t ending;
    return ends_within(child->process, 1, &ending) && ending.si_code == CLD_KILLED && ending.si_status == SIGKILL;
}

void child_kill(const Child *child) {
    if (child->process)
        kill(-child->process, SIGKILL);
}

int child_finish(Child *child, double patience_s, Text *cause) {
    if (!child->process)
        return -1;
    siginfo_t ending;
    shutdown(child->channel.descriptor, SHUT_WR);
    ends_within(child->process, patience_s, &ending);
    child_kill(child);
    bool ended = ends_within(child->process, REAP_PATIENCE_S, &ending);
    waitpid(child->process, NULL, WNOHANG);
    bool exited = ended && ending.si_code == CLD_EXITED;
    if (cause) {
        SCOPED(text_free) Text output = {0};
        file_read_tail(child->output_descriptor, 0, &output);
        if (exited)
            text_format(cause, "exit status %d", ending.si_status);
        else
            text_add(cause, ended ? strsignal(ending.si_status) : "it cannot be killed");
        if (output.length)
            text_format(cause, ": %s", output.data);
    }
    close(child->channel.descriptor);
    close(child->output_descriptor);
    text_free(&child->channel.received);
    *child = (Child){0};
    return exited ? ending.si_status : -1;
}

void child_stop(Child *child, Text *cause) {
    /* One that closed its channel is on its way out; let it say how. */
    child_finish(child, cause && child->channel.closed ? 1 : 0, cause);
}
