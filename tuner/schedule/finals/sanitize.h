/* Runs probes under compute-sanitizer's memcheck and racecheck, in workers of their own. */
#ifndef TUNEFORK_SCHEDULE_FINALS_SANITIZE_H
#define TUNEFORK_SCHEDULE_FINALS_SANITIZE_H

#include "model/result.h"
#include "schedule/finals/probe.h"

typedef enum { SANITIZE_NEVER, SANITIZE_IF_POSSIBLE, SANITIZE_REQUIRED } Sanitizing;
typedef enum { TOOL_MEMCHECK, TOOL_RACECHECK, TOOL_COUNT } SanitizerTool;

/* A zeroed Sanitizer has not started; probes may be added to it all the same. */
typedef struct Sanitizer {
    Testbed *testbed; /* the task's, which has been ready */
    Sanitizing sanitizing;
    Probes *all;               /* owns the probes that are made on the way */
    Probes probes[TOOL_COUNT]; /* compiled ones, for each tool */
    GpuClient clients[TOOL_COUNT];
    Arena arena;
    double end_s;    /* when it is cut short; infinite for never */
    bool follows_up; /* on what a tool has found, which neither --time nor a first signal cuts short */
} Sanitizer;

/* Fails, saying where it looked, unless the program is there. */
bool sanitize_check_available(Error *error);
/* Whether a stored result has all that the sanitizer could add to it now. */
bool sanitize_is_satisfied(Sanitizing sanitizing, const Result *result);

/* Starts the tools, which takes them seconds, unless the GPU allows only one process. False if they will not run. */
bool sanitizer_start(Sanitizer *sanitizer, Testbed *testbed, Sanitizing sanitizing, Probes *all);
/* The same long before there is anything to vet: the testbed's next sanitizer_start takes the tools over. */
void sanitizer_start_early(Sanitizer *sanitizer, Testbed *testbed, Sanitizing sanitizing);
/* Those that have no probes. A tool's worker outlives it by a moment, and must be gone before anything is timed. */
void sanitizer_stop_unwanted(Sanitizer *sanitizer);
/* A probe that a tool objects to fails, with the start of the report. If a tool cannot do its work, the testbed is told
 * why, which is an error only where the sanitizer is required. The GPU worker should be idle: taking turns with the
 * tools makes its checks slower than waiting for them would. */
bool sanitizer_run(Sanitizer *sanitizer, Error *error);
void sanitizer_free(Sanitizer *sanitizer);

#endif
