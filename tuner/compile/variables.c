#include "compile/variables.h"

#include <ctype.h>
#include <string.h>

#include "base/digest.h"
#include "base/text.h"

/* Literals, and the tables of the maths library and of virtual functions. */
static const char *const compilers_own[] = {"$", "__unnamed_", "__cudart_", "_ZT"};
static const char *const reading[] = {
    "ld.", "ldu.", "prefetch", "setp.", "cp.async.ca.", "cp.async.cg.", "cp.async.bulk.shared"};
static const char *const deriving[] = {"mov.", "cvta.", "add.", "sub.", "mad.", "selp."};

typedef struct {
    DigestMap addresses; /* the variables, and the registers that may point into one */
    uint64_t function;   /* counts from 1, since registers of different functions have the same names */
} Flow;

typedef struct {
    const char *start, *end;
} Word;

static bool is_in_word(char letter) {
    return isalnum((unsigned char)letter) || (letter && strchr("_$%.:@!", letter));
}

/* Empty at the end of the statement. */
static Word word_after(const char *at, const char *end) {
    while (at < end && !is_in_word(*at))
        at++;
    Word word = {at, at};
    while (word.end < end && is_in_word(*word.end))
        word.end++;
    return word;
}

static bool starts_with_any(Word word, const char *const *prefixes, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (text_starts_with(word.start, prefixes[i]))
            return true;
    return false;
}

static Digest key_of(Word word, uint64_t function) {
    Digest key = digest_bytes(word.start, (size_t)(word.end - word.start));
    key.high += function;
    return key;
}

static bool has_address(const Flow *flow, const char *at, const char *end) {
    for (Word word = word_after(at, end); flow->addresses.count && word.start < end; word = word_after(word.end, end))
        if (digest_map_get(&flow->addresses, key_of(word, 0), NULL) ||
            digest_map_get(&flow->addresses, key_of(word, flow->function), NULL))
            return true;
    return false;
}

/* Returns whether it puts a variable's address into another variable. */
static bool follow_declaration(Flow *flow, Word word, const char *end) {
    bool is_global = false, is_parameter = false;
    for (; word.start < end && (*word.start == '.' || isdigit((unsigned char)*word.start));
         word = word_after(word.end, end)) {
        flow->function += text_starts_with(word.start, ".entry") || text_starts_with(word.start, ".func");
        is_global |= text_starts_with(word.start, ".global");
        is_parameter |= text_starts_with(word.start, ".param");
    }
    if (is_global && !is_parameter && !starts_with_any(word, compilers_own, COUNT_OF(compilers_own)))
        digest_map_put(&flow->addresses, key_of(word, 0), 0);
    const char *initialiser = memchr(word.end, '=', (size_t)(end - word.end));
    return initialiser && has_address(flow, initialiser, end);
}

/* Returns whether the statement may write a variable. */
static bool follow_statement(Flow *flow, const char *at, const char *end) {
    Word operation = word_after(at, end);
    while (operation.start < end && (*operation.start == '@' || operation.end[-1] == ':'))
        operation = word_after(operation.end, end);
    if (operation.start < end && *operation.start == '.')
        return follow_declaration(flow, operation, end);
    if (!has_address(flow, operation.start, end) || starts_with_any(operation, reading, COUNT_OF(reading)))
        return false;
    bool has_vector = memchr(operation.end, '{', (size_t)(end - operation.end));
    if (has_vector || !starts_with_any(operation, deriving, COUNT_OF(deriving)))
        return true;
    digest_map_put(&flow->addresses, key_of(word_after(operation.end, end), flow->function), 0);
    return false;
}

bool variables_are_written(const char *ptx) {
    Flow flow = {0};
    bool written = false;
    size_t known = 0;
    /* A loop can carry an address back to an earlier statement. */
    do {
        known = flow.addresses.count;
        flow.function = 1;
        for (const char *at = ptx; *at && !written; at += *at != '\0') {
            const char *end = at + strcspn(at, ";\n/");
            written = follow_statement(&flow, at, end);
            at = text_starts_with(end, "//") ? strchrnul(end, '\n') : end;
        }
    } while (!written && flow.addresses.count > known);
    digest_map_free(&flow.addresses);
    return written;
}
