/* Host time, for deadlines and for dating records. Kernels are never timed with it. */
#ifndef TUNEFORK_BASE_CLOCK_H
#define TUNEFORK_BASE_CLOCK_H

#include "base/text.h"

/* Seconds on a clock that never goes back. */
double clock_now_s(void);
/* For workers' deadlines: a clock that all but stops while nobody reads it, so that the time a job spends suspended is
 * not held against a variant. Read it several times a second while waiting. */
double clock_watched_s(void);
/* "2026-12-25T05:13:07Z" */
Label clock_timestamp(void);

#endif
