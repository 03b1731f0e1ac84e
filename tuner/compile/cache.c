#include "compile/cache.h"

#include "base/file.h"
#include "base/install.h"

/* Changes whenever the compile worker would make another file from the same request. */
#define CACHE_RULES "binary 5"
#define HEADER_LIMIT_BYTES MEGABYTES(64)

char *cache_folder(Arena *arena) {
    return path_join(arena, install_cache(arena), "cubins");
}

Digest cache_key(const cJSON *request, const char *toolchain) {
    return digest_add(digest_add(json_digest(request), toolchain), CACHE_RULES);
}

char *cache_path(Arena *arena, const char *folder, Digest key) {
    return arena_format(arena, "%s/%s.bin", folder, digest_text(key).text);
}

Digest cache_headers_digest(const char *folder, const char *const *names, size_t count, DigestMap *known) {
    SCOPED(arena_free) Arena arena = {0};
    SCOPED(text_free) Text content = {0};
    Digest all = {0};
    for (size_t i = 0; i < count; i++) {
        Digest name = digest_add((Digest){0}, names[i]);
        size_t hash = 0;
        if (!digest_map_get(known, name, &hash) &&
            file_read(path_join(&arena, folder, names[i]), HEADER_LIMIT_BYTES, &content, &(Error){0}))
            hash = digest_bytes(content.data, content.length).low;
        digest_map_put(known, name, hash);
        all = digest_join(all, (Digest){.low = hash});
    }
    return all;
}
