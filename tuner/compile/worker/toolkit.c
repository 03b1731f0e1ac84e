#include "compile/worker/toolkit.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "base/file.h"
#include "compile/toolchain.h"

static ToolkitReads *confinement;

const char *toolkit_find_headers(Arena *arena) {
    Dl_info library = {0};
    dladdr(dlsym(RTLD_DEFAULT, "nvrtcVersion"), &library);
    const char *resolved = library.dli_fname ? path_resolve(arena, library.dli_fname) : NULL;
    return toolchain_find_headers(resolved ? path_folder(arena, path_folder(arena, resolved)) : NULL, arena);
}

void toolkit_confine(ToolkitReads *reads) {
    confinement = reads;
}

/* NULL if it is outside. Links are not followed, since a toolkit may be made of them. */
static const char *name_in_folder(const ToolkitReads *reads, const char *path) {
    if (!reads->folder || (*path == '/' && !text_starts_with(path, path_join(reads->arena, reads->folder, ""))))
        return NULL;
    const char *name = *path == '/' ? path + strlen(reads->folder) + strspn(path + strlen(reads->folder), "/") : path;
    size_t count = 0;
    char **parts = text_split(reads->arena, name, '/', &count);
    int depth = 0;
    for (size_t i = 0; i < count && depth >= 0; i++)
        depth += text_equal(parts[i], "..") ? -1 : *parts[i] && !text_equal(parts[i], ".");
    return depth >= 0 ? name : NULL;
}

static bool may_read(ToolkitReads *reads, const char *path) {
    if (!file_exists(path) || text_starts_with(path, "/proc/") || text_starts_with(path, "/sys/"))
        return true;
    const char *name = name_in_folder(reads, path);
    if (!name)
        reads->refused = arena_string(reads->arena, path);
    else if (text_find(name, reads->names, reads->count) < 0)
        ARRAY_PUSH(reads->names, reads->count, reads->capacity, arena_string(reads->arena, name));
    return name != NULL;
}

/* For NVRTC alone these headers make int64_t a long long, where nvcc has a long, and overloads would tell. */
static bool defines_integers(const char *path) {
    return text_ends_with(path, "cuda/std/cstdint") || text_ends_with(path, "cuda_pipeline_helpers.h") ||
           text_ends_with(path, "cuda_awbarrier_helpers.h");
}

static FILE *with_long_integers(FILE *original) {
    FILE *copy = fdopen(memfd_create("header", MFD_CLOEXEC), "w+");
    SCOPED(memory_free) char *line = NULL;
    for (size_t capacity = 0; copy && getline(&line, &capacity, original) > 0; fputs(line, copy)) {
        char *twice = strstr(line, "int64_t") ? strstr(line, "long long") : NULL;
        if (twice)
            memset(twice, ' ', strlen("long"));
    }
    fclose(original);
    if (copy)
        fseek(copy, 0, SEEK_SET);
    return copy;
}

/* NVRTC has no option to list or to limit the files that it reads, but it opens them with this, and the program's own
 * definition goes before the C library's. */
FILE *fopen(const char *restrict filename, const char *restrict modes) {
    if (confinement && *modes == 'r' && !may_read(confinement, filename)) {
        errno = ENOENT;
        return NULL;
    }
    FILE *file = fopen64(filename, modes);
    return file && confinement && defines_integers(filename) ? with_long_integers(file) : file;
}
