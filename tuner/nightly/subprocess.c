#include "nightly/subprocess.h"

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

#include "base/file.h"
#include "schedule/interrupt.h"

enum { POLL_MS = 10, STATUS_NOT_RUN = 127 };

Words words_make(Arena *arena, const char *const *more) {
    Words words = {arena, arena_new(arena, 1, sizeof *words.items), .capacity = 1};
    words_add_all(&words, more);
    return words;
}

void words_add_all(Words *words, const char *const *more) {
    for (; *more; more++) {
        if (words->count + 2 > words->capacity) {
            words->capacity = 2 * words->count + 8;
            words->items = memcpy(arena_new(words->arena, words->capacity, sizeof *more), words->items,
                                  words->count * sizeof *more);
        }
        words->items[words->count++] = *more;
    }
}

void words_add_option(Words *words, const char *name, const char *format, ...) {
    char value[8192];
    PRINT_ARGUMENTS(value, format);
    words_add(words, arena_format(words->arena, "%s=%s", name, value));
}

const char *words_quoted(const Words *words) {
    static const char PLAIN[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-=+./,:%@";
    SCOPED(text_free) Text line = {0};
    for (size_t i = 0; i < words->count; i++) {
        const char *word = words->items[i], *quote = *word && !word[strspn(word, PLAIN)] ? "" : "'";
        text_format(&line, "%s%s", i ? " " : "", quote);
        for (const char *at = word; *at; at++)
            text_format(&line, *at == '\'' ? "'\\%c'" : "%c", *at);
        text_add(&line, quote);
    }
    return arena_string(words->arena, text_string(&line));
}

static _Noreturn void become(const Words *command, int output, int errors) {
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(output, STDOUT_FILENO);
    dup2(errors, STDERR_FILENO);
    execvp(command->items[0], (char *const *)command->items);
    dprintf(STDERR_FILENO, "cannot run %s: %s\n", command->items[0], strerror(errno));
    _exit(STATUS_NOT_RUN);
}

static bool explain(const Words *command, int ending, int errors, off_t start, Error *error) {
    if (WIFSIGNALED(ending))
        return error_set(error, STATUS_NO_RESULT, "%s was ended by a signal: %s", path_name(command->items[0]),
                         strsignal(WTERMSIG(ending)));
    static const char MARK[] = "tune: ";
    SCOPED(text_free) Text tail = {0};
    file_read_tail(errors, start, &tail);
    /* The last thing that tune prints is its error, which may take several lines. */
    const char *words = text_string(&tail);
    for (const char *at = strstr(words, MARK); at; at = strstr(at + 1, MARK))
        if (at == tail.data || at[-1] == '\n')
            words = at + strlen(MARK);
    return error_set(error, (Status)WEXITSTATUS(ending), "%s", *words ? words : "it failed and gave no reason");
}

static bool run(const Words *command, int output, int errors, Error *error) {
    off_t start = lseek(errors, 0, SEEK_END);
    /* What is started after an interrupt is there to clean up. */
    bool told = interrupt_requested();
    pid_t process = output >= 0 && errors >= 0 ? fork() : -1;
    if (process == 0)
        become(command, output, errors);
    if (process < 0)
        return error_set(error, STATUS_ENVIRONMENT, "cannot start %s: %s", command->items[0], strerror(errno));
    int ending = 0;
    while (waitpid(process, &ending, WNOHANG) == 0) {
        if (!told && interrupt_requested())
            told = kill(process, SIGTERM) == 0;
        poll(NULL, 0, POLL_MS);
    }
    return ending == 0 || explain(command, ending, errors, start, error);
}

bool subprocess_run(const Words *command, const char *log_path, Error *error) {
    SCOPED(file_close) int log = open(log_path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (log < 0)
        return error_set(error, STATUS_BAD_INPUT, "cannot write %s: %s", log_path, strerror(errno));
    dprintf(log, "$ %s\n", words_quoted(command));
    return run(command, log, log, error);
}

bool subprocess_output(const Words *command, Text *output, Error *error) {
    SCOPED(file_close) int answer = memfd_create("output", MFD_CLOEXEC), errors = memfd_create("errors", MFD_CLOEXEC);
    bool done = run(command, answer, errors, error);
    file_read_tail(answer, 0, output);
    if (!done)
        error->status = STATUS_ENVIRONMENT;
    return done;
}
