#include "compiler/translate.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *text;
    const char *space;  /* the blanks and comments before it */
    const char *breaks; /* what is left of them if it is dropped */
    bool starts_line;
} Token;

typedef struct {
    Arena arena;
    Token *tokens; /* the last is empty */
    size_t count, capacity;
    const char **ptx_macros;
    size_t ptx_macro_count, ptx_macro_capacity;
} Source;

/* A kernel cannot convert fp16 in any other way where there are no toolkit headers. */
static const struct {
    const char *ptx, *function;
} conversions[] = {
    {"\"cvt.f32.f16 %0, %1;\"", "emulator_from_f16"},
    {"\"cvt.rn.f16.f32 %0, %1;\"", "emulator_to_f16"},
    {"\"cvt.rn.f16.f64 %0, %1;\"", "emulator_to_f16"},
};

static const char *skip_space(const char *at, Text *breaks, bool *starts_line) {
    for (const char *comment_end = at;; at++) {
        if (at >= comment_end && text_starts_with(at, "//"))
            comment_end = strchrnul(at, '\n');
        else if (at >= comment_end && text_starts_with(at, "/*"))
            comment_end = strstr(at + 2, "*/") ? strstr(at + 2, "*/") + 2 : strchr(at, '\0');
        if (text_starts_with(at, "\\\n")) {
            text_add_bytes(breaks, at++, 2);
        } else if (*at == '\n') {
            text_add(breaks, "\n");
            *starts_line = true;
        } else if (at >= comment_end && !isspace((unsigned char)*at)) {
            return at;
        }
    }
}

static const char *token_end(const char *start) {
    const char *at = start;
    if (*start == '"' || *start == '\'') {
        for (at++; *at && *at != *start && *at != '\n'; at++)
            at += *at == '\\' && at[1];
        return at + (*at == *start);
    }
    while (isalnum((unsigned char)*at) || *at == '_' || (*at == '\'' && isdigit((unsigned char)*start)))
        at++;
    return at + (at == start && *at);
}

static void split(Source *source, const char *at) {
    do {
        Text breaks = {0};
        Token token = {.starts_line = !source->count};
        const char *start = skip_space(at, &breaks, &token.starts_line), *end = token_end(start);
        token.space = arena_slice(&source->arena, at, (size_t)(start - at));
        token.breaks = arena_string(&source->arena, text_string(&breaks));
        token.text = arena_slice(&source->arena, start, (size_t)(end - start));
        ARRAY_PUSH(source->tokens, source->count, source->capacity, token);
        text_free(&breaks);
        at = end;
    } while (*source->tokens[source->count - 1].text);
}

static bool is(const Token *token, const char *text) {
    return text_equal(token->text, text);
}

/* Like the next, it stops at the end of the source. */
static Token *find(Token *token, const char *text) {
    while (*token->text && !is(token, text))
        token++;
    return token;
}

static Token *closer_of(Token *opener) {
    const char *closer = is(opener, "(") ? ")" : "}";
    Token *token = opener;
    for (int depth = 0; *token->text; token++) {
        depth += is(token, opener->text) - is(token, closer);
        if (!depth)
            break;
    }
    return token;
}

/* Those after `first`, up to and with `last`, are dropped. */
static void replace(Token *first, const Token *last, const char *text) {
    first->text = text;
    for (Token *token = first + 1; token <= last && *token->text; token++)
        *token = (Token){.text = " ", .space = token->breaks, .breaks = token->breaks};
}

static bool is_asm(const Token *token) {
    return is(token, "asm") || is(token, "__asm__") || is(token, "__asm");
}

/* An empty statement only restrains the optimiser. */
static bool is_ptx(Token *token) {
    const Token *opener = is_asm(token) ? find(token, "(") : NULL;
    return opener && *opener->text && !(is(opener + 1, "\"\"") && (is(opener + 2, ":") || is(opener + 2, ")")));
}

static bool holds_ptx(const Source *source, Token *first, const Token *end) {
    for (Token *token = first; token < end; token++)
        if (is_ptx(token) || text_find(token->text, source->ptx_macros, source->ptx_macro_count) >= 0)
            return true;
    return false;
}

static void drop_ptx_bodies(Source *source) {
    for (Token *token = source->tokens + 1; token < source->tokens + source->count - 1; token++) {
        if (is(token, "define") && is(token - 1, "#")) {
            Token *end = token + 1;
            while (*end->text && !end->starts_line)
                end++;
            if (holds_ptx(source, token, end))
                ARRAY_PUSH(source->ptx_macros, source->ptx_macro_count, source->ptx_macro_capacity, token[1].text);
        } else if (is(token, "{") && (is(token - 1, ")") || is(token - 1, "const")) &&
                   holds_ptx(source, token, closer_of(token))) {
            replace(token, closer_of(token), ";");
        }
    }
}

static void translate_asm(Token *keyword) {
    Token *opener = find(keyword, "("), *closer = closer_of(opener);
    for (size_t i = 0; i < COUNT_OF(conversions) && opener < closer; i++) {
        if (is(opener + 1, conversions[i].ptx)) {
            Token *result = find(opener + 1, "("), *result_end = closer_of(result), *operand = find(result_end, "(");
            replace(keyword, result - 1, " ");
            replace(result_end, operand - 1, ") =");
            operand[-1].text = conversions[i].function;
            closer->text = " ";
            return;
        }
    }
    replace(keyword, closer, is_ptx(keyword) ? "emulator_inline_ptx()" : "(void)0");
}

/* `extern __shared__ T name[];` becomes a reference to the block's dynamic shared memory. */
static void translate_extern_shared(Source *source, Token *first) {
    Token *bracket = find(first, "["), *end = find(first, ";");
    if (bracket > end || !*end->text)
        return;
    replace(first, first + 1, "static");
    bracket[-1].text = arena_format(&source->arena, "(&%s)", bracket[-1].text);
    end->text = " = EmulatorDynamicShared{};";
}

static void translate_include(Source *source, Token *first, const Includes *includes) {
    Token *last = is(first, "<") ? find(first, ">") : first;
    Text written = {0};
    for (const Token *token = first; token <= last; token++)
        text_add(&written, token->text);
    int found = written.length < 2 ? -1
                                   : text_find(arena_slice(&source->arena, written.data + 1, written.length - 2),
                                               includes->names, includes->count);
    if (found >= 0)
        replace(first, last, arena_format(&source->arena, "\"%s\"", includes->paths[found]));
    text_free(&written);
}

void translate(const char *text, const Includes *includes, bool has_twin, Text *output) {
    Source source = {0};
    split(&source, text);
    if (has_twin)
        drop_ptx_bodies(&source);
    for (Token *token = source.tokens; *token->text; token++) {
        if (is_asm(token))
            translate_asm(token);
        else if ((is(token, "extern") && is(token + 1, "__shared__")) ||
                 (is(token, "__shared__") && is(token + 1, "extern")))
            translate_extern_shared(&source, token);
        else if (is(token, "#") && is(token + 1, "include"))
            translate_include(&source, token + 2, includes);
    }
    for (const Token *token = source.tokens; token < source.tokens + source.count; token++) {
        text_add(output, token->space);
        text_add(output, token->text);
    }
    free(source.tokens);
    free(source.ptx_macros);
    arena_free(&source.arena);
}
