#include "script/macros.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "compile/tokens.h"

/* Of one include: ways to choose among definitions, replacements in each, and arguments of a macro. */
enum { CHOICE_LIMIT = 256, REPLACEMENT_LIMIT = 64, ARGUMENT_LIMIT = 16 };

typedef struct Macro {
    const char *name;
    const char *rest; /* of its line: any parameters, then the body */
} Macro;

typedef struct {
    Macros *macros;
    Arena arena;
    size_t choice; /* its digits pick the definitions, one for each macro that has several */
    size_t ways;   /* the product of those macros' numbers of definitions */
    size_t replacements;
} Expansion;

/* The macros that are being replaced, which stand for themselves meanwhile. */
typedef struct Active {
    const char *name;
    const struct Active *outer;
} Active;

typedef struct {
    const char *items[ARGUMENT_LIMIT];
    size_t count;
} Items;

static const char *expand(Expansion *expansion, const char *at, const Active *active);

void macros_define(Macros *macros, const char *line) {
    if (token_is_identifier(line))
        ARRAY_PUSH(macros->list, macros->count, macros->capacity,
                   (Macro){arena_slice(macros->arena, line, (size_t)(token_end(line) - line)), token_end(line)});
}

void macros_free(Macros *macros) {
    free(macros->list);
    free((void *)macros->consulted);
}

static const Macro *choose(Expansion *expansion, const char *name) {
    Macros *macros = expansion->macros;
    if (text_find(name, macros->consulted, macros->consulted_count) < 0)
        ARRAY_PUSH(macros->consulted, macros->consulted_count, macros->consulted_capacity,
                   arena_string(macros->arena, name));
    size_t count = 0;
    for (size_t i = 0; i < macros->count; i++)
        count += text_equal(macros->list[i].name, name);
    if (!count)
        return NULL;
    size_t skipped = expansion->choice % count;
    expansion->choice /= count;
    expansion->ways = expansion->ways * count < CHOICE_LIMIT ? expansion->ways * count : CHOICE_LIMIT;
    const Macro *macro = macros->list;
    while (!text_equal(macro->name, name) || skipped--)
        macro++;
    return macro;
}

/* Reads "(a, b)" at `open`. Returns what follows, or NULL if there is no such list. */
static const char *read_items(Arena *arena, const char *open, Items *items) {
    if (*open != '(')
        return NULL;
    const char *start = token_skip_blanks(open + 1), *end = start;
    int depth = 1;
    for (const char *at = start; *at && *at != '\n' && items->count < ARGUMENT_LIMIT; at = token_skip_blanks(end)) {
        depth += (*at == '(') - (*at == ')');
        if (!depth || (depth == 1 && *at == ',')) {
            items->items[items->count++] = arena_slice(arena, start, end > start ? (size_t)(end - start) : 0);
            start = token_skip_blanks(at + 1);
        }
        end = token_end(at);
        if (!depth)
            return end;
    }
    return NULL;
}

static const char *keep(Expansion *expansion, Text *text) {
    const char *kept = arena_string(&expansion->arena, text_string(text));
    text_free(text);
    return kept;
}

static const char *substitute(Expansion *expansion, const char *body, const Items *parameters, const Items *arguments,
                              const Active *active) {
    Text output = {0};
    bool pasted = false, quoted = false;
    for (const char *at = body, *next = NULL; *at && *at != '\n' && output.length < PATH_MAX; at = next) {
        bool pastes = text_starts_with(at, "##");
        const char *end = pastes ? at + 2 : token_end(at),
                   *token = arena_slice(&expansion->arena, at, (size_t)(end - at));
        next = token_skip_blanks(end);
        if (*at != '#') {
            int place =
                text_find(text_equal(token, "__VA_ARGS__") ? "..." : token, parameters->items, parameters->count);
            bool will_paste = text_starts_with(next, "##");
            if (place >= 0)
                token = (size_t)place < arguments->count ? arguments->items[place] : "";
            if (place >= 0 && !pasted && !quoted && !will_paste)
                token = expand(expansion, token, active);
            text_format(&output, quoted ? "\"%s\"" : "%s", token);
            text_add(&output, next > end && !will_paste && *next && *next != '\n' ? " " : "");
        }
        pasted = pastes;
        quoted = *at == '#' && !pastes;
    }
    return keep(expansion, &output);
}

/* What the identifier stands for. Moves `*next` past any arguments. */
static const char *replace(Expansion *expansion, const char *name, const char **next, const Active *active) {
    for (const Active *outer = active; outer; outer = outer->outer)
        if (text_equal(outer->name, name))
            return name;
    const Macro *macro = expansion->replacements < REPLACEMENT_LIMIT ? choose(expansion, name) : NULL;
    if (!macro)
        return name;
    Items parameters = {0}, arguments = {0};
    const char *body = macro->rest;
    if (*body == '(') {
        const char *after = read_items(&expansion->arena, token_skip_blanks(*next), &arguments);
        body = read_items(&expansion->arena, body, &parameters);
        if (!after || !body)
            return name;
        *next = after;
    }
    expansion->replacements++;
    body = substitute(expansion, token_skip_blanks(body + (*body == '=')), &parameters, &arguments, active);
    return expand(expansion, body, &(Active){name, active});
}

static const char *expand(Expansion *expansion, const char *at, const Active *active) {
    Text output = {0};
    for (const char *next = NULL; *at && *at != '\n' && output.length < PATH_MAX; at = next) {
        next = token_end(at);
        const char *token = arena_slice(&expansion->arena, at, (size_t)(next - at));
        text_add(&output, token_is_identifier(at) ? replace(expansion, token, &next, active) : token);
    }
    return keep(expansion, &output);
}

const char **macros_expand_include(Macros *macros, const char *line, size_t *count) {
    const char **names = arena_new(macros->arena, CHOICE_LIMIT, sizeof *names);
    *count = 0;
    for (size_t choice = 0, ways = 1; choice < ways; choice++) {
        Expansion expansion = {.macros = macros, .choice = choice, .ways = 1};
        const char *open = expand(&expansion, line, NULL);
        const char *close = *open == '"' || *open == '<' ? strchr(open + 1, *open == '<' ? '>' : '"') : NULL;
        if (close)
            names[(*count)++] = arena_slice(macros->arena, open + 1, (size_t)(close - open - 1));
        ways = expansion.ways > ways ? expansion.ways : ways;
        arena_free(&expansion.arena);
    }
    return names;
}
