#include "base/install.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"

static const char *setting(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

const char *install_version(void) {
    return TUNEFORK_VERSION;
}

char *install_program(Arena *arena) {
    char *program = path_resolve(arena, "/proc/self/exe");
    return program ? program : arena_string(arena, "./tune");
}

char *install_data(Arena *arena, const char *name) {
    const char *folder = path_folder(arena, install_program(arena));
    const char *installed = path_resolve(arena, path_join(arena, folder, "../share/tunefork"));
    return path_join(arena, installed ? installed : TUNEFORK_SOURCE_FOLDER, name);
}

char *install_worker(Arena *arena, const char *name, const char *override) {
    const char *chosen = setting(override);
    if (chosen)
        return arena_string(arena, chosen);
    const char *folder = path_folder(arena, install_program(arena));
    char *installed = path_resolve(arena, arena_format(arena, "%s/../libexec/tunefork/%s", folder, name));
    return installed ? installed : path_join(arena, folder, name);
}

bool install_is_public(const char *folder) {
    struct stat facts;
    return stat(folder, &facts) == 0 && S_ISDIR(facts.st_mode) && (facts.st_mode & S_IWOTH);
}

char *install_cache(Arena *arena) {
    const char *chosen = setting("TUNEFORK_CACHE"), *shared = setting("XDG_CACHE_HOME"), *home = setting("HOME");
    const char *base = chosen ? chosen : shared ? shared : home;
    if (!base || install_is_public(base))
        return path_join(arena, base ? base : "/tmp", arena_format(arena, "tunefork-cache-%u", (unsigned)geteuid()));
    if (!chosen)
        return path_join(arena, base, shared ? "tunefork" : ".cache/tunefork");
    /* After a closing slash, a link would be taken for the folder that it leads to. */
    size_t length = strlen(chosen);
    while (length > 1 && chosen[length - 1] == '/')
        length--;
    return arena_slice(arena, chosen, length);
}

const char *install_embedded(const char *name) {
    for (const EmbeddedFile *file = embedded_files; file->name; file++)
        if (text_equal(file->name, name))
            return file->text;
    return NULL;
}
