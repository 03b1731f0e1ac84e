#include "script/source.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/install.h"
#include "compile/stand_ins.h"
#include "compile/tokens.h"
#include "compile/toolchain.h"
#include "script/macros.h"
#include "script/scopes.h"

/* A source that includes all of CUTLASS reads about 700 files and 20 MB, and one with all of PyTorch's API 4000 files.
 */
#define SOURCE_LIMIT_BYTES MEGABYTES(64)
enum { SOURCE_FILE_LIMIT = 16384, ROOT_COUNT = 3 };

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

typedef struct {
    const char *name, *path, *text;
    bool in_library;
} Gathered;

typedef struct {
    Gathered includer;
    const char *operand;
} MacroInclude;

/* One source being read. `files` is also the list of work: each entry is scanned in turn and may add more. */
typedef struct {
    Arena *arena;
    const char *toolkit;
    const char **folders; /* the request's, then the roots */
    size_t folder_count;
    DigestMap by_path, by_name;
    Gathered *files;
    size_t file_count, file_capacity, scanned_count, total_bytes;
    Macros macros;
    MacroInclude *macro_includes;
    size_t macro_include_count, macro_include_capacity;
    Digest *identifiers;
    size_t identifier_count, identifier_capacity;
    DigestMap usages;
} Gathering;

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

/* A relative path with no "." or "..", and nothing that would end an #include or #line directive. */
static char *plain_name(Arena *arena, const char *path) {
    size_t count = 0, kept = 0;
    char **parts = text_split(arena, path[0] == '/' ? path_name(path) : path, '/', &count);
    for (size_t i = 0; i < count; i++) {
        if (text_equal(parts[i], ".."))
            kept -= kept > 0;
        else if (*parts[i] && !text_equal(parts[i], "."))
            parts[kept++] = parts[i];
    }
    char *name = arena_string(arena, kept ? parts[0] : "source");
    for (size_t i = 1; i < kept; i++)
        name = path_join(arena, name, parts[i]);
    for (char *at = name; *at; at++)
        if ((unsigned char)*at < ' ' || strchr("\"<>\\", *at))
            *at = '_';
    return name;
}

static void add_file(Gathering *gathering, Gathered file) {
    if (file.path)
        digest_map_put(&gathering->by_path, digest_add((Digest){0}, file.path), gathering->file_count);
    digest_map_put(&gathering->by_name, digest_add((Digest){0}, file.name), gathering->file_count);
    ARRAY_PUSH(gathering->files, gathering->file_count, gathering->file_capacity, file);
}

/* The name under which the compiler will know the file at `path`; NULL when there is no such file. */
static const char *enlist(Gathering *gathering, const char *path, const char *written, bool in_library) {
    const char *resolved = file_exists(path) ? path_resolve(gathering->arena, path) : NULL;
    size_t known = 0;
    if (!resolved)
        return NULL;
    if (digest_map_get(&gathering->by_path, digest_add((Digest){0}, resolved), &known))
        return gathering->files[known].name;
    const char *name = plain_name(gathering->arena, written);
    /* The compiler would give the toolkit's own headers a file that has the name of one of them. */
    if (digest_map_get(&gathering->by_name, digest_add((Digest){0}, name), NULL) ||
        (gathering->file_count && !in_library && toolchain_has_header(gathering->toolkit, name)))
        name = arena_format(gathering->arena, "%zu/%s", gathering->file_count, name);
    add_file(gathering, (Gathered){.name = name, .path = resolved, .in_library = in_library});
    return name;
}

/* Looks in the first `count` folders. */
static const char *enlist_from_folders(Gathering *gathering, const char *written, size_t count) {
    const char *name = NULL;
    for (size_t i = 0; i < count && !name; i++)
        name = enlist(gathering, path_join(gathering->arena, gathering->folders[i], written), written,
                      gathering->file_count && i < gathering->folder_count - ROOT_COUNT);
    return name;
}

static const char *enlist_included(Gathering *gathering, Gathered includer, const char *written) {
    Arena *arena = gathering->arena;
    const char *name = NULL;
    if (includer.path)
        name = enlist(gathering, path_join(arena, path_folder(arena, includer.path), written),
                      path_join(arena, path_folder(arena, includer.name), written), includer.in_library);
    return name ? name : enlist_from_folders(gathering, written, gathering->folder_count);
}

