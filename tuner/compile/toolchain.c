#include "compile/toolchain.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/child.h"
#include "base/file.h"
#include "compile/preload/fork_server.h"

const char *toolchain_find_program(const char *name, Arena *arena) {
    const char *path = getenv("PATH"), *home = getenv("CUDA_HOME");
    const char *folders =
        arena_format(arena, "%s:%s%s:/usr/local/cuda/bin", path ? path : "", home ? home : "", home ? "/bin" : "");
    const char *found = path_search(arena, folders, name);
    return found ? path_resolve(arena, found) : NULL;
}

const char *toolchain_find_nvcc(Arena *arena) {
    const char *named = getenv("TUNEFORK_NVCC");
    if (named && !*named)
        return NULL;
    return named && strchr(named, '/') ? path_resolve(arena, named)
                                       : toolchain_find_program(named ? named : "nvcc", arena);
}

pid_t toolchain_start(const char *const *arguments, const char *folder, int output, int socket, const char *preload) {
    pid_t process = fork();
    if (process)
        return process;
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    /* A worker's death shows by its channel closing. */
    close(CHANNEL_WORKER_DESCRIPTOR);
    if (preload) {
        dup2(socket, FORK_SERVER_DESCRIPTOR);
        setenv("LD_PRELOAD", preload, 1);
    }
    /* These would change the code behind the back of every key. */
    unsetenv("NVCC_PREPEND_FLAGS");
    unsetenv("NVCC_APPEND_FLAGS");
    setenv("LC_ALL", "C", 1);
    setenv("TMPDIR", ".", 1);
    if (chdir(folder) == 0)
        execv(arguments[0], (char *const *)arguments);
    dprintf(STDERR_FILENO, "error: cannot run %s: %s\n", arguments[0], strerror(errno));
    _exit(127);
}

bool toolchain_wait(pid_t process) {
    int status = -1;
    return process > 0 && TEMP_FAILURE_RETRY(waitpid(process, &status, 0)) == process && status == 0;
}

bool toolchain_run(const char *const *arguments, const char *folder, Text *output) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return false;
    pid_t process = toolchain_start(arguments, folder, ends[1], -1, NULL);
    close(ends[1]);
    char chunk[4096];
    for (ssize_t got; (got = TEMP_FAILURE_RETRY(read(ends[0], chunk, sizeof chunk))) > 0;)
        text_add_bytes(output, chunk, (size_t)got);
    close(ends[0]);
    return toolchain_wait(process);
}

const char *toolchain_nvcc_version(const char *nvcc, Arena *arena) {
    SCOPED(text_free) Text output = {0};
    const char *found = nvcc && toolchain_run((const char *[]){nvcc, "--version", NULL}, "/", &output)
                            ? strstr(text_string(&output), ", V")
                            : NULL;
    return found ? arena_format(arena, "nvcc %.*s", (int)strspn(found + 3, "0123456789."), found + 3) : NULL;
}

const char *toolchain_find_headers(const char *preferred_root, Arena *arena) {
    const char *nvcc = toolchain_find_program("nvcc", arena);
    const char *roots[] = {preferred_root, getenv("CUDA_HOME"), "/usr/local/cuda", "/usr",
                           nvcc ? path_folder(arena, path_folder(arena, nvcc)) : NULL};
    for (size_t i = 0; i < COUNT_OF(roots); i++)
        if (roots[i] && file_exists(path_join(arena, roots[i], "include/cuda_fp16.h")))
            return path_resolve(arena, path_join(arena, roots[i], "include"));
    return NULL;
}

bool toolchain_has_header(const char *folder, const char *name) {
    SCOPED(arena_free) Arena arena = {0};
    return folder && (file_exists(arena_format(&arena, "%s/%s", folder, name)) ||
                      file_exists(arena_format(&arena, "%s/cccl/%s", folder, name)));
}
