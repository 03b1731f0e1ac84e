/* C++ as the preprocessor divides it, and a digest of what the compiler makes use of. */
#ifndef TUNEFORK_COMPILE_TOKENS_H
#define TUNEFORK_COMPILE_TOKENS_H

#include "model/plan.h"

/* Past the comment, literal, word, line continuation or single character at `at`. */
const char *token_end(const char *at);
bool token_is(const char *at, const char *token);
bool token_is_identifier(const char *at);
/* Past blanks, comments and line continuations, but not past the end of a line. */
const char *token_skip_blanks(const char *at);

/* Where the file's name stands, if an #include or a __has_include starts at `at`; else NULL. */
const char *token_header_name(const char *at);
/* Past the "name" or <name> at `open`; NULL if there is none, as where a macro stands for it. */
const char *token_header_name_end(const char *open);

/* Stays the same when comments, spacing or the files' names change, unless the code could tell: it uses assert or
 * __LINE__, say, or has a macro name a file. Each file includes the others as <its name>. */
Digest tokens_digest(const SourceFile *files, size_t count);

#endif
