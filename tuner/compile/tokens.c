#include "compile/tokens.h"

#include <ctype.h>
#include <string.h>

enum { RAW_DELIMITER_LIMIT = 16 };

static bool is_word_character(char character) {
    return isalnum((unsigned char)character) || character == '_';
}

static const char *line_comment_end(const char *at) {
    const char *end = strchrnul(at, '\n');
    while (*end && end[-1] == '\\')
        end = strchrnul(end + 1, '\n');
    return end;
}

/* `quote` follows the R. NULL if no raw string starts there. */
static const char *raw_string_end(const char *quote) {
    size_t length = strcspn(quote + 1, "() \\\t\n");
    if (length > RAW_DELIMITER_LIMIT || quote[1 + length] != '(')
        return NULL;
    for (const char *close = quote; (close = strchr(close + 1, ')'));)
        if (!strncmp(close + 1, quote + 1, length) && close[1 + length] == '"')
            return close + length + 2;
    return quote + strlen(quote);
}

const char *token_end(const char *at) {
    if (at[0] == '/' && at[1] == '/')
        return line_comment_end(at);
    if (at[0] == '/' && at[1] == '*') {
        const char *end = strstr(at + 2, "*/");
        return end ? end + 2 : at + strlen(at);
    }
    if (at[0] == '\\' && at[1] == '\n')
        return at + 2;
    const char *end = at + 1;
    if (*at == '"' || *at == '\'') {
        while (*end && *end != *at && *end != '\n')
            end += end[0] == '\\' && end[1] ? 2 : 1;
        return *end == *at ? end + 1 : end;
    }
    /* The quote is a digit separator, as in 1'000. */
    while (is_word_character(*at) && (is_word_character(*end) || (*end == '\'' && isdigit((unsigned char)*at))))
        end++;
    const char *raw =
        *end == '"' && end[-1] == 'R' && strspn(at, "uUL8") + 1 == (size_t)(end - at) ? raw_string_end(end) : NULL;
    return raw ? raw : end;
}

bool token_is(const char *at, const char *token) {
    return text_starts_with(at, token) && token_end(at) == at + strlen(token);
}

bool token_is_identifier(const char *at) {
    return isalpha((unsigned char)*at) || *at == '_';
}

static bool is_blank(const char *at) {
    return *at == ' ' || *at == '\t' || (at[0] == '/' && (at[1] == '/' || at[1] == '*'));
}

const char *token_skip_blanks(const char *at) {
    while (is_blank(at) || text_starts_with(at, "\\\n"))
        at = token_end(at);
    return at;
}

const char *token_header_name(const char *at) {
    if (*at == '_' && token_is(at, "__has_include")) {
        const char *open = token_skip_blanks(token_end(at));
        return *open == '(' ? token_skip_blanks(open + 1) : NULL;
    }
    const char *word = *at == '#' ? token_skip_blanks(at + 1) : "";
    return token_is(word, "include") ? token_skip_blanks(token_end(word)) : NULL;
}

const char *token_header_name_end(const char *open) {
    size_t length = *open == '"' || *open == '<' ? strcspn(open + 1, "\">\n") : 0;
    return length && open[1 + length] && open[1 + length] != '\n' ? open + length + 2 : NULL;
}

static bool tells_its_place(const char *at) {
    static const char *const words[] = {"__LINE__",       "__FILE__",         "__builtin_LINE",
                                        "__builtin_FILE", "__builtin_COLUMN", "source_location"};
    for (size_t i = 0; token_is_identifier(at) && i < COUNT_OF(words); i++)
        if (*at == *words[i] && token_is(at, words[i]))
            return true;
    return token_is(at, "assert") && *token_skip_blanks(token_end(at)) == '(';
}

typedef struct {
    DigestMap positions; /* of the files, by name */
    Text kept;
    bool keeps_names, keeps_layout;
} Digester;

/* Adds an include of one of the files by that file's position. Returns what follows it, or NULL for anything else. */
static const char *add_include(Digester *digester, const char *hash) {
    const char *word = token_skip_blanks(hash + 1);
    if (!token_is(word, "include"))
        return NULL;
    const char *open = token_skip_blanks(token_end(word));
    digester->keeps_names |= token_is_identifier(open);
    size_t length = *open == '<' ? strcspn(open + 1, ">\n") : 0, position = 0;
    if (!length || open[1 + length] != '>' ||
        !digest_map_get(&digester->positions, digest_bytes(open + 1, length), &position))
        return NULL;
    text_format(&digester->kept, "#include %zu", position);
    return open + length + 2;
}

/* Whether two tokens touch matters, to `#` for one, and so do the ends of a directive's line. No other gap does. */
static void add_tokens(Digester *digester, const char *at) {
    const char *gap = "\n", *next = NULL;
    for (bool starts_line = true, in_directive = false; *at; at = next) {
        next = token_end(at);
        if (*at == '\n' || is_blank(at)) {
            gap = *at == '\n' && in_directive ? "\n" : *gap ? gap : " ";
            starts_line |= *at == '\n';
            in_directive &= *at != '\n';
            continue;
        }
        bool opens_directive = starts_line && (*at == '#' || text_starts_with(at, "%:"));
        text_add(&digester->kept, opens_directive ? "\n" : gap);
        const char *after_include = opens_directive ? add_include(digester, at) : NULL;
        if (after_include)
            next = after_include;
        else
            text_add_bytes(&digester->kept, at, (size_t)(next - at));
        digester->keeps_layout |= tells_its_place(at);
        in_directive |= opens_directive;
        starts_line = false;
        gap = "";
    }
    text_add_bytes(&digester->kept, "", 1);
}

Digest tokens_digest(const SourceFile *files, size_t count) {
    Digester digester = {0};
    for (size_t i = 0; i < count; i++)
        digest_map_put(&digester.positions, digest_bytes(files[i].name, strlen(files[i].name)), i);
    for (size_t i = 0; i < count; i++)
        add_tokens(&digester, files[i].text);
    Digest digest = digest_bytes(digester.kept.data, digester.kept.length);
    for (size_t i = 0; i < count && (digester.keeps_names || digester.keeps_layout); i++)
        digest = digest_add(digest_add(digest, files[i].name), digester.keeps_layout ? files[i].text : "");
    digest_map_free(&digester.positions);
    text_free(&digester.kept);
    return digest;
}
