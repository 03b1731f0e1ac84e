#include "base/install.h"

#include <stdlib.h>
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

char *install_cache(Arena *arena) {
    const char *chosen = setting("TUNEFORK_CACHE"), *shared = setting("XDG_CACHE_HOME"), *home = setting("HOME");
    if (chosen)
        return arena_string(arena, chosen);
    if (shared)
        return path_join(arena, shared, "tunefork");
    if (home)
        return path_join(arena, home, ".cache/tunefork");
    return arena_format(arena, "/tmp/tunefork-cache-%d", (int)getuid());
}

const char *install_embedded(const char *name) {
    for (const EmbeddedFile *file = embedded_files; file->name; file++)
        if (text_equal(file->name, name))
            return file->text;
    return NULL;
}
