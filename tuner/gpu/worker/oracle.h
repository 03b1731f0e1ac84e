/* The right answers: what the reference gives for each input set, worked out when first needed. As many are kept on the
 * GPU as fit comfortably. Sets are numbered: the problem's own, then its stress sets. */
#ifndef TUNEFORK_GPU_WORKER_ORACLE_H
#define TUNEFORK_GPU_WORKER_ORACLE_H

#include "gpu/worker/runnable.h"

/* Of one output. The first three are over its finite elements. */
typedef struct {
    double norm, magnitudes, largest;
    int64_t finite_count;
    int64_t first_faulty; /* that is not finite, and not meant to be; -1 when there is none */
    bool is_constant, has_unwritten;
    uint64_t checksum;
    /* Of its deviations, if any. */
    double deviation_scale, typical_deviation;
} Summary;

typedef struct {
    Drawing drawing; /* its set is NULL while this holds nothing */
    /* By tensor; NULL until the answer is first used. */
    GuardedBuffer *expected;
    GuardedBuffer *deviations; /* see gpu/worker/deviation.h */
    Summary *summaries;
    size_t run_count, magnified_count; /* behind the deviations */
} Answer;

typedef enum { SET_UNSETTLED, SET_SETTLED, SET_SKIPPED } SetState;

typedef struct {
    const cJSON *binaries; /* the reference's */
    const cJSON *skipped;  /* the names of sets on which it has destroyed a context */
    bool is_stage;
    bool is_tentative; /* nobody asked for this shape, so a set that the reference cannot take is just left out */
} OracleSettings;

typedef struct {
    Workspace *workspace;
    OracleSettings settings;
    StressSet stress_sets[STRESS_SET_LIMIT];
    size_t set_count;
    Drawing *drawings; /* the standing one of each set */
    SetState *states;
    /* The reference writes the first, and the second is for drawings that have no place of their own. The others are
     * those of the sets, in order, as far as memory goes. */
    Answer *answers;
    size_t answer_count;
    const Answer *latest; /* that was handed out */
    double held_bytes, first_run_s;
    int damping; /* of every set but the first, which is checked both with and without */
    bool has_tried_damping;
    /* Preparing library calls takes far longer than running them, so they stay prepared. */
    Runnable reference;
    CUdeviceptr reference_scratch; /* where the workspace's was when it was bound */
    Arena arena;
} Oracle;

/* In copies of the answer, the least memory with which every check can be made: two, and one's deviations. */
#define ORACLE_LEAST_ANSWERS 2.5

/* Settles the problem's own sets. A reference that fails or is not finite on one is the script's error. */
void oracle_open(Oracle *oracle, Workspace *workspace, OracleSettings settings);
void oracle_close(Oracle *oracle);

/* A set's standing drawing, taken as far as the reference can follow; NULL if that is nowhere. */
const Drawing *oracle_standing(Oracle *oracle, size_t set);
/* Another drawing of one of the problem's own sets, with other values. */
Drawing oracle_fresh_drawing(Oracle *oracle, size_t set, uint64_t seed);
const char *drawing_name(const Drawing *drawing);
/* Whether a drawing is of the typical inputs, with which a wrong answer must not be able to pass. */
bool oracle_is_decisive(const Oracle *oracle, const Drawing *drawing);
/* Valid until the next call. May run the reference, which overwrites the inputs and the scratch memory. */
Answer *oracle_answer(Oracle *oracle, const Drawing *drawing);
/* Runs the reference on the inputs as they are, and returns the `expected` that it wrote. */
const Answer *oracle_evaluate(Oracle *oracle, const Drawing *drawing);
/* Whether there is the memory for that to leave oracle_answer's as it is. */
bool oracle_can_compare(const Oracle *oracle);
/* Uses an idle GPU for the stress sets' answers, as far as there is room to keep them. */
void oracle_work_ahead(Oracle *oracle);
/* Gives up the places of the sets, but for an answer that is still valid. */
void oracle_shed(Oracle *oracle);
/* Whether something wrote over the answer; if so, it is forgotten. */
bool oracle_forget_if_damaged(Oracle *oracle, Answer *answer);
/* Runs a bound reference to its end, on the inputs as they are. A failure ends the worker. */
void oracle_run_reference(Runnable *reference);
SupportArray answer_array(const Answer *answer, const Problem *problem, const Tensor *tensor);

#endif
