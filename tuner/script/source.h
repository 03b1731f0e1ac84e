/* Kernel sources, read once a run together with all that they include, so that a compile sees exactly the text that
 * its key was made from. Includes that are not found here are left for the compiler to find in the toolkit. */
#ifndef TUNEFORK_SCRIPT_SOURCE_H
#define TUNEFORK_SCRIPT_SOURCE_H

#include "model/plan.h"

typedef struct Sources Sources;

/* Exactly one of `file` and `code` is given. */
typedef struct {
    const char *file, *code;
    const char *const *folders;      /* relative ones start at the script's folder */
    const char *const *pre_includes; /* files to include before the first line */
    const char *const *links;        /* sources to compile apart; they become the files after the first */
    const char *const *defines;      /* "NAME=VALUE"; they matter only to an #include of a macro */
    size_t folder_count, pre_include_count, link_count, define_count;
    bool is_shipped; /* a file beside the script cannot stand in for a shipped one */
} SourceRequest;

Sources *sources_create(const char *script_folder);
void sources_free(Sources *sources);

/* Whether a request with no folders of its own would find that file. */
bool sources_has_file(Sources *sources, const char *file);
const Source *sources_load(Sources *sources, const SourceRequest *request, Error *error);
/* NULL unless it was loaded. */
const Source *sources_find(const Sources *sources, Digest digest);

/* How an identifier appears outside comments and literals. It is declared where a type's name comes just before it. */
typedef enum { USAGE_ABSENT, USAGE_MENTIONED, USAGE_DECLARED } Usage;
Usage sources_usage(const Sources *sources, Digest digest, const char *identifier);

/* How a tuning parameter gets to the uses of its name that mean it. */
typedef enum {
    REACH_NONE,    /* there are no such uses */
    REACH_MACRO,   /* every use is one, so a macro of that name serves */
    REACH_RENAMED, /* only some are; see sources_rename */
} Reach;
/* Text may be meant as a member's name, and a number cannot. */
Reach sources_reach(Sources *sources, Digest digest, const char *parameter, bool is_number);

#define SOURCES_RENAMING_PREFIX "tuned_"
/* The source with that prefix before the uses that mean these parameters. */
const Source *sources_rename(Sources *sources, Digest digest, const char *const *parameters, size_t count);

#endif
