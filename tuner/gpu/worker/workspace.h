/* A problem's device memory. Tensors stay at one address, so a plan is bound once and meets every input set there.
 * All plans share one scratch area, since none may expect anything of it. */
#ifndef TUNEFORK_GPU_WORKER_WORKSPACE_H
#define TUNEFORK_GPU_WORKER_WORKSPACE_H

#include "gpu/worker/guarded_buffer.h"
#include "model/stress.h"

/* How an input is drawn differently, to see whether the reference notices. */
typedef enum {
    PERTURB_VALUES, /* other random values; a constant or a file is multiplied by such */
    PERTURB_FLAGS,  /* and its zeros and ones change places */
    PERTURB_SET,    /* as in the first input set */
} Perturbation;

/* One drawing of all the inputs. Drawing is deterministic and quick, so inputs are never stored. */
typedef struct {
    const InputSet *set;
    const StressSet *stress; /* what twists that set; may be NULL */
    uint64_t seed;
    double magnitude;
    int caution;
    int damping;             /* how often the weights are halved; see gpu/worker/damping.h */
    const Tensor *perturbed; /* usually NULL */
    Perturbation perturbation;
} Drawing;

bool drawing_equal(const Drawing *left, const Drawing *right);
/* Whether a drawing's damping reaches this tensor. */
bool workspace_damps(const Tensor *tensor);

typedef struct {
    Gpu *gpu;
    Problem problem;
    GuardedBuffer *tensors;
    CUdeviceptr scratch;
    int64_t scratch_bytes;
    /* The contents of input files, by digest. */
    GuardedBuffer *files;
    size_t file_count, file_capacity;
    DigestMap file_of;
    Drawing drawn;       /* what the inputs were last given; its set is NULL when that is not known */
    size_t intact_at;    /* the GPU's `foreign_runs` when they were last known to hold it */
    uint64_t *checksums; /* by tensor, of that drawing's read-only inputs */
    bool has_checksums;
} Workspace;

/* The memory that a problem takes with so many copies of its answer, guard bands and files aside. */
double workspace_needed_bytes(const Problem *problem, double answers);
/* Refuses a problem that this GPU could not hold together with one copy of its answer. */
void workspace_open(Workspace *workspace, Gpu *gpu, const Problem *problem);
void workspace_close(Workspace *workspace);

int64_t workspace_expected_bytes(const Workspace *workspace);
/* Its tensors, scratch memory and input files. */
int64_t workspace_held_bytes(const Workspace *workspace);
int64_t workspace_scratch_needed(const Workspace *workspace, const Plan *plan);
/* Growing moves the area, so a plan that was bound before must be bound again. False when this GPU could never have
 * that much. */
bool workspace_reserve(Workspace *workspace, int64_t scratch_bytes);

SupportArray workspace_array(const Workspace *workspace, const Tensor *tensor);
/* Queues what makes the inputs hold a drawing. Those that are known to hold it still are left alone. */
void workspace_draw(Workspace *workspace, const Drawing *drawing);
/* Queues the drawing of the inout tensors alone. */
void workspace_draw_inout(Workspace *workspace, const Drawing *drawing);
/* Queues small random moves of the drawn real inputs, `direction` being 1 or -1. Those of 16 bits, whose least move is
 * not small, are moved only if `narrow`. Returns what turns the change in an output into that of one rounding in the
 * class, or 0 if nothing moved. */
double workspace_nudge(Workspace *workspace, const Drawing *drawing, uint64_t seed, int direction, bool narrow);
/* Queues random moves of the drawn f32 inputs, as by so many roundings to a narrower class. */
void workspace_round(Workspace *workspace, const Drawing *drawing, uint64_t seed, double gain);
/* Queues the copy of an output's answer from its file. */
void workspace_load_answer(Workspace *workspace, const Tensor *tensor, SupportArray answer);

#endif
