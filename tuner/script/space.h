/* A script as the rest of the tuner sees it: a task's families and shapes and, at one shape, precision and device,
 * its problem, its domains and the plan of any configuration. No Lua shows through. */
#ifndef TUNEFORK_SCRIPT_SPACE_H
#define TUNEFORK_SCRIPT_SPACE_H

#include "model/device.h"
#include "model/domain.h"
#include "model/problem.h"
#include "model/range.h"

typedef struct Space {
    const char *name, *description, *path;
    const char *cannot_run; /* why it can only be counted; usually NULL */
    Family *families;       /* sorted by name */
    bool *excluded;         /* for each family, by --family or --set */
    const char **shape_names;
    size_t family_count, shape_count;
    int default_family;   /* -1 when the script names none */
    cJSON *general;       /* the general variant's family and config, like a stored entry; NULL when there is none */
    Digest digest;        /* of the Lua text read so far; equal digests give equal plans from equal kernel sources */
    const char *weights;  /* the file or folder of --weights; usually NULL */
    const char *imported; /* for a PyTorch model, the temporary folder of its script's files; otherwise NULL */
    /* A stage is a space too, with no shapes of its own. */
    struct Space *stages;
    size_t stage_count;
    bool is_stage;
    bool is_template;         /* a stage of the family `auto`, whose problems are regions and cannot be resized */
    bool has_unlisted_values; /* --set added some, here or in a stage */
    /* The rest is the module's own. */
    struct Script *script;
    Arena arena;
} Space;

/* `name` is a path, or a shipped script's name with or without ".lua". A .json file is read as T1, and a .py or
 * .pt2 file as a PyTorch model. */
Space *space_load(const char *name, Error *error);
/* The list `uncovered` gets the operators for which a model is refused. */
Space *space_load_naming_uncovered(const char *name, cJSON *uncovered, Error *error);
/* A script given as text, which finds its other files as if it were at `path`. */
Space *space_load_text(const char *path, const char *text, Error *error);
void space_free(Space *space);
/* -1 when there is none. */
int space_find_family(const Space *space, const char *name);
/* Whether `auto` is all that is left to search. Its configurations after the first are for when that one fails. */
bool space_is_generated(const Space *space);
/* Whether that family is `auto` in a task whose `default_family` is of the script's own, and is not all that is left to
 * search. Such a guest has no start, and its regions are out of sight until schedule/network/guest.h has it
 * tried. */
bool space_is_guest(const Space *space, size_t family);
/* -1 when there is none. */
int space_find_guest(const Space *space);
/* A guest's templates do not count. */
bool space_has_stages(const Space *space);

/* Gives the inputs marked :weight() the values in a safetensors file, or in a folder's NAME.npy. */
bool space_use_weights(Space *space, const char *path, Error *error);

/* Leaves only the named families: of the task if any is the task's, and likewise of each stage. A stage's family is
 * "FAMILY" or "STAGE.FAMILY". */
bool space_select_families(Space *space, const char *const *names, size_t count, Error *error);
/* Applies "PARAM=V,V" or "FAMILY.PARAM=V,V", perhaps after "STAGE.". Each family keeps those of the values that it
 * lists; a value that none lists is added to all that have the parameter. */
bool space_set_values(Space *space, const char *setting, Error *error);

typedef struct {
    const char *name;  /* the script's name for it, or else "k=333,m=1000" */
    const char *sizes; /* the text of a JSON object, keys sorted: equal shapes have equal text */
    Range range;       /* where it is one, the sizes are its largest, and the name is like "k=333,m=1..1000" */
} Shape;

/* Named by its sizes. */
Shape shape_of_sizes(const cJSON *sizes, Arena *arena);
/* "NAME", "k=v,..." or "NAME,k=v,...", where one value may be a range, "LOW..HIGH". The shape lives as long as the
 * space. */
