/* CUPTI's activity records, in which everything that ran is a kernel. */
#ifndef TUNEFORK_EMULATOR_TRACING_H
#define TUNEFORK_EMULATOR_TRACING_H

#include <stdint.h>

/* Does nothing while tracing is off. */
void tracing_record(const char *name, uint64_t start_ns, uint64_t end_ns);

#endif
