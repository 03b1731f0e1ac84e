/* A whole tuning run of one script: a job on each model of GPU, at each shape and precision.
 * What it finds goes to an observer; it prints nothing but warnings. */
#ifndef TUNEFORK_SCHEDULE_TUNING_H
#define TUNEFORK_SCHEDULE_TUNING_H

#include "schedule/tuning_settings.h"

/* Finds what it can of a script's faults on a machine with no GPU, by supposing an H100. */
bool tuning_check_script(Space *space, const TuningSettings *settings, Error *error);
/* A shape at which nothing is valid does not stop the others, and gives STATUS_NO_RESULT at the end. */
bool tuning_run(Workers *workers, Space *space, const TuningSettings *settings, Error *error);

#endif