bool space_shape(Space *space, const char *request, Shape *shape, Error *error);
/* One size of a range. */
Shape shape_at(Space *space, const Shape *range, int64_t size);
/* Equal to the `shape_key` of its results. */
Digest shape_key(const Shape *shape);

/* The class that the types of the task's tensors imply at a shape. */
bool space_own_precision(Space *space, const Shape *shape, Precision *precision, Error *error);

/* What one search is for. */
typedef struct {
    Shape shape;
    Precision precision;
} Workload;

typedef struct Instance {
    Space *space;
    Shape shape;
    Precision precision;
    Device device;
    Problem problem;
    Digest declared_key; /* the problem's key without --weights, by which stored results go stale */
    Plan *baselines;     /* alternatives; the fastest valid one counts */
    Domain **domains;    /* one a family */
    Config *starts;      /* every family's default, then their hints by turns */
    size_t baseline_count, start_count;
    const Config *default_config; /* NULL when nothing is allowed */
    const char *label;            /* of a stage's problem: that of its first call */
    bool is_cold;  /* a region that mostly moves the task's own tensors, which nothing before it has touched */
    bool is_whole; /* it is the only region of its task, whose problem it shares */
    /* The rest is the module's own. */
    int number;
    struct Instance **stages; /* those opened so far */
    size_t stage_count, stage_capacity, baseline_capacity;
    bool has_all_baselines;
    struct FamilyRules *rules;
    bool failed;
    Error failure;
    Arena arena;
} Instance;

/* Which part of a space a run covers: configurations whose hash leaves `index` when divided by `count`. */
typedef struct {
    uint32_t index, count;
} Shard;
#define WHOLE_SPACE ((Shard){0, 1})

Instance *instance_open(Space *space, const Shape *shape, Precision precision, const Device *device, Shard shard,
                        Error *error);
/* Another shape of an instance's space, without its weights or baselines, and without its reference unless that is
 * asked for. NULL when the script does not take that shape. */
Instance *instance_open_resized(const Instance *original, const cJSON *sizes, bool with_reference);
void instance_close(Instance *instance);
/* Until these are called, a reference made of operators has no steps, and there are no baselines. */
bool instance_lower_reference(Instance *instance, Error *error);
bool instance_lower_baselines(Instance *instance, Error *error);
/* None is lowered from now on. False if that changes nothing. */
bool instance_forgo_baselines(Instance *instance);
/* How the family `auto` would run the reference: "regions", each with "template", "operators", "shape" and "type", and
 * "uncovered". It is empty if the reference is no graph, and NULL on an error. The caller deletes it. */
cJSON *instance_partition(Instance *instance, Error *error);
/* Constraints run inside the domains, which cannot report a script's error: ask here after using them. */
bool instance_check(const Instance *instance, Error *error);
/* Fails, saying how many configurations each constraint removes, when none is left. */
bool instance_require_configs(Instance *instance, Error *error);

/* An entry's "family" and "config"; false unless the present space allows them. */
bool instance_read_config(Instance *instance, const cJSON *entry, Config *config);

/* Any stages that the plan calls are at their defaults. */
bool instance_plan(Instance *instance, const Config *config, Arena *arena, Plan *plan, Error *error);
/* As instance_plan, with the stages' variants that `choices` names (see stages.h); with NULL, the plan's outline. */
bool instance_plan_chosen(Instance *instance, const Config *config, const cJSON *choices, Arena *arena, Plan *plan,
                          Error *error);
/* Plans a stored entry: its "family", its "config" and, if it calls any, the choices for its "stages". If the script no
 * longer allows it, the plan's rejection says why. `any_values` accepts values that the script does not list. */
bool instance_plan_stored(Instance *instance, const cJSON *entry, bool any_values, Arena *arena, Plan *plan,
                          Error *error);
/* Calls a function of api/host.lua with the instance's sizes, precision and device, and `fields`. The caller deletes
 * the reply. */
cJSON *instance_call(const Instance *instance, const char *function, const cJSON *fields, Error *error);

#endif
