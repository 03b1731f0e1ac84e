#include "script/source.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/install.h"
#include "compile/tokens.h"
#include "compile/toolchain.h"
#include "script/scopes.h"

typedef struct {
    Source source;
    const char **include_macros; /* the names that decide which files it includes */
    size_t include_macro_count;
    const bool *in_library; /* for each file: it was reached through the request's folders */
} Loaded;

struct Sources {
    Arena arena;
    const char *roots[ROOT_COUNT];
    const char *toolkit; /* the folder of its headers, or NULL */
    const Loaded **loaded;
    size_t loaded_count, loaded_capacity;
    DigestMap by_request, by_digest;
    DigestMap usages; /* by a source's digest joined with an identifier */
    DigestMap reaches;
};

Sources *sources_create(const char *script_folder) {
    Sources *sources = memory_new(1, sizeof *sources);
    sources->roots[0] = arena_string(&sources->arena, script_folder);
    sources->roots[1] = path_join(&sources->arena, script_folder, "../kernels");
    sources->roots[2] = install_data(&sources->arena, "kernels");
    sources->toolkit = toolchain_find_headers(install_data(&sources->arena, "../.."), &sources->arena);
    return sources;
}

void sources_free(Sources *sources) {
    if (!sources)
        return;
    digest_map_free(&sources->by_request);
    digest_map_free(&sources->by_digest);
    digest_map_free(&sources->usages);
    digest_map_free(&sources->reaches);
    free(sources->loaded);
    arena_free(&sources->arena);
    free(sources);
}

static void remember(Sources *sources, Loaded *loaded, Digest request) {
    Source *source = &loaded->source;
    source->digest = (Digest){0};
    for (size_t i = 0; i < source->file_count; i++)
        source->digest = digest_add(digest_add(source->digest, source->files[i].name), source->files[i].text);
    source->token_digest = tokens_digest(source->files, source->file_count);
    digest_map_put(&sources->by_request, request, sources->loaded_count);
    digest_map_put(&sources->by_digest, source->digest, sources->loaded_count);
    ARRAY_PUSH(sources->loaded, sources->loaded_count, sources->loaded_capacity, loaded);
}

static const Loaded *keep(Sources *sources, const Gathering *gathering, Digest request) {
    SourceFile *files = arena_new(&sources->arena, gathering->file_count, sizeof *files);
    Loaded *loaded = arena_new(&sources->arena, 1, sizeof *loaded);
    Source *source = &loaded->source;
    *source = (Source){.name = gathering->files[0].name,
                       .files = files,
                       .file_count = gathering->file_count,
                       .has_macro_include = gathering->macro_include_count > 0};
    bool *in_library = arena_new(&sources->arena, gathering->file_count, sizeof *in_library);
    for (size_t i = 0; i < gathering->file_count; i++) {
        files[i] = (SourceFile){gathering->files[i].name, gathering->files[i].text};
        in_library[i] = gathering->files[i].in_library;
    }
    loaded->in_library = in_library;
    remember(sources, loaded, request);
    loaded->include_macros = arena_new(&sources->arena, gathering->macros.consulted_count, sizeof(char *));
    for (size_t i = 0; i < gathering->macros.consulted_count; i++)
        loaded->include_macros[loaded->include_macro_count++] = gathering->macros.consulted[i];
    for (size_t i = 0, usage = 0; i < gathering->identifier_count; i++) {
        digest_map_get(&gathering->usages, gathering->identifiers[i], &usage);
        digest_map_put(&sources->usages, digest_join(source->digest, gathering->identifiers[i]), usage);
    }
    return loaded;
}

static Digest add_strings(Digest digest, const char *const *strings, size_t count) {
    for (size_t i = 0; i < count; i++)
        digest = digest_add(digest, strings[i]);
    return digest_join(digest, (Digest){.low = count});
}

static const Loaded *load(Sources *sources, const SourceRequest *request, Error *error) {
    Digest key =
        digest_add(digest_add((Digest){0}, request->file ? request->file : ""), request->code ? request->code : "");
    key = digest_join(key, (Digest){.low = request->is_shipped});
    key = add_strings(key, request->folders, request->folder_count);
    key = add_strings(key, request->pre_includes, request->pre_include_count);
    key = add_strings(key, request->links, request->link_count);
    key = add_strings(key, request->defines, request->define_count);
    size_t index = 0;
    if (digest_map_get(&sources->by_request, key, &index))
        return sources->loaded[index];

    SCOPED(gathering_free) Gathering gathering = {.arena = &sources->arena, .toolkit = sources->toolkit};
    return gathering_read(&gathering, sources->roots, request, error) ? keep(sources, &gathering, key) : NULL;
}

