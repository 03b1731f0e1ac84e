/* The right answers: what the reference gives for each input set. As many are kept on the GPU as fit comfortably,
 * and the others are worked out again when they are needed. */
#ifndef TUNEFORK_GPU_WORKER_ORACLE_H
#define TUNEFORK_GPU_WORKER_ORACLE_H

#include "gpu/worker/runnable.h"

/* Of one output. */
typedef struct {
    double norm, largest;
    int64_t first_not_finite; /* -1 when all are */
    bool is_constant;
    uint64_t checksum;
} Summary;

typedef struct {
    Drawing drawing; /* its set is NULL while this holds nothing */
    Region *expected;
    Summary *summaries; /* both are indexed by tensor */
} Answer;

typedef struct {
    Workspace *workspace;
    const cJSON *binaries; /* the reference's */
    Drawing *drawings;     /* the standing one of each set */
    Answer *answers;
    size_t answer_count;
    /* Preparing library calls takes far longer than running them, so where memory allows they stay prepared. */
    Runnable reference;
    CUdeviceptr reference_scratch; /* where the workspace's was when it was bound */
    Arena arena;
} Oracle;

/* Settles each set's standing drawing. A reference that fails or is not finite is the script's error. */
void oracle_open(Oracle *oracle, Workspace *workspace, const cJSON *binaries);
void oracle_close(Oracle *oracle);

/* Another drawing of a set, with other values. */
Drawing oracle_fresh_drawing(Oracle *oracle, size_t set, uint64_t seed);
/* Valid until the next call, or for a standing drawing while `answer_count` exceeds the number of sets. May run the
 * reference, which overwrites the inputs and the scratch memory. */
Answer *oracle_answer(Oracle *oracle, const Drawing *drawing);
/* Whether something wrote over the answer; if so, it is forgotten. */
bool oracle_forget_if_damaged(Oracle *oracle, Answer *answer);
/* Runs a bound reference to its end, on the inputs as they are. A failure ends the worker. */
void oracle_run_reference(Runnable *reference);
SupportArray answer_array(const Answer *answer, const Problem *problem, const Tensor *tensor);

#endif
