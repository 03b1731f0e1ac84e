/* A sketch is a configuration of the task whose plan calls stages. Sketches share their common parts. */
#ifndef TUNEFORK_SCHEDULE_NETWORK_SKETCH_H
#define TUNEFORK_SCHEDULE_NETWORK_SKETCH_H

#include <limits.h>

#include "schedule/part.h"
#include "schedule/resume.h"
#include "schedule/tuning_settings.h"

typedef struct Sketch {
    Config config;
    Build outline;
    Part **parts; /* each once, in the order of their first calls */
    size_t *call_counts, *part_of_call;
    size_t part_count;
    Config *accepted; /* for each part, what the sketch's latest trial ran */
    Digest compared;  /* of the variants that were last timed in place */
    bool broken;      /* its own launches fail, so it can give its parts no inputs */
} Sketch;

typedef struct {
    Parts parts;
    const TuningSettings *tuning;
    ResumeSettings resume;
    Sketch **list;
    size_t count, capacity;
    /* The file of captured inputs, which is made when it is first needed. */
    char inputs_path[PATH_MAX];
    int inputs_descriptor;
    int64_t inputs_bytes;
} Sketches;

/* None yet, and one part: `whole`, the task's own. */
Sketches sketches_make(Part *whole, const TuningSettings *tuning, const ResumeSettings *resume);
/* Adds the sketches that earlier runs tried. Sets `*changed` if one's trial no longer holds, as a stage's does not. */
bool sketches_resume(Sketches *sketches, bool *changed, Error *error);
/* Takes over the planned outline, and opens the parts that are new. */
Sketch *sketches_add(Sketches *sketches, const Config *config, Build *outline, Error *error);
/* Records that a sketch cannot run, unless a trial of it is there already. */
bool sketches_fail(Sketches *sketches, Sketch *sketch, const Trial *failure, Error *error);
/* Marks it as broken, and moves its parts to other sketches that call them. */
bool sketches_break(Sketches *sketches, Sketch *sketch, Error *error);
void sketches_free(Sketches *sketches);

/* Whether each of its parts has a valid variant. */
bool sketch_is_complete(const Sketch *sketch);
/* Of its latest trial; infinite unless that stands. */
double sketch_cost(const Sketches *sketches, const Sketch *sketch);
/* The sum over its calls of the parts' best spans. It must be complete. */
double sketch_best_sum_ns(const Sketch *sketch);
/* That cost, less what its parts have gained since. */
double sketch_estimate(const Sketches *sketches, const Sketch *sketch);

#endif
