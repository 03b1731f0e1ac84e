/* A night as Slurm jobs: for each architecture an array of shards and, after it, the merge and finals; after all of
 * those, the report. Each job runs `tune nightly --step`, and starts however the ones before it ended. The program,
 * the manifest and the results must be at the same paths on every node. */
#ifndef TUNEFORK_NIGHTLY_SLURM_H
#define TUNEFORK_NIGHTLY_SLURM_H

#include "nightly/night.h"

typedef enum {
    SLURM_WAIT,   /* for the report; an interrupt cancels the jobs */
    SLURM_DETACH, /* return once they are queued */
    SLURM_SHOW,   /* only print the commands */
} SlurmMode;

bool slurm_run_night(const Night *night, SlurmMode mode, Error *error);

#endif
