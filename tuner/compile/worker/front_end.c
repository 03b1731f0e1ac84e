#include "compile/worker/front_end.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/file.h"
#include "base/install.h"
#include "compile/preload/fork_server.h"
#include "compile/toolchain.h"

#define LOG_LIMIT_BYTES MEGABYTES(64)

/* Returns whether it ran to a good end. */
static bool finish(FrontEnd *front_end) {
    close(front_end->socket);
    close(front_end->log);
    bool succeeded = toolchain_wait(front_end->process);
    front_end->process = 0;
    return succeeded;
}

void front_end_stop(FrontEnd *front_end) {
    if (front_end->process)
        finish(front_end);
    text_free(&front_end->parsed);
}

/* The text is cut only before a line marker, which says where what follows is from. */
static size_t cut_before(const char *text, size_t at) {
    while (at && !(text[at - 1] == '\n' && text_starts_with(text + at, "# ")))
        at--;
    return at;
}

static size_t common_bytes(const Text *parsed, const char *text) {
    size_t count = 0;
    while (count < parsed->length && parsed->data[count] == text[count])
        count++;
    return count;
}

static bool write_file(const FrontEndJob *job, const char *name, const char *text, size_t bytes, Arena *arena,
                       Error *error) {
    return file_replace(path_join(arena, job->folder, name), text, bytes, FILE_DISPOSABLE, error);
}

static const char *log_path(const FrontEndJob *job, Arena *arena) {
    return arena_format(arena, "%s/%s.log", job->folder, job->name);
}

static bool start(FrontEnd *front_end, const FrontEndJob *job, size_t cut, Arena *arena, Error *error) {
    const char *shared = arena_format(arena, "%s.ii", job->name);
    const char *both = arena_format(arena, "#include \"%s\"\n#include \"" FORK_SERVER_FILE "\"\n", shared);
    if (!write_file(job, shared, job->text, cut, arena, error) ||
        !write_file(job, arena_format(arena, "%s.cup", job->name), both, strlen(both), arena, error))
        return false;
    /* LD_PRELOAD cannot name a path with a space in it. */
    const char *library = install_worker(arena, FORK_SERVER_LIBRARY, "TUNEFORK_FORK_SERVER");
    bool can_hold = file_exists(library) &&
                    (symlink(library, path_join(arena, job->folder, FORK_SERVER_LIBRARY)) == 0 || errno == EEXIST);
    int ends[2], log = open(log_path(job, arena), O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, 0600);
    if (log < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
        error_format(error, STATUS_ENVIRONMENT, "cannot start nvcc: %s", strerror(errno));
        close(log);
        return false;
    }
    front_end->process =
        toolchain_start(job->command, job->folder, log, ends[1], can_hold ? "./" FORK_SERVER_LIBRARY : NULL);
    close(ends[1]);
    front_end->socket = ends[0];
    front_end->log = log;
    front_end->parsed.length = 0;
    text_add_bytes(&front_end->parsed, job->text, cut);
    return true;
}

static bool hears(const FrontEnd *front_end, bool *succeeded) {
    return TEMP_FAILURE_RETRY(read(front_end->socket, succeeded, 1)) == 1;
}

static bool runs_copy(const FrontEnd *front_end, bool *succeeded) {
    return ftruncate(front_end->log, front_end->parsed_log_bytes) == 0 &&
           send(front_end->socket, "", 1, MSG_NOSIGNAL) == 1 && hears(front_end, succeeded);
}

static bool compile(FrontEnd *front_end, const FrontEndJob *job, Arena *arena, Error *error) {
    size_t common = common_bytes(&front_end->parsed, job->text);
    size_t cut = cut_before(job->text, front_end->process ? common : job->shared_bytes);
    bool succeeded = false;
    if (!write_file(job, FORK_SERVER_FILE, job->text + cut, strlen(job->text + cut), arena, error))
        return false;
    if (front_end->process && cut == front_end->parsed.length && runs_copy(front_end, &succeeded))
        return succeeded;
    front_end_stop(front_end);
    if (!start(front_end, job, cut, arena, error))
        return false;
    bool is_held = hears(front_end, &succeeded);
    front_end->parsed_log_bytes = lseek(front_end->log, 0, SEEK_END);
    return is_held && runs_copy(front_end, &succeeded) ? succeeded : finish(front_end);
}

bool front_end_compile(FrontEnd *front_end, const FrontEndJob *job, Text *log, Error *error) {
    SCOPED(arena_free) Arena arena = {0};
    SCOPED(text_free) Text said = {0};
    bool succeeded = compile(front_end, job, &arena, error);
    file_read(log_path(job, &arena), LOG_LIMIT_BYTES, &said, &(Error){0});
    text_add(log, text_string(&said));
    return succeeded;
}
