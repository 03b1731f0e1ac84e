/* Kernel sources, read once a run together with all that they include, so that a compile sees exactly the text that
 * its key was made from. */
#ifndef TUNEFORK_SCRIPT_SOURCE_H
#define TUNEFORK_SCRIPT_SOURCE_H

#include "model/plan.h"
#include "script/gathering.h"

typedef struct Sources Sources;

Sources *sources_create(const char *script_folder);
void sources_free(Sources *sources);

/* Whether a request with no folders of its own would find that file. */
bool sources_has_file(Sources *sources, const char *file);
const Source *sources_load(Sources *sources, const SourceRequest *request, Error *error);
/* NULL unless it was loaded. */
const Source *sources_find(const Sources *sources, Digest digest);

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
