#include "script/gathering.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "compile/stand_ins.h"
#include "compile/tokens.h"
#include "compile/toolchain.h"

/* A source that includes all of CUTLASS reads about 700 files and 20 MB, and one with all of PyTorch's API 4000 files.
 */
#define SOURCE_LIMIT_BYTES MEGABYTES(64)
enum { SOURCE_FILE_LIMIT = 16384 };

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
 * library's, which has a string.h or a complex.h of its own beside it as often as not. A bare word names a header of
 * the C++ library, and a file of that name beside the includer is a wrapper of it, or a program. */
static const char *enlist_bracketed(Gathering *gathering, Gathered includer, const char *written) {
    bool is_foreign = toolchain_has_header(gathering->toolkit, written) || stand_ins_have(written) ||
                      !strpbrk(written, "./") || (includer.in_library && toolchain_has_header("/usr/include", written));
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

static bool enlist_requested(Gathering *gathering, const char *const *roots, const SourceRequest *request, Text *prefix,
                             Error *error) {
    if (!request->file)
        add_file(gathering, (Gathered){.name = "inline.cu", .text = request->code ? request->code : ""});
    else if (!enlist_from_folders(gathering, request->file, gathering->folder_count))
        return error_set(error, STATUS_BAD_INPUT, "cannot find the source '%s' in %s, %s or among the shipped kernels",
                         request->file, roots[0], roots[1]);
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

bool gathering_read(Gathering *gathering, const char *const *roots, const SourceRequest *request, Error *error) {
    Arena *arena = gathering->macros.arena = gathering->arena;
    gathering->folder_count = request->folder_count + ROOT_COUNT;
    gathering->folders = arena_new(arena, gathering->folder_count, sizeof *gathering->folders);
    for (size_t i = 0; i < gathering->folder_count; i++)
        gathering->folders[i] = i < request->folder_count
                                    ? path_join(arena, roots[0], request->folders[i])
                                    : roots[request->is_shipped ? ROOT_COUNT - 1 : i - request->folder_count];
    for (size_t i = 0; i < request->define_count; i++)
        macros_define(&gathering->macros, request->defines[i]);
    SCOPED(text_free) Text prefix = {0};
    return enlist_requested(gathering, roots, request, &prefix, error) &&
           gather(gathering, text_string(&prefix), error);
}

void gathering_free(Gathering *gathering) {
    free(gathering->files);
    free(gathering->identifiers);
    free(gathering->macro_includes);
    macros_free(&gathering->macros);
    digest_map_free(&gathering->usages);
    digest_map_free(&gathering->by_path);
    digest_map_free(&gathering->by_name);
}
