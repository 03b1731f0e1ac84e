/* What variants are ranked by. A cost is a span in nanoseconds or an energy in nanojoules, and the two never meet.
 * Records, results and requests name their objective only when it is not time. */
#ifndef TUNEFORK_MODEL_OBJECTIVE_H
#define TUNEFORK_MODEL_OBJECTIVE_H

#include "model/trial.h"

typedef enum { OBJECTIVE_TIME, OBJECTIVE_ENERGY, OBJECTIVE_COUNT } Objective;

extern const char *const objective_names[OBJECTIVE_COUNT];

Objective objective_of(const cJSON *json);
void objective_mark(Objective objective, cJSON *json);

/* Of a timed trial; infinite if it lacks that measurement. */
double objective_cost(Objective objective, const Trial *trial);
/* Whether `other` does not measurably cost more than `best`. */
bool objective_ties(Objective objective, const Trial *best, const Trial *other);
/* How far the places of its code and data in memory can move a cost; 0 where that does not matter. */
double objective_doubt(Objective objective, double cost);
/* The greatest cost that another process could have measured as a tie with `least_cost`. */
double objective_widest_tie(Objective objective, double least_cost);

Label objective_label(Objective objective, double cost);
/* "slower", or its like. */
const char *objective_worse(Objective objective);

#endif
