/* The stages that a task's plans call. Each problem, a stage at one shape, is an Instance whose shape has the problem's
 * name. "Choices" say which variant each problem runs: [{family, config, problems: [name]}]. */
#ifndef TUNEFORK_SPACE_STAGES_H
#define TUNEFORK_SPACE_STAGES_H

#include "space/space.h"

/* The problem of a call, opened once. It is closed with the task's instance. */
Instance *stages_open(Instance *task, const Call *call, Error *error);
/* Adds a problem's variant. Problems that run the same one share an element. */
void stages_choose(cJSON *choices, const Instance *stage, const Config *config);
/* The default, or where the stage's plan rejects that, the first of its other starts that it does not. `*config` is
 * NULL when the constraints allow nothing. */
bool stages_default(Instance *stage, const Config **config, Error *error);
/* That for every problem of an outline. The caller deletes it. */
cJSON *stages_default_choices(Instance *task, const Plan *outline, Error *error);

#endif
