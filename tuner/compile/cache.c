#include "compile/cache.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "base/install.h"

/* Changes whenever the compile worker would make another file from the same request. */
#define CACHE_RULES "binary 2"
enum { SPARED_AGE_S = 24 * 3600 };

typedef struct {
    const char *path;
    time_t used;
    uint64_t bytes;
} CachedFile;

char *cache_folder(Arena *arena) {
    return path_join(arena, install_cache(arena), "cubins");
}

Digest cache_key(const cJSON *request, const char *toolchain) {
    return digest_add(digest_add(json_digest(request), toolchain), CACHE_RULES);
}

char *cache_path(Arena *arena, const char *folder, Digest key) {
    return arena_format(arena, "%s/%s.bin", folder, digest_text(key).text);
}

void cache_touch(const char *path) {
    utimensat(AT_FDCWD, path, NULL, 0);
}

static int newest_first(const void *left, const void *right) {
    time_t a = ((const CachedFile *)left)->used, b = ((const CachedFile *)right)->used;
    return (a < b) - (a > b);
}

void cache_trim(const char *folder, uint64_t limit_bytes) {
    Arena arena = {0};
    size_t name_count = 0, count = 0;
    char **names = file_list(&arena, folder, &name_count);
    CachedFile *files = arena_new(&arena, name_count, sizeof *files);
    for (size_t i = 0; i < name_count; i++) {
        struct stat facts;
        const char *path = path_join(&arena, folder, names[i]);
        if (text_ends_with(path, ".bin") && stat(path, &facts) == 0)
            files[count++] = (CachedFile){path, facts.st_mtime, (uint64_t)facts.st_size};
    }
    qsort(files, count, sizeof *files, newest_first);
    uint64_t total_bytes = 0;
    for (size_t i = 0; i < count; i++) {
        total_bytes += files[i].bytes;
        if (total_bytes > limit_bytes && files[i].used < time(NULL) - SPARED_AGE_S)
            unlink(files[i].path);
    }
    arena_free(&arena);
}
