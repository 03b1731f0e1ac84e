/* Kernel sources, read once a run together with all that they include, so that a compile sees exactly the text that
 * its key was made from. Includes that are not found here are left for the compiler to find in the toolkit. */
#ifndef TUNEFORK_SPACE_SOURCE_H
#define TUNEFORK_SPACE_SOURCE_H

#include "model/plan.h"

typedef struct Sources Sources;

Sources *sources_create(const char *script_folder);
void sources_free(Sources *sources);

/* Exactly one of `file` and `code` is given. Relative `include_folders` start at the script's folder. */
const Source *sources_load(Sources *sources, const char *file, const char *code, const char *const *include_folders,
                           size_t folder_count, Error *error);
/* NULL unless it was loaded. */
const Source *sources_find(const Sources *sources, Digest digest);

/* How an identifier appears outside comments and literals. It is declared where a type's name comes just before it. */
typedef enum { USAGE_ABSENT, USAGE_MENTIONED, USAGE_DECLARED } Usage;
Usage sources_usage(const Sources *sources, Digest digest, const char *identifier);

/* Past the comment, literal, word or single character of C++ at `at`. */
const char *source_skip_token(const char *at);

#endif
