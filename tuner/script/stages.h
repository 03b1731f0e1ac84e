/* The stages that a task's plans call. Each problem, a stage at one shape, is an Instance whose shape has the problem's
 * name. "Choices" say which variant each problem runs: [{family, config, problems: [name]}]. */
#ifndef TUNEFORK_SCRIPT_STAGES_H
#define TUNEFORK_SCRIPT_STAGES_H

#include "script/space.h"

/* The problem of a call, opened once. It is closed with the task's instance. */
Instance *stages_open(Instance *task, const Call *call, Error *error);
/* Adds a problem's variant. Problems that run the same one share an element. */
void stages_choose(cJSON *choices, const Instance *stage, const Config *config);
/* The variant that `choices` gives a problem; false if none, or one outside its present space. */
bool stages_find_choice(const cJSON *choices, Instance *stage, Config *config);
/* {family, config, stages}: a whole plan, as a result would store it. `choices` may be NULL. */
cJSON *stages_entry(const Instance *task, const Config *config, const cJSON *choices, bool unlisted_values);
/* The default, or where the stage's plan rejects that, the first of its other starts that it does not. `*config` is
 * NULL when the constraints allow nothing. */
bool stages_default(Instance *stage, const Config **config, Error *error);
/* That for every problem of an outline. The caller deletes it. */
cJSON *stages_default_choices(Instance *task, const Plan *outline, Error *error);

/* An outline's own steps between a call and the one before it. */
Plan stages_steps_before(const Plan *outline, size_t call);
/* The key of all that a call's inputs come from: `upstream`, that of all that runs before it, then where the call's
 * tensors are, and its stage's problem. */
Digest stages_extend_key(Digest upstream, const Call *call, const Instance *stage);
/* Gives the stage's problem the input set "network", or replaces it. Its values will be captured in the file at `path`,
 * from `*end_bytes` on, which is advanced. */
void stages_set_network_inputs(Instance *stage, Digest key, const char *path, int64_t *end_bytes);

#endif
