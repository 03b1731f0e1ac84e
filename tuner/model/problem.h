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
    /* Of an input. */
    bool is_promised, is_weight; /* the first keeps it to its distribution */
    bool is_declared;            /* the script gave it a distribution */
    /* The dimension, from 1, that a product sums over: negated for the second operand, and 0 for none. */
    int summed_dimension;
    /* Of an output. */
    bool may_be_infinite;
    double bound;                                  /* on its relative error, however well a plain evaluation does */
    double unit;                                   /* the relative size of one rounding in the arithmetic behind it */
    double absolute_allowance, relative_allowance; /* of each element's difference, before it counts as error */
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
    /* What a plain evaluation rounds to: the operands of its products, and the values that it stores on the way. */
    double operand_unit;
    ElementType stored_type;
    double magnitudes[2]; /* the least and the greatest factor that inputs may be scaled by */
    int64_t longest_sum;  /* the most terms in one of the reference's sums, or an estimate */
    bool has_products;
    bool has_reference;
    /* Its inputs only stand in for those of a model, so they may be ones that it has no finite or stable answer for. */
    bool is_region;
    Plan reference;
    const char *reference_identity; /* the meaning of a reference built from operators; "" for a plain kernel */
    Distribution *answers; /* NULL, or for each output the file that holds its answer; the plan is then empty */
} Problem;

cJSON *problem_encode(const Problem *problem);
void problem_decode(Decoder *decoder, const cJSON *json, Problem *problem);
/* Independent of where files are and of how operators are lowered. It leaves out a reference that is a kernel, which
 * is keyed like any other plan. */
Digest problem_key(const Problem *problem);
/* That reference, or NULL. */
const Plan *problem_kernel_reference(const Problem *problem);

int64_t tensor_bytes(const Tensor *tensor);
bool tensor_has_allowance(const Tensor *tensor);
/* Whether the reference is built from operators, and not a kernel or fixed answers. */
bool problem_has_operators(const Problem *problem);
/* Every input read once and every output written once. */
double problem_traffic_bytes(const Problem *problem);

#endif
