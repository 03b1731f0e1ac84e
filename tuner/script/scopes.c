#include "script/scopes.h"

#include <stdlib.h>
#include <string.h>

#include "compile/tokens.h"

typedef struct {
    const char *name;
    NameUses uses;
    const char **places; /* of the free uses, of which those from `settled` on are in the present declaration */
    size_t count, capacity, settled;
    const char **in_directives; /* likewise, but no declaration claims them */
    size_t directive_count, directive_capacity;
    const char *before[3]; /* the last tokens, the latest first */
    int braces, parentheses;
    int declarator_depth;          /* where a comma starts another declarator; -1 for nowhere */
    int conditions, fallback_from; /* the depth of #if, and that of one which asks whether a tuner is at work */
    bool is_declared, is_template, opens_namespace;
} Scan;

static bool is_among(const char *at, const char *words) {
    size_t length = (size_t)(token_end(at) - at);
    for (const char *word = words; *word; word += strcspn(word, " "), word += *word == ' ')
        if (strcspn(word, " ") == length && !strncmp(word, at, length))
            return true;
    return false;
}

/* "a * b" and "a > b" are told from declarations only by the type's name. */
static bool follows_type(const Scan *scan) {
    const char *last = scan->before[0], *earlier = scan->before[1];
    if (token_is_identifier(last))
        return !is_among(last, "return else do case goto new delete throw sizeof and or not xor struct enum using "
                               "namespace typedef operator public private protected static volatile constexpr") &&
               (!token_is(last, "const") || *earlier == '*');
    return (*last == '*' || *last == '&') && !strchr("=[+-*/%?", *scan->before[2]) &&
           !token_is(scan->before[2], "return") &&
           (is_among(earlier, "auto bool char const double float half int long short unsigned void __half float2 "
                              "float4 half2 __nv_bfloat16") ||
            (token_is_identifier(earlier) && token_end(earlier) - earlier > 2 &&
             !strncmp(token_end(earlier) - 2, "_t", 2)));
}

static bool is_declarator(const Scan *scan, const char *at) {
    const char *next = token_skip_blanks(token_end(at));
    while (*next == '\n')
        next = token_skip_blanks(next + 1);
    if (!*next || !strchr("=,;[){>:", *next) || text_starts_with(next, "==") || text_starts_with(next, "::"))
        return false;
    return follows_type(scan) || (*scan->before[0] == ',' && strchr("=,;[", *next) && !scan->parentheses &&
                                  scan->declarator_depth == scan->braces);
}

static bool is_member(const Scan *scan) {
    const char *last = scan->before[0], *earlier = scan->before[1];
    return (*last == '.' && *earlier != '.') ||
           (earlier + 1 == last && (text_starts_with(earlier, "->") || text_starts_with(earlier, "::")));
}

static void take_identifier(Scan *scan, const char *at) {
    bool declares = is_declarator(scan, at), is_nested = scan->braces || scan->parentheses || scan->is_template;
    if (declares && !scan->parentheses && !scan->is_template)
        scan->declarator_depth = scan->braces;
    if (!scan->braces && !scan->parentheses) {
        scan->is_template |= token_is(at, "template");
        scan->opens_namespace |= token_is(at, "namespace");
    }
    if (!token_is(at, scan->name))
        return;
    if (is_member(scan)) {
        scan->uses.is_member = true;
        return;
    }
    declares &= !scan->fallback_from;
    scan->is_declared |= declares && is_nested;
    scan->uses.is_global |= declares && !is_nested;
    ARRAY_PUSH(scan->places, scan->count, scan->capacity, at);
}

static void end_declaration(Scan *scan) {
    scan->uses.is_local |= scan->is_declared;
    scan->settled = scan->count = scan->is_declared ? scan->settled : scan->count;
    scan->is_declared = scan->is_template = scan->opens_namespace = false;
}

static void take_punctuation(Scan *scan, char mark) {
    bool is_transparent = !scan->braces && (scan->opens_namespace || *scan->before[0] == '"');
    scan->parentheses += (mark == '(') - (mark == ')' && scan->parentheses);
    scan->braces += (mark == '{' && !is_transparent) - (mark == '}' && scan->braces);
    if (mark == ';' || mark == '<' || scan->braces < scan->declarator_depth)
        scan->declarator_depth = -1;
    if (!scan->braces && !scan->parentheses && strchr(";{}", mark))
        end_declaration(scan);
}

/* Returns the end of its line. */
static const char *take_directive(Scan *scan, const char *at) {
    const char *word = token_skip_blanks(at + 1), *last = at;
    bool opens = is_among(word, "if ifdef ifndef"), is_code = token_is(word, "define");
    bool is_pragma = token_is(word, "pragma") && token_is(token_skip_blanks(token_end(word)), "unroll");
    scan->conditions += opens - token_is(word, "endif");
    scan->fallback_from = scan->conditions < scan->fallback_from ? 0 : scan->fallback_from;
    for (at = token_end(word); *at && *at != '\n'; last = at, at = token_end(at)) {
        if (opens && !scan->fallback_from && token_is(at, "kernel_tuner"))
            scan->fallback_from = scan->conditions;
        if (*at != *scan->name || !token_is(at, scan->name))
            continue;
        scan->uses.is_tested |= opens || is_among(word, "elif include");
        if (is_pragma)
            ARRAY_PUSH(scan->places, scan->count, scan->capacity, at);
        else if (is_code && *last == '.')
            scan->uses.is_member = true;
        else if (is_code || opens || is_among(word, "elif undef") ||
                 (token_is(word, "include") && !strchr("</", *last)))
            ARRAY_PUSH(scan->in_directives, scan->directive_count, scan->directive_capacity, at);
    }
    return at;
}

static int compare_places(const void *left, const void *right) {
    const char *one = *(const char *const *)left, *other = *(const char *const *)right;
    return (one > other) - (one < other);
}

NameUses scopes_find(const char *text, const char *name, const char *prefix, Text *output) {
    Scan scan = {.name = name, .before = {";", ";", ";"}, .declarator_depth = -1};
    for (const char *at = strstr(text, name) ? token_skip_blanks(text) : ""; *at;) {
        if (*at == '#') {
            at = take_directive(&scan, at);
            continue;
        }
        if (token_is_identifier(at))
            take_identifier(&scan, at);
        else
            take_punctuation(&scan, *at);
        if (*at != '\n') {
            scan.before[2] = scan.before[1];
            scan.before[1] = scan.before[0];
            scan.before[0] = at;
        }
        at = token_skip_blanks(token_end(at));
    }
    end_declaration(&scan);
    for (size_t i = 0; i < scan.directive_count; i++)
        ARRAY_PUSH(scan.places, scan.count, scan.capacity, scan.in_directives[i]);
    if (output && scan.count)
        qsort((void *)scan.places, scan.count, sizeof *scan.places, compare_places);
    for (size_t i = 0; output && i < scan.count; text = scan.places[i++])
        text_format(output, "%.*s%s", (int)(scan.places[i] - text), text, prefix);
    if (output)
        text_add(output, text);
    scan.uses.is_free = scan.count > 0;
    free((void *)scan.places);
    free((void *)scan.in_directives);
    return scan.uses;
}
