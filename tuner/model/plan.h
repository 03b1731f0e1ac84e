/* A Plan is everything that one variant does on the GPU, as plain data: compile units, scratch buffers and steps.
 * Candidates, references and library baselines are all plans. Its encoding is described in docs/formats.md. */
#ifndef TUNEFORK_MODEL_PLAN_H
#define TUNEFORK_MODEL_PLAN_H

#include "base/json.h"
#include "model/element.h"

typedef struct {
    const char *name; /* what #include lines call it; never depends on where the project is */
    const char *text;
} SourceFile;

/* A source file with all that it includes. A decoded plan has the name and digest alone. */
typedef struct {
    const char *name;
    Digest digest;           /* of the files' names and text */
    Digest token_digest;     /* the same whatever their names, comments and spacing */
    const SourceFile *files; /* the first is the source itself */
    size_t file_count;
    bool has_macro_include; /* so which files it has may depend on a launch's macros */
} Source;

/* One run of the compiler. */
typedef struct {
    Source source;
    const char **defines; /* "NAME=VALUE" or "NAME(PARAMETERS)=BODY", sorted */
    const char **options;
    const char **kernels; /* C++ name expressions */
    const char **symbols; /* __constant__ variables */
    size_t define_count, option_count, kernel_count, symbol_count;
    size_t link_count; /* how many of the files after the source's first are compiled apart, and linked with it */
    bool needs_types;  /* the binary is to have its parameters' members */
} Unit;

typedef enum {
    BUFFER_NULL,
    BUFFER_TENSOR,
    BUFFER_SCRATCH,
    BUFFER_EXPECTED, /* where a reference puts its answer for the tensor of that index */
    BUFFER_KIND_COUNT,
} BufferKind;

typedef struct {
    BufferKind kind;
    size_t index;
    int64_t offset_bytes;
} Address;

enum { TENSOR_MAP_MAX_RANK = 5, TENSOR_MAP_BYTES = 128 };

/* The arguments of cuTensorMapEncodeTiled. */
typedef struct {
    ElementType type;
    bool round_to_tf32, nan_fill;
    size_t rank;
    int64_t dims[TENSOR_MAP_MAX_RANK], box[TENSOR_MAP_MAX_RANK], element_strides[TENSOR_MAP_MAX_RANK];
    int64_t strides_bytes[TENSOR_MAP_MAX_RANK - 1];
    int64_t swizzle_bytes, l2_promotion_bytes;
} TensorMap;

/* A value as the bits that the GPU sees. */
typedef struct {
    ElementType type;
    uint64_t bits;
} Scalar;

typedef enum { ARGUMENT_SCALAR, ARGUMENT_ADDRESS, ARGUMENT_TENSOR_MAP, ARGUMENT_STRUCT } ArgumentKind;

typedef struct {
    ArgumentKind kind;
    Scalar scalar;
    Address address; /* a tensor map's too */
    TensorMap *tensor_map;
    bool is_typed; /* the address is that of a tensor's elements, which the kernel must take for what they are */
    ElementType element;
    size_t member_count; /* of a struct: so many members follow it in the step's arguments */
} Argument;

typedef enum {
    STEP_LAUNCH,
    STEP_FILL,
    STEP_COPY,
    STEP_CONSTANT, /* a copy to a __constant__ symbol */
    STEP_LIBRARY,  /* a cuBLAS or cuDNN call; only references and baselines have them */
    STEP_KIND_COUNT,
} StepKind;

typedef struct {
    StepKind kind;
    /* launch and constant */
    size_t unit, name; /* `name` is a position in the unit's kernels, or symbols */
    /* launch */
    int64_t grid[3], block[3], cluster[3], shared_bytes;
    bool dependent, cooperative, prefers_shared;
    const char *place; /* "FILE:LINE: " in the script, or NULL. It is decoded but never encoded, so no key has it */
    /* launch and library */
    Argument *arguments;
    size_t argument_count;
    /* fill, copy and constant */
    Address from, to;
    int64_t bytes;
    Scalar value;
    /* library */
    const char *operation, *attributes; /* the second is the text of a JSON object */
} Step;

typedef enum { WORK_FP32, WORK_FP64, WORK_TF32, WORK_FP16, WORK_UNIT_COUNT } WorkUnit;

/* The least traffic and arithmetic that a plan needs; zero where the script does not say. */
typedef struct {
    double bytes, flops;
    WorkUnit unit;
} Work;

/* Where a task's plan calls a stage. */
typedef struct {
    const char *label, *stage;
    const char *problem; /* "STAGE(k=v,...)"; calls with the same are tuned once */
    const char *sizes;   /* the text of a JSON object */
    Address *tensors;    /* one for each of the stage's */
    size_t tensor_count, first_step, step_count;
} Call;

typedef struct {
    const char *label;     /* what a baseline is called; "" otherwise */
    const char *rejection; /* not NULL when the script declined this configuration; the plan is then empty */
    Unit *units;
    int64_t *scratch_bytes;
    Step *steps;
    Call *calls;         /* in order. An outline is a plan that lacks their steps. */
    const char *choices; /* the text of the JSON that says which variants those run; NULL without calls */
    size_t unit_count, scratch_count, step_count, call_count;
    size_t once_count; /* the leading steps that prepare scratch buffers from weights, outside the span */
    Work work;
} Plan;

/* Leaves out the calls, which change nothing that a plan does. */
cJSON *plan_encode(const Plan *plan);
/* With the calls. */
cJSON *plan_encode_outline(const Plan *plan);
/* Checks every index but those of tensors, which a plan alone does not know. */
void plan_decode(Decoder *decoder, const cJSON *json, Plan *plan);
/* Changes with anything that could change what the plan does, and not with comments or the names of files. */
Digest plan_key(const Plan *plan);
/* Likewise, of the source files alone. */
Digest plan_sources_digest(const Plan *plan);
/* For each scratch buffer, whether the steps that run once use it. No other step may then write it. */
bool *plan_find_prepared(const Plan *plan, Arena *arena);
/* Of those buffers. */
int64_t plan_prepared_bytes(const Plan *plan);
/* Whether no earlier call of the plan has this one's problem. */
bool plan_is_first_call(const Plan *plan, const Call *call);

cJSON *unit_encode(const Unit *unit);
void unit_decode(Decoder *decoder, const cJSON *json, Unit *unit);

#endif
