/* A Problem is one stage of a task at one shape and precision: the tensors, the inputs that variants are checked
 * on, and the plan that gives the right answer. It is all that a GPU worker knows of a task. */
#ifndef TUNEFORK_MODEL_PROBLEM_H
#define TUNEFORK_MODEL_PROBLEM_H

#include "model/plan.h"

enum { TENSOR_MAX_RANK = 8 };

typedef enum { ROLE_INPUT, ROLE_OUTPUT, ROLE_INOUT, ROLE_COUNT } TensorRole;
extern const char *const role_names[ROLE_COUNT];

typedef struct {
    const char *name;
    TensorRole role;
    ElementType type, expected_type; /* the second is what the reference writes */
    int64_t shape[TENSOR_MAX_RANK], count;
    size_t rank;
} Tensor;

/* The support kernels switch on these numbers. */
typedef enum { DRAW_NORMAL, DRAW_UNIFORM, DRAW_INTEGERS, DRAW_CONSTANT, DRAW_FILE, DRAW_KIND_COUNT } DrawKind;

typedef struct {
    DrawKind kind;
    double a, b; /* mean and deviation, or the two ends, or the constant */
    double scale;
    bool ramped;
    bool extreme; /* also scaled by its set's magnitude */
    /* A file holds the elements raw, as `stored`; `digest` is of those bytes. */
    const char *path;
    int64_t offset_bytes;
    ElementType stored;
    Digest digest;
    bool captured; /* a worker wrote them from a run of the network, and `digest` is of what it ran */
} Distribution;

typedef struct {
    const char *name;
    double magnitude;
    Distribution *inputs; /* one a tensor; an output's is unused */
} InputSet;

typedef struct {
    Tensor *tensors;
    InputSet *sets; /* variants are timed on the first */
    size_t tensor_count, set_count;
    double tolerance;
    bool has_reference;
    Plan reference;
    const char *reference_identity; /* the meaning of a reference built from operators; "" for a plain kernel */
    Distribution *answers; /* NULL, or for each output the file that holds its answer; the plan is then empty */
} Problem;

cJSON *problem_encode(const Problem *problem);
void problem_decode(Decoder *decoder, const cJSON *json, Problem *problem);
/* Independent of where files are and of how operators are lowered. */
Digest problem_key(const Problem *problem);

int64_t tensor_bytes(const Tensor *tensor);
/* The bound on a floating-point output's relative error: the tolerance, plus its type's own rounding. */
double problem_bound(const Problem *problem, const Tensor *tensor);
/* Every input read once and every output written once. */
double problem_traffic_bytes(const Problem *problem);

#endif
