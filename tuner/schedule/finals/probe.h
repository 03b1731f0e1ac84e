/* A variant, or a stage's part in it, at one shape: what vetting runs. */
#ifndef TUNEFORK_SCHEDULE_FINALS_PROBE_H
#define TUNEFORK_SCHEDULE_FINALS_PROBE_H

#include "schedule/testbed.h"

typedef struct Probe {
    Testbed *testbed;
    Build build;
    Build *owner;        /* the finalist that fails if this does */
    const cJSON *choice; /* for a stage, its element of the finalist's "stages", with "stage"; else NULL */
    const char *where;   /* what a failure's reason starts with */
    struct Probe *whole; /* of one at a reduced size, the same at its true size */
    bool has_run;        /* on the GPU worker, as opposed to a sanitizer */
    bool has_failed;
    Trial failure; /* if so */
    Testbed own_testbed;
} Probe;

/* A zeroed Probes is empty. It owns none. */
typedef struct {
    Probe **list;
    size_t count, capacity;
} Probes;

/* These make a probe, add it to `all`, which they must be freed through, and start compiling it. */
Probe *probe_of_plan(Probes *all, Testbed *testbed, const Plan *plan, Build *owner);
/* Takes over `instance`, another shape or a stage of `parent`'s. NULL when the script fails. */
Probe *probe_of_entry(Probes *all, Testbed *parent, Instance *instance, const cJSON *entry, Build *owner, Error *error);
/* The same with its blocks and warps delayed at random. */
Probe *probe_disturbed(Probes *all, const Probe *original);
/* The default variant in the same place; it is rejected if there is none. */
Probe *probe_of_default(Probes *all, const Probe *original);

/* Gives a plan the units that probe_disturbed compiles. */
void probe_disturb(Plan *plan, Arena *arena);

void probes_add(Probes *probes, Probe *probe);
bool probes_await_compiles(const Probes *probes, Error *error);
void probes_free(Probes *all);

/* Whether it and its reference compiled, and neither it nor its owner has failed. A stage goes on alone, so that all at
 * fault are found.
 */
bool probe_stands(const Probe *probe);
/* Fails its owner. */
void probe_fail(Probe *probe, Outcome outcome, const char *detail);

#endif
