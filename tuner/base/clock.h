/* Host time, for deadlines and for dating records. Kernels are never timed with it. */
#ifndef TUNEFORK_BASE_CLOCK_H
#define TUNEFORK_BASE_CLOCK_H

#include "base/text.h"

/* Seconds on a clock that never goes back. */
double clock_now_s(void);
/* "2026-12-25T05:13:07Z" */
Label clock_timestamp(void);

#endif
