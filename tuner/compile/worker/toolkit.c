#include "compile/worker/toolkit.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"

static ToolkitReads *confinement;

const char *toolkit_find_headers(Arena *arena) {
    Dl_info library = {0};
    dladdr(dlsym(RTLD_DEFAULT, "nvrtcVersion"), &library);
    const char *resolved = library.dli_fname ? path_resolve(arena, library.dli_fname) : NULL,
               *home = getenv("CUDA_HOME");
    const char *roots[] = {resolved ? path_folder(arena, path_folder(arena, resolved)) : NULL, home, "/usr/local/cuda",
                           "/usr"};
    for (size_t i = 0; i < COUNT_OF(roots); i++)
        if (roots[i] && file_exists(path_join(arena, roots[i], "include/cuda_fp16.h")))
            return path_resolve(arena, path_join(arena, roots[i], "include"));
    return NULL;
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

/* NVRTC has no option to list or to limit the files that it reads, but it opens them with this, and the program's own
 * definition goes before the C library's. */
FILE *fopen(const char *restrict filename, const char *restrict modes) {
    if (confinement && *modes == 'r' && !may_read(confinement, filename)) {
        errno = ENOENT;
        return NULL;
    }
    return fopen64(filename, modes);
}