static bool decides_includes(const Loaded *loaded, const char *define) {
    for (size_t i = 0; i < loaded->include_macro_count; i++)
        if (token_is(define, loaded->include_macros[i]))
            return true;
    return false;
}

/* Only the macros that decide what is included are part of a request, or each variant would read the files again. */
const Source *sources_load(Sources *sources, const SourceRequest *request, Error *error) {
    SCOPED(memory_free) const char **deciding = memory_new(request->define_count, sizeof *deciding);
    SourceRequest narrowed = *request;
    narrowed.defines = deciding;
    narrowed.define_count = 0;
    const Loaded *loaded = NULL;
    for (size_t before = SIZE_MAX; before != narrowed.define_count && (loaded = load(sources, &narrowed, error));) {
        before = narrowed.define_count;
        for (size_t i = 0; i < request->define_count; i++)
            if (decides_includes(loaded, request->defines[i]) &&
                text_find(request->defines[i], deciding, narrowed.define_count) < 0)
                deciding[narrowed.define_count++] = request->defines[i];
    }
    return loaded ? &loaded->source : NULL;
}

bool sources_has_file(Sources *sources, const char *file) {
    SCOPED(arena_free) Arena arena = {0};
    bool found = false;
    for (size_t i = 0; i < ROOT_COUNT; i++)
        found |= file_exists(path_join(&arena, sources->roots[i], file));
    return found;
}

const Source *sources_find(const Sources *sources, Digest digest) {
    size_t index = 0;
    return digest_map_get(&sources->by_digest, digest, &index) ? &sources->loaded[index]->source : NULL;
}

Usage sources_usage(const Sources *sources, Digest digest, const char *identifier) {
    size_t usage = USAGE_ABSENT;
    digest_map_get(&sources->usages, digest_add(digest, identifier), &usage);
    return (Usage)usage;
}

static const Loaded *find_loaded(const Sources *sources, Digest digest) {
    size_t index = 0;
    digest_map_get(&sources->by_digest, digest, &index);
    return sources->loaded[index];
}

/* A library's free use of a name that the code also declares is taken for an inherited member or the like. */
static bool has_uses_meant(const Loaded *loaded, size_t file, NameUses uses) {
    return uses.is_tested || (uses.is_free && !loaded->in_library[file]);
}

static Reach find_reach(const Loaded *loaded, const char *parameter, bool is_number) {
    bool clashes = false, is_meant = false, is_tested = false;
    for (size_t i = 0; i < loaded->source.file_count; i++) {
        NameUses uses = scopes_find(loaded->source.files[i].text, parameter, "", NULL);
        clashes |= !uses.is_tested &&
                   (uses.is_local || (uses.is_member && is_number) || (uses.is_global && loaded->in_library[i]));
        is_meant |= has_uses_meant(loaded, i, uses);
        is_tested |= uses.is_tested && uses.is_local;
    }
    return !clashes || is_tested ? REACH_MACRO : is_meant ? REACH_RENAMED : REACH_NONE;
}

Reach sources_reach(Sources *sources, Digest digest, const char *parameter, bool is_number) {
    Digest key = digest_add(digest_add(digest, parameter), is_number ? "number" : "text");
    size_t reach = REACH_NONE;
    if (sources_usage(sources, digest, parameter) != USAGE_ABSENT && !digest_map_get(&sources->reaches, key, &reach))
        digest_map_put(&sources->reaches, key, reach = find_reach(find_loaded(sources, digest), parameter, is_number));
    return (Reach)reach;
}

const Source *sources_rename(Sources *sources, Digest digest, const char *const *parameters, size_t count) {
    Digest key = add_strings(digest, parameters, count);
    size_t index = 0;
    if (digest_map_get(&sources->by_request, key, &index))
        return &sources->loaded[index]->source;
    Loaded *renamed = arena_new(&sources->arena, 1, sizeof *renamed);
    *renamed = *find_loaded(sources, digest);
    SourceFile *files = arena_new(&sources->arena, renamed->source.file_count, sizeof *files);
    for (size_t i = 0; i < renamed->source.file_count; i++) {
        files[i] = renamed->source.files[i];
        for (size_t j = 0; j < count; j++) {
            SCOPED(text_free) Text text = {0};
            if (has_uses_meant(renamed, i, scopes_find(files[i].text, parameters[j], SOURCES_RENAMING_PREFIX, &text)))
                files[i].text = arena_string(&sources->arena, text.data);
        }
    }
    renamed->source.files = files;
    remember(sources, renamed, key);
    return &renamed->source;
}
