/* One range and precision of a tuning run. A few sizes are searched; their best variants are raced at many more, to
 * find where the winner changes; and the pieces that this gives are validated and stored as one result. The largest
 * size also has finals and a result of its own, with the baseline and the general variant. */
#ifndef TUNEFORK_SCHEDULE_RANGE_RANGE_JOB_H
#define TUNEFORK_SCHEDULE_RANGE_RANGE_JOB_H

#include "schedule/job.h"

bool range_job_run(TuningRun *run, const Workload *workload, Error *error);

#endif
