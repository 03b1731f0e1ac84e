/* Whether one run of a plan, on one drawing of the inputs, was right. */
#ifndef TUNEFORK_GPU_WORKER_VALIDATE_H
#define TUNEFORK_GPU_WORKER_VALIDATE_H

#include "gpu/worker/oracle.h"
#include "model/trial.h"

/* A plan under examination. Once its trial has an outcome other than OUTCOME_TIMED, nothing more is done to it. */
typedef struct {
    Plan plan;
    Runnable runnable;
    Trial trial;
    size_t entry; /* its place in the request */
    size_t check_count;
    double run_s;    /* of the last check's launches, by the host's clock */
    double drift;    /* the largest of any output; see verdict.h */
    bool is_witness; /* it runs only to show what others must get right, so no fault is its own */
    bool is_staged;  /* its stages meet the stress sets by themselves too */
    Arena arena;
} Candidate;

bool candidate_stands(const Candidate *candidate);
/* Makes a refusal of its runnable the candidate's outcome. Returns candidate_stands. */
bool candidate_note_refusal(Candidate *candidate);

/* Draws the inputs, poisons outputs, scratch memory and guard bands, runs the plan, and checks the bands, the
 * read-only inputs and the outputs. `occasion` follows the set's name in the reason. Returns candidate_stands. */
bool validate_run(Candidate *candidate, Oracle *oracle, const Drawing *drawing, const char *occasion);

/* As validate_run on the stress sets that every variant must pass. */
bool validate_under_stress(Candidate *candidate, Oracle *oracle);

#endif