/* Only a folder that was asked for goes before the toolkit's headers, and before the system's where the includer is a
 * library's, which has a string.h or a complex.h of its own beside it as often as not. */
static const char *enlist_bracketed(Gathering *gathering, Gathered includer, const char *written) {
    bool is_foreign = toolchain_has_header(gathering->toolkit, written) || stand_ins_have(written) ||
                      (includer.in_library && toolchain_has_header("/usr/include", written));
    return is_foreign ? enlist_from_folders(gathering, written, gathering->folder_count - ROOT_COUNT)
                      : enlist_included(gathering, includer, written);
}

/* Copies the "name" or <name> at `open`, as the one name of our file if it is one. Returns what follows, or NULL. */
static const char *copy_header_name(Gathering *gathering, Gathered includer, const char *open, Text *output) {
    const char *end = token_header_name_end(open);
    if (!end)
        return NULL;
    const char *written = arena_slice(gathering->arena, open + 1, (size_t)(end - open - 2));
    const char *name = (*open == '<' ? enlist_bracketed : enlist_included)(gathering, includer, written);
    if (name)
        text_format(output, "<%s>", name);
    else
        text_add_bytes(output, open, (size_t)(end - open));
    return end;
}

/* Notes a directive at `at` that defines or includes a macro. Returns where a header's name follows, or NULL. */
static const char *read_directive(Gathering *gathering, Gathered file, const char *at) {
    const char *word = *at == '#' ? token_skip_blanks(at + 1) : "", *operand = token_header_name(at);
    if (token_is(word, "define"))
        macros_define(&gathering->macros, token_skip_blanks(token_end(word)));
    if (*at == '#' && operand && token_is_identifier(operand))
        ARRAY_PUSH(gathering->macro_includes, gathering->macro_include_count, gathering->macro_include_capacity,
                   (MacroInclude){file, operand});
    return operand;
}

static void note_identifier(Gathering *gathering, Digest identifier, Usage usage) {
    size_t known = USAGE_ABSENT;
    if (!digest_map_get(&gathering->usages, identifier, &known))
        ARRAY_PUSH(gathering->identifiers, gathering->identifier_count, gathering->identifier_capacity, identifier);
    if (usage > known)
        digest_map_put(&gathering->usages, identifier, usage);
}

static bool is_type_word(const char *word, size_t length) {
    static const char *const words[] = {"auto", "bool", "class", "int", "long", "size_t", "typename", "unsigned"};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (strlen(words[i]) == length && text_starts_with(word, words[i]))
            return true;
    return false;
}

static void scan(Gathering *gathering, Gathered file, const char *at, Text *output) {
    const char *header_name = NULL;
    for (bool after_type = false; *at;) {
        const char *next = at == header_name ? copy_header_name(gathering, file, at, output) : NULL;
        if (!next) {
            next = token_end(at);
            text_add_bytes(output, at, (size_t)(next - at));
        }
        if (*at == '#' || *at == '_')
            header_name = read_directive(gathering, file, at);
        if (token_is_identifier(at))
            note_identifier(gathering, digest_bytes(at, (size_t)(next - at)),
                            after_type ? USAGE_DECLARED : USAGE_MENTIONED);
        if (*at != ' ')
            after_type = is_type_word(at, (size_t)(next - at));
        at = next;
    }
}

/* `prefix` goes before the first file's text. Macros point into the texts, which therefore last as long as `texts`. */
static bool scan_new_files(Gathering *gathering, const char *prefix, Arena *texts, Error *error) {
    SCOPED(text_free) Text content = {0}, output = {0};
    bool done = true;
    for (size_t i = gathering->scanned_count; done && i < gathering->file_count; gathering->scanned_count = ++i) {
        Gathered file = gathering->files[i];
        if (file.path) {
            done = file_read_text(file.path, SOURCE_LIMIT_BYTES, &content, error);
            file.text = arena_string(texts, text_string(&content));
        }
        output.length = 0;
        text_add(&output, i ? "" : prefix);
        if (i && !file.path)
            text_add(&output, file.text);
        else if (done)
            scan(gathering, file, file.text, &output);
        gathering->files[i].text = arena_string(gathering->arena, output.data);
        gathering->total_bytes += output.length;
        if (gathering->file_count > SOURCE_FILE_LIMIT || gathering->total_bytes > SOURCE_LIMIT_BYTES)
            done = error_set(error, STATUS_BAD_INPUT, "%s includes more than the limit of %d files or %s",
                             gathering->files[0].name, SOURCE_FILE_LIMIT, label_bytes(SOURCE_LIMIT_BYTES).text);
    }
    return done;
}

