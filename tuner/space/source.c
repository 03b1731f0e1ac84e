#include "space/source.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/install.h"

/* A source that includes all of CUTLASS reads about 700 files and 20 MB. */
#define SOURCE_LIMIT_BYTES MEGABYTES(64)
enum { SOURCE_FILE_LIMIT = 4096, ROOT_COUNT = 3 };

struct Sources {
    Arena arena;
    const char *roots[ROOT_COUNT];
    const Source **loaded;
    size_t loaded_count, loaded_capacity;
    DigestMap by_request, by_digest;
    DigestMap usages; /* by a source's digest joined with an identifier */
};

typedef struct {
    const char *name, *path, *text;
} Gathered;

/* One source being read. `files` is also the list of work: each entry is scanned in turn and may add more. */
typedef struct {
    Arena *arena;
    const char **folders;
    size_t folder_count;
    Gathered *files;
    size_t file_count, file_capacity, total_bytes;
    Digest *identifiers;
    size_t identifier_count, identifier_capacity;
    DigestMap usages;
} Gathering;

Sources *sources_create(const char *script_folder) {
    Sources *sources = memory_new(1, sizeof *sources);
    sources->roots[0] = arena_string(&sources->arena, script_folder);
    sources->roots[1] = path_join(&sources->arena, script_folder, "../kernels");
    sources->roots[2] = install_data(&sources->arena, "kernels");
    return sources;
}

