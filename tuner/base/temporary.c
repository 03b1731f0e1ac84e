#include "base/temporary.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/digest.h"
#include "base/file.h"

/* Without locks across machines, as on some shared file systems, a folder in use there would look abandoned here. */
static char *prefix_of_this_machine(Arena *arena) {
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    return arena_format(arena, "tunefork-%.8s-", digest_text(digest_add((Digest){0}, host)).text);
}

char *temporary_name(Arena *arena, const char *kind) {
    Digest random = {0};
    getentropy(&random, sizeof random);
    const char *parent = getenv("TMPDIR") ? path_resolve(arena, getenv("TMPDIR")) : NULL;
    return arena_format(arena, "%s/%s%s-%s", parent ? parent : "/tmp", prefix_of_this_machine(arena), kind,
                        digest_text(random).text);
}

static int open_folder(const char *path) {
    return open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

static void remove_if_abandoned(const char *path) {
    /* A folder is made a moment before it is marked. */
    enum { SPARED_S = 60 };
    struct stat status;
    int folder = open_folder(path);
    if (folder < 0)
        return;
    if (fstat(folder, &status) == 0 && status.st_uid == geteuid() && status.st_mtime < time(NULL) - SPARED_S &&
        flock(folder, LOCK_EX | LOCK_NB) == 0)
        file_remove_folder(path);
    close(folder);
}

bool temporary_claim(const char *path, Error *error) {
    /* The descriptor is the mark, so it stays open. */
    int folder = mkdir(path, S_IRWXU) == 0 || errno == EEXIST ? open_folder(path) : -1;
    if (folder < 0)
        return error_set(error, STATUS_ENVIRONMENT, "cannot make %s: %s", path, strerror(errno));
    flock(folder, LOCK_SH);
    SCOPED(arena_free) Arena arena = {0};
    const char *parent = path_folder(&arena, path), *prefix = prefix_of_this_machine(&arena);
    size_t count = 0;
    char **names = file_list(&arena, parent, &count);
    for (size_t i = 0; i < count; i++)
        if (text_starts_with(names[i], prefix))
            remove_if_abandoned(path_join(&arena, parent, names[i]));
    return true;
}
