/* A variant's plan as arithmetic on sizes and the multiprocessor count, with the conditions under which the script
 * gives that plan. tracing/trace.lua makes it, and exported launchers repeat it. */
#ifndef TUNEFORK_SCRIPT_TRACE_H
#define TUNEFORK_SCRIPT_TRACE_H

#include "script/space.h"

typedef enum {
    SM_COUNT_FIXED,    /* the instance's */
    SM_COUNT_PINNED,   /* any that leaves the plan as it is */
    SM_COUNT_FOLLOWED, /* any; the plan changes with it */
} SmCountUse;

typedef struct {
    const cJSON *entry;    /* its "family", "config" and any "stages" */
    const char *dimension; /* the one that is free; NULL for none */
    bool is_general;       /* all are */
    SmCountUse sm_count;
} Tracing;

/* Traced at the instance's shape, and compared with the script's own plans at others. The caller deletes it. */
cJSON *trace_make(const Instance *instance, Tracing tracing, Error *error);
/* The same with no comparison, and without what is compiled. */
cJSON *trace_sketch(const Instance *instance, Tracing tracing, Error *error);
/* Of how the steps follow from the sizes, whatever they launch. Zero if that cannot be traced. */
Digest trace_key(const Instance *instance, Tracing tracing);
/* Of the script's general variant. */
Digest trace_key_of_general(const Instance *instance);

/* The conditions of a trace with one free dimension and a fixed count, made quick to test. */
typedef struct {
    struct TraceNode *nodes;
    size_t count;
} TraceConditions;

TraceConditions trace_conditions(const cJSON *trace, Arena *arena);
bool trace_holds(const TraceConditions *conditions, int64_t size);

/* What a node does. Exported launchers switch on these positions. */
enum { TRACE_OPERATION_COUNT = 13 };
extern const char *const trace_operations[TRACE_OPERATION_COUNT];

/* Of an instance whose shape is a range: fails unless one of the script's own starts can be followed through it. */
bool trace_check_range(Instance *instance, Error *error);

/* The entry's plan on a card that differs in that count alone. It has a rejection where the script gives none. */
void trace_plan_for_sm_count(const Instance *instance, const cJSON *entry, int64_t sm_count, Arena *arena, Plan *plan);

#endif
