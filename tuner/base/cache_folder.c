#include "base/cache_folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/digest.h"
#include "base/file.h"
#include "base/install.h"

typedef struct {
    const char *path;
    time_t used;
    uint64_t bytes;
    bool is_draft;
} CachedFile;

static bool is_in_public_folder(Arena *arena, const char *path) {
    const char *resolved = NULL;
    while (!resolved && !text_equal(path, "."))
        resolved = path_resolve(arena, path = path_folder(arena, path));
    for (; resolved && !text_equal(resolved, "/"); resolved = path_folder(arena, resolved))
        if (install_is_public(resolved))
            return true;
    return false;
}

/* A cache that cannot be made is not refused here: whoever needs to write in it will say so. */
static bool make_private(Arena *arena, const char *path, Error *error) {
    struct stat link, folder;
    if (file_make_folders(path_folder(arena, path), &(Error){0}))
        mkdir(path, S_IRWXU);
    if (lstat(path, &link) != 0)
        return true;
    bool is_folder = stat(path, &folder) == 0 && S_ISDIR(folder.st_mode);
    if (link.st_uid != geteuid() || (is_folder && folder.st_uid != geteuid()))
        return error_set(error, STATUS_ENVIRONMENT,
                         "the cache %s is under a folder that anyone may write in, and belongs to another user; set "
                         "TUNEFORK_CACHE to a folder of your own",
                         path);
    return !is_folder || !(folder.st_mode & (S_IRWXG | S_IRWXO)) || chmod(path, folder.st_mode & S_IRWXU) == 0 ||
           errno == EROFS ||
           error_set(error, STATUS_ENVIRONMENT, "cannot make the cache %s private: %s", path, strerror(errno));
}

bool cache_folder_claim(Error *error) {
    SCOPED(arena_free) Arena arena = {0};
    const char *path = install_cache(&arena);
    return !is_in_public_folder(&arena, path) || make_private(&arena, path, error);
}

void cache_folder_touch(const char *path) {
    utimensat(AT_FDCWD, path, NULL, 0);
}

static int newest_first(const void *left, const void *right) {
    time_t a = ((const CachedFile *)left)->used, b = ((const CachedFile *)right)->used;
    return (a < b) - (a > b);
}

/* A draft's name is its file's, after a dot. */
static int is_ours(const struct dirent *entry) {
    return strspn(entry->d_name + (entry->d_name[0] == '.'), "0123456789abcdef") == sizeof(DigestText) - 1;
}

void cache_folder_trim(const char *folder, uint64_t limit_bytes, int spared_s) {
    SCOPED(arena_free) Arena arena = {0};
    SCOPED(memory_free) struct dirent **entries = NULL;
    int found = scandir(folder, &entries, is_ours, NULL);
    CachedFile *files = arena_new(&arena, found > 0 ? (size_t)found : 0, sizeof *files);
    size_t count = 0;
    for (int i = 0; i < found; i++) {
        struct stat facts;
        const char *path = path_join(&arena, folder, entries[i]->d_name);
        if (stat(path, &facts) == 0)
            files[count++] = (CachedFile){path, facts.st_mtime, (uint64_t)facts.st_size, entries[i]->d_name[0] == '.'};
        free(entries[i]);
    }
    qsort(files, count, sizeof *files, newest_first);
    uint64_t total_bytes = 0;
    for (size_t i = 0; i < count; i++) {
        total_bytes += files[i].is_draft ? 0 : files[i].bytes;
        if ((total_bytes > limit_bytes || files[i].is_draft) && files[i].used < time(NULL) - spared_s)
            unlink(files[i].path);
    }
}
