/* Ctrl-C, SIGTERM and SIGHUP. The first asks a run to save its best so far and end; a second, to end now.
 * A broken pipe only ever asks the first. */
#ifndef TUNEFORK_SCHEDULE_INTERRUPT_H
#define TUNEFORK_SCHEDULE_INTERRUPT_H

#include "base/error.h"

void interrupt_listen(void);
bool interrupt_requested(void);
/* Sets the error that ends an interrupted run, and is worth false. */
bool interrupt_fail(Error *error);

#endif
