#include "compile/preprocessed.h"

#include <ctype.h>
#include <string.h>

#include "base/digest.h"
#include "compile/tokens.h"

static bool is_marker(const char *line) {
    return line[0] == '#' && line[1] == ' ' && isdigit((unsigned char)line[2]);
}

static const char *next_line(const char *at) {
    const char *end = strchrnul(at, '\n');
    return *end ? end + 1 : end;
}

static char *marked_file(const char *marker, Arena *arena) {
    const char *open = marker + strcspn(marker, "\"\n");
    char *name = arena_slice(arena, open, *open == '"' ? (size_t)(token_end(open) - open) : 0), *kept = name;
    for (const char *at = name + (*name != '\0'); *at && *at != '"'; at++)
        *kept++ = *(at += *at == '\\' && at[1]);
    *kept = '\0';
    return name;
}

const char **preprocessed_headers(const char *text, Arena *arena, size_t *count) {
    size_t capacity = *count = 0;
    for (const char *line = text; *line; line = next_line(line))
        capacity += is_marker(line);
    const char **headers = arena_new(arena, capacity, sizeof *headers);
    SCOPED(digest_map_free) DigestMap seen = {0};
    for (const char *line = text; *line; line = next_line(line)) {
        const char *open = is_marker(line) ? line + strcspn(line, "\"\n") : "";
        Digest key = *open == '"' ? digest_bytes(open, (size_t)(token_end(open) - open)) : (Digest){0};
        if (text_starts_with(open, "\"/") && !digest_map_get(&seen, key, NULL)) {
            digest_map_put(&seen, key, 0);
            headers[(*count)++] = marked_file(line, arena);
        }
    }
    return headers;
}

size_t preprocessed_end_of_includes(const char *text, const char *const *files, size_t count) {
    SCOPED(arena_free) Arena arena = {0};
    const char *end = text;
    for (const char *line = text + strlen(text); line-- > text;) {
        if ((line > text && line[-1] != '\n') || !is_marker(line))
            continue;
        if (text_find(marked_file(line, &arena), files, count) < 0)
            break;
        end = line;
    }
    return (size_t)(end - text);
}

static const char *skip_space(const char *at) {
    while (isspace((unsigned char)*at) || *at == '#')
        at = *at == '#' ? next_line(at) : at + 1;
    return at;
}

static const char *next_token(const char *at) {
    return skip_space(token_end(at));
}

/* A declaration outside any class or function, up to its first braces or its semicolon. */
typedef struct {
    const char *start, *name; /* the second is the word before its last parentheses */
    const char *open, *close; /* NULL without braces */
    bool is_function, is_kernel, is_template;
    bool is_needed; /* device code or a type could depend on its body */
    bool launches;
} Declaration;

static void read_body(const char *open, Declaration *declaration) {
    const char *at = declaration->open = open, *last = open;
    for (int depth = 0; *at && (depth += (*at == '{') - (*at == '}')); last = at, at = next_token(at))
        declaration->launches |=
            (text_starts_with(at, "<<<") && !token_is(last, "operator")) || text_starts_with(at, "cudaLaunch");
    declaration->close = *at ? at : NULL;
}

static bool keeps_body(const char *word) {
    static const char *const words[] = {"=", "constexpr", "consteval", "auto", "struct", "class", "union", "enum"};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (*word == *words[i] && token_is(word, words[i]))
            return true;
    return false;
}

/* Returns what follows it. The braces of a namespace end a declaration, as a semicolon does. */
static const char *read_declaration(const char *at, Declaration *declaration) {
    *declaration = (Declaration){.start = at, .name = "", .is_template = token_is(at, "template")};
    const char *last = "";
    bool is_namespace = false;
    for (int parentheses = 0, angles = 0; *at && (parentheses || !strchr(";{}", *at)); last = at, at = next_token(at)) {
        if (*at == '(' && !parentheses && !token_is(last, "__attribute__"))
            declaration->name = last;
        parentheses += (*at == '(') - (*at == ')' && parentheses);
        angles +=
            parentheses ? 0 : (*at == '<' && !token_is(last, "operator") && *last != '<') - (*at == '>' && angles);
        is_namespace |= token_is(at, "namespace");
        declaration->is_kernel |= *last == '(' && parentheses == 2 && token_is(at, "global");
        declaration->is_needed |=
            (*last == '(' && token_is(at, "device")) || (!parentheses && !angles && keeps_body(at));
    }
    if (*at == '{' && !is_namespace && *last != '"') {
        declaration->is_function = *last == ')' || token_is(last, "noexcept");
        read_body(at, declaration);
        at = declaration->close ? declaration->close : strchr(at, '\0');
    }
    return *at ? next_token(at) : at;
}

static void blank(char *at, const char *end) {
    for (; at < end; at++)
        if (*at != '\n')
            *at = ' ';
        else if (is_marker(at + 1))
            at = strchrnul(at + 1, '\n') - 1;
}

/* Anywhere but at `name` itself, and in the names of files. */
static bool is_named(const char *name, const Text *text) {
    size_t length = (size_t)(token_end(name) - name);
    const char *end = text->data + text->length;
    for (const char *at = text->data + 1; (at = memmem(at, (size_t)(end - at), name, length)); at += length)
        if (at != name && !isalnum((unsigned char)at[-1]) && at[-1] != '_' && token_end(at) == at + length &&
            at[length] != '.')
            return true;
    return false;
}

void preprocessed_prune(Text *text) {
    Declaration found;
    for (const char *at = skip_space(text_string(text)); *at;) {
        at = read_declaration(at, &found);
        if (found.is_function && found.close && !found.is_needed && !found.is_kernel &&
            (found.launches || token_is(found.name, "main")))
            blank(text->data + (found.open + 1 - text->data), found.close);
    }
    for (const char *at = skip_space(text_string(text)); *at;) {
        at = read_declaration(at, &found);
        if (found.is_function && found.close && found.is_kernel && !found.is_template &&
            token_is_identifier(found.name) && !is_named(found.name, text))
            blank(text->data + (found.start - text->data), found.close + 1);
    }
}
