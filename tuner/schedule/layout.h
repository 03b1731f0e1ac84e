/* A layout is a configuration of the task whose plan calls stages. Layouts share the parts that they have in common. */
#ifndef TUNEFORK_SCHEDULE_LAYOUT_H
#define TUNEFORK_SCHEDULE_LAYOUT_H

#include <limits.h>

#include "schedule/part.h"
#include "store/winners.h"

typedef struct Layout {
    Config config;
    Build outline;
    Part **parts; /* each once, in the order of their first calls */
    size_t *call_counts, *part_of_call;
    size_t part_count;
    Config *accepted; /* for each part, what the layout's latest trial ran */
    Digest compared;  /* of the variants that were last timed in place */
    bool broken;      /* its own launches fail, so it can give its parts no inputs */
} Layout;

/* Fill in the first five fields. */
typedef struct {
    Parts parts;
    const char *strategy;
    uint64_t seed;
    HistorySettings history;
    const Winners *winners; /* whose choices are tried early; may be NULL */
    Layout **list;
    size_t count, capacity;
    /* The file of captured inputs, which is made when it is first needed. */
    char inputs_path[PATH_MAX];
    int inputs_descriptor;
    int64_t inputs_bytes;
} Layouts;

/* Adds the layouts that earlier runs tried. Sets `*changed` if one's trial no longer holds, since a stage's does not.
 */
bool layouts_resume(Layouts *layouts, bool *changed, Error *error);
/* Takes over the planned outline, and opens the parts that are new. */
Layout *layouts_add(Layouts *layouts, const Config *config, Build *outline, Error *error);
/* Records that a layout cannot run, unless a trial of it is there already. */
bool layouts_fail(Layouts *layouts, Layout *layout, const Trial *failure, Error *error);
/* Marks it as broken, and moves its parts to other layouts that call them. */
bool layouts_break(Layouts *layouts, Layout *layout, Error *error);
void layouts_free(Layouts *layouts);

/* Whether each of its parts has a valid variant. */
bool layout_is_complete(const Layout *layout);
/* Of its latest trial; infinite unless that stands. */
double layout_cost(const Layouts *layouts, const Layout *layout);
/* The sum over its calls of the parts' best spans. It must be complete. */
double layout_best_sum_ns(const Layout *layout);
/* That cost, less what its parts have gained since. */
double layout_estimate(const Layouts *layouts, const Layout *layout);

#endif