/* A macro cannot be rewritten, so the compiler is also given the file under the name that the macro spells. */
static bool enlist_alias(Gathering *gathering, Gathered includer, const char *written, Error *error) {
    const char *name = enlist_included(gathering, includer, written);
    if (!name || text_equal(name, written))
        return true;
    const char *text = arena_format(gathering->arena, "#include <%s>\n", name);
    for (const Gathered *file = gathering->files; file < gathering->files + gathering->file_count; file++)
        if (text_equal(file->name, written))
            return (!file->path && text_equal(file->text, text)) ||
                   error_set(error, STATUS_BAD_INPUT,
                             "%s includes '%s' through a macro, and another file is included by that name too; give "
                             "one of them a longer path",
                             includer.name, written);
    add_file(gathering, (Gathered){.name = written, .text = text});
    return true;
}

/* A file that a macro names may define macros that name more. */
static bool gather(Gathering *gathering, const char *prefix, Error *error) {
    SCOPED(arena_free) Arena texts = {0};
    bool done = true;
    while (done && gathering->scanned_count < gathering->file_count) {
        done = scan_new_files(gathering, prefix, &texts, error);
        for (size_t i = 0, count = 0; done && i < gathering->macro_include_count; i++) {
            MacroInclude include = gathering->macro_includes[i];
            const char **names = macros_expand_include(&gathering->macros, include.operand, &count);
            for (size_t j = 0; done && j < count; j++)
                done = enlist_alias(gathering, include.includer, names[j], error);
        }
    }
    return done;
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

static bool enlist_requested(Sources *sources, Gathering *gathering, const SourceRequest *request, Text *prefix,
                             Error *error) {
    if (!request->file)
        add_file(gathering, (Gathered){.name = "inline.cu", .text = request->code ? request->code : ""});
    else if (!enlist_from_folders(gathering, request->file, gathering->folder_count))
        return error_set(error, STATUS_BAD_INPUT, "cannot find the source '%s' in %s, %s or among the shipped kernels",
                         request->file, sources->roots[0], sources->roots[1]);
    for (size_t i = 0; i < request->link_count; i++)
        if (!enlist_from_folders(gathering, request->links[i], gathering->folder_count) ||
            gathering->file_count != i + 2)
            return error_set(error, STATUS_BAD_INPUT, "the source '%s' in `link` is missing, or is named twice",
                             request->links[i]);
    for (size_t i = 0; gathering->files && i < request->pre_include_count; i++) {
        const char *name = enlist_included(gathering, gathering->files[0], request->pre_includes[i]);
        text_format(prefix, "#include <%s>\n#line 1\n", name ? name : request->pre_includes[i]);
    }
    return gathering->files != NULL;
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

    Arena *arena = &sources->arena;
    Gathering gathering = {.arena = arena,
                           .toolkit = sources->toolkit,
                           .folder_count = request->folder_count + ROOT_COUNT,
                           .macros.arena = arena};
    gathering.folders = arena_new(arena, gathering.folder_count, sizeof *gathering.folders);
    for (size_t i = 0; i < gathering.folder_count; i++)
        gathering.folders[i] = i < request->folder_count
                                   ? path_join(arena, sources->roots[0], request->folders[i])
                                   : sources->roots[request->is_shipped ? ROOT_COUNT - 1 : i - request->folder_count];
    for (size_t i = 0; i < request->define_count; i++)
        macros_define(&gathering.macros, request->defines[i]);
    SCOPED(text_free) Text prefix = {0};
    bool done = enlist_requested(sources, &gathering, request, &prefix, error) &&
                gather(&gathering, text_string(&prefix), error);
    const Loaded *loaded = done ? keep(sources, &gathering, key) : NULL;
    free(gathering.files);
    free(gathering.identifiers);
    free(gathering.macro_includes);
    macros_free(&gathering.macros);
    digest_map_free(&gathering.usages);
    digest_map_free(&gathering.by_path);
    digest_map_free(&gathering.by_name);
    return loaded;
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