void sources_free(Sources *sources) {
    if (!sources)
        return;
    digest_map_free(&sources->by_request);
    digest_map_free(&sources->by_digest);
    digest_map_free(&sources->usages);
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

/* The name under which the compiler will know the file at `path`; NULL when there is no such file. */
static const char *enlist(Gathering *gathering, const char *path, const char *written) {
    const char *resolved = file_exists(path) ? path_resolve(gathering->arena, path) : NULL;
    if (!resolved)
        return NULL;
    const char *name = plain_name(gathering->arena, written);
    bool taken = false;
    for (size_t i = 0; i < gathering->file_count; i++) {
        if (gathering->files[i].path && text_equal(gathering->files[i].path, resolved))
            return gathering->files[i].name;
        taken |= text_equal(gathering->files[i].name, name);
    }
    if (taken)
        name = arena_format(gathering->arena, "%zu/%s", gathering->file_count, name);
    ARRAY_PUSH(gathering->files, gathering->file_count, gathering->file_capacity, (Gathered){name, resolved, NULL});
    return name;
}

static const char *enlist_from_folders(Gathering *gathering, const char *written) {
    const char *name = NULL;
    for (size_t i = 0; i < gathering->folder_count && !name; i++)
        name = enlist(gathering, path_join(gathering->arena, gathering->folders[i], written), written);
    return name;
}

static const char *enlist_included(Gathering *gathering, Gathered includer, const char *written) {
    Arena *arena = gathering->arena;
    const char *name = NULL;
    if (includer.path)
        name = enlist(gathering, path_join(arena, path_folder(arena, includer.path), written),
                      path_join(arena, path_folder(arena, includer.name), written));
    return name ? name : enlist_from_folders(gathering, written);
}

/* Copies the directive at `at` if it includes one of our files, under that file's one name. Returns what is next. */
static const char *copy_include(Gathering *gathering, Gathered includer, const char *at, Text *output) {
    const char *word = at + 1 + strspn(at + 1, " \t");
    if (!text_starts_with(word, "include"))
        return NULL;
    const char *open = word + strlen("include");
    open += strspn(open, " \t");
    size_t length = *open == '"' || *open == '<' ? strcspn(open + 1, "\">\n") : 0;
    if (!length || open[1 + length] == '\n' || !open[1 + length])
        return NULL;
    const char *name = enlist_included(gathering, includer, arena_slice(gathering->arena, open + 1, length));
    if (name)
        text_format(output, "#include <%s>", name);
    else
        text_add_bytes(output, at, (size_t)(open + length + 2 - at));
    return open + length + 2;
}

static bool is_word_character(char character) {
    return isalnum((unsigned char)character) || character == '_';
}

const char *source_skip_token(const char *at) {
    if (at[0] == '/' && at[1] == '/')
        return strchrnul(at, '\n');
    if (at[0] == '/' && at[1] == '*') {
        const char *end = strstr(at + 2, "*/");
        return end ? end + 2 : at + strlen(at);
    }
    const char *end = at + 1;
    if (*at == '"' || *at == '\'') {
        while (*end && *end != *at && *end != '\n')
            end += end[0] == '\\' && end[1] ? 2 : 1;
        return *end == *at ? end + 1 : end;
    }
    /* The quote is a digit separator, as in 1'000. */
    while (is_word_character(*at) && (is_word_character(*end) || (*end == '\'' && isdigit((unsigned char)*at))))
        end++;
    return end;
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
    for (bool after_type = false; *at;) {
        const char *next = *at == '#' ? copy_include(gathering, file, at, output) : NULL;
        if (!next) {
            next = source_skip_token(at);
            text_add_bytes(output, at, (size_t)(next - at));
        }
        if (isalpha((unsigned char)*at) || *at == '_')
            note_identifier(gathering, digest_bytes(at, (size_t)(next - at)),
                            after_type ? USAGE_DECLARED : USAGE_MENTIONED);
        if (*at != ' ')
            after_type = is_type_word(at, (size_t)(next - at));
        at = next;
    }
}

static bool gather(Gathering *gathering, Error *error) {
    Text content = {0}, output = {0};
    bool done = true;
    for (size_t i = 0; done && i < gathering->file_count; i++) {
        Gathered file = gathering->files[i];
        if (file.path) {
            done = file_read_text(file.path, SOURCE_LIMIT_BYTES, &content, error);
            file.text = text_string(&content);
        }
        output.length = 0;
        text_add(&output, "");
        if (done)
            scan(gathering, file, file.text, &output);
        gathering->files[i].text = arena_string(gathering->arena, output.data);
        gathering->total_bytes += output.length;
        if (gathering->file_count > SOURCE_FILE_LIMIT || gathering->total_bytes > SOURCE_LIMIT_BYTES)
            done = error_set(error, STATUS_BAD_INPUT, "%s includes more than the limit of %d files or %s",
                             gathering->files[0].name, SOURCE_FILE_LIMIT, label_bytes(SOURCE_LIMIT_BYTES).text);
    }
    text_free(&content);
    text_free(&output);
    return done;
}

static void keep(Sources *sources, const Gathering *gathering, Digest request) {
    SourceFile *files = arena_new(&sources->arena, gathering->file_count, sizeof *files);
    Source *source = arena_new(&sources->arena, 1, sizeof *source);
    *source = (Source){.name = gathering->files[0].name, .files = files, .file_count = gathering->file_count};
    for (size_t i = 0; i < gathering->file_count; i++) {
        files[i] = (SourceFile){gathering->files[i].name, gathering->files[i].text};
        source->digest = digest_add(digest_add(source->digest, files[i].name), files[i].text);
    }
    for (size_t i = 0, usage = 0; i < gathering->identifier_count; i++) {
        digest_map_get(&gathering->usages, gathering->identifiers[i], &usage);
        digest_map_put(&sources->usages, digest_join(source->digest, gathering->identifiers[i]), usage);
    }
    digest_map_put(&sources->by_request, request, sources->loaded_count);
    digest_map_put(&sources->by_digest, source->digest, sources->loaded_count);
    ARRAY_PUSH(sources->loaded, sources->loaded_count, sources->loaded_capacity, source);
}

const Source *sources_load(Sources *sources, const char *file, const char *code, const char *const *include_folders,
                           size_t folder_count, Error *error) {
    Digest request = digest_add(digest_add((Digest){0}, file ? file : ""), code ? code : "");
    for (size_t i = 0; i < folder_count; i++)
        request = digest_add(request, include_folders[i]);
    size_t index = sources->loaded_count;
    if (digest_map_get(&sources->by_request, request, &index))
        return sources->loaded[index];

    Gathering gathering = {.arena = &sources->arena, .folder_count = folder_count + ROOT_COUNT};
    gathering.folders = arena_new(gathering.arena, gathering.folder_count, sizeof *gathering.folders);
    for (size_t i = 0; i < gathering.folder_count; i++)
        gathering.folders[i] = i < folder_count ? path_join(gathering.arena, sources->roots[0], include_folders[i])
                                                : sources->roots[i - folder_count];
    bool done = true;
    if (!file)
        ARRAY_PUSH(gathering.files, gathering.file_count, gathering.file_capacity,
                   (Gathered){"inline.cu", NULL, code ? code : ""});
    else if (!enlist_from_folders(&gathering, file))
        done = error_set(error, STATUS_BAD_INPUT, "cannot find the source '%s' in %s, %s or among the shipped kernels",
                         file, sources->roots[0], sources->roots[1]);
    done = done && gathering.files && gather(&gathering, error);
    if (done)
        keep(sources, &gathering, request);
    free(gathering.files);
    free(gathering.identifiers);
    digest_map_free(&gathering.usages);
    return done ? sources->loaded[index] : NULL;
}

const Source *sources_find(const Sources *sources, Digest digest) {
    size_t index = 0;
    return digest_map_get(&sources->by_digest, digest, &index) ? sources->loaded[index] : NULL;
}

Usage sources_usage(const Sources *sources, Digest digest, const char *identifier) {
    size_t usage = USAGE_ABSENT;
    digest_map_get(&sources->usages, digest_add(digest, identifier), &usage);
    return (Usage)usage;
}
