#include "compile/includes.h"

#include <string.h>

#include "compile/preamble.h"
#include "compile/tokens.h"
#include "compile/toolchain.h"

typedef struct {
    Arena *arena;
    IncludeRules rules;
    SourceFiles all;
    DigestMap positions; /* by "<name>", or by what a wrapper includes */
    Text hiding, restoring;
} Arrangement;

/* Whether the source mentions the macro, and neither undefines it nor defines it but as a fallback. */
static bool is_only_read(const Source *source, const char *name) {
    bool is_mentioned = false;
    for (size_t i = 0; i < source->file_count; i++) {
        const char *directive = "";
        bool is_tested = false;
        for (const char *at = strstr(source->files[i].text, name) ? source->files[i].text : ""; *at;
             at = token_end(at)) {
            directive = *at == '#' ? token_skip_blanks(at + 1) : *at == '\n' ? "" : directive;
            bool is_name = *at == *name && token_is(at, name);
            is_mentioned |= is_name;
            is_tested |= text_starts_with(directive, "if") && (is_name || token_is(at, "kernel_tuner"));
            if (is_name && *directive && at == token_skip_blanks(token_end(directive)) &&
                (token_is(directive, "undef") || (token_is(directive, "define") && !is_tested)))
                return false;
        }
    }
    return is_mentioned;
}

/* NDEBUG and the reserved names are how headers are configured. NVRTC has no push_macro. */
static void hide_macros(Arrangement *arrangement, const Unit *unit) {
    for (size_t i = 0; i < unit->define_count; i++) {
        const char *name = arena_slice(arrangement->arena, unit->defines[i], strcspn(unit->defines[i], "=("));
        if (*name == '_' || text_equal(name, "NDEBUG") || !is_only_read(&unit->source, name))
            continue;
        text_format(&arrangement->hiding, "#undef %s\n", name);
        text_format(&arrangement->restoring, "#undef %s\n", name);
        preamble_define(unit->defines[i], &arrangement->restoring);
    }
}

static const char *respell(Arrangement *arrangement, const char *written, bool is_included) {
    Arena *arena = arrangement->arena;
    SourceFiles *all = &arrangement->all;
    const char *folder = arrangement->rules.toolkit_folder;
    Digest key = digest_add((Digest){0}, written);
    size_t position = all->count;
    if (digest_map_get(&arrangement->positions, key, &position) ||
        (is_included && digest_map_get(&arrangement->positions, key = digest_add(key, "wrapped"), &position)))
        return arrangement->rules.spell(all, position, arena);
    if (!is_included || !arrangement->hiding.length ||
        (folder && !toolchain_has_header(folder, arena_slice(arena, written + 1, strlen(written) - 2))))
        return written;
    digest_map_put(&arrangement->positions, key, position);
    ARRAY_PUSH(all->files, all->count, all->capacity,
               (SourceFile){arena_format(arena, "tunefork_include_%zu", position),
                            arena_format(arena, "%s#include %s\n%s", arrangement->hiding.data, written,
                                         arrangement->restoring.data)});
    return arrangement->rules.spell(all, position, arena);
}

static const char *rewrite(Arrangement *arrangement, const char *text) {
    SCOPED(text_free) Text output = {0};
    const char *copied = text;
    for (const char *at = text; *at; at = token_end(at)) {
        const char *open = token_header_name(at), *end = open ? token_header_name_end(open) : NULL;
        if (!end)
            continue;
        text_add_bytes(&output, copied, (size_t)(open - copied));
        text_add(&output,
                 respell(arrangement, arena_slice(arrangement->arena, open, (size_t)(end - open)), *at == '#'));
        copied = end;
        at = end[-1] == '>' ? end - 1 : open;
    }
    text_add(&output, copied);
    return arena_string(arrangement->arena, output.data);
}

SourceFiles includes_arrange(const Unit *unit, IncludeRules rules, Arena *arena) {
    const Source *source = &unit->source;
    Arrangement arrangement = {.arena = arena, .rules = rules};
    SourceFiles *all = &arrangement.all;
    hide_macros(&arrangement, unit);
    for (size_t i = 0; i < source->file_count; i++) {
        ARRAY_PUSH(all->files, all->count, all->capacity, source->files[i]);
        digest_map_put(&arrangement.positions, digest_add((Digest){0}, arena_format(arena, "<%s>", all->files[i].name)),
                       i);
    }
    for (size_t i = 0; i < source->file_count; i++) {
        const char *text = rewrite(&arrangement, source->files[i].text);
        all->files[i].text = text;
    }
    digest_map_free(&arrangement.positions);
    text_free(&arrangement.hiding);
    text_free(&arrangement.restoring);
    return *all;
}
