#include "compile/build.h"

#include <math.h>
#include <string.h>

#include "model/launch.h"

static void finish_failed(Build *build, Outcome outcome, const char *detail) {
    build->finished = true;
    build->trial.outcome = outcome;
    build->trial.detail = arena_string(&build->arena, detail);
}

void build_start(Build *build, Compiler *compiler, const Device *device, bool essential) {
    build->compiler = compiler;
    build->device = device;
    build->trial = trial_failure(OUTCOME_TIMED, "");
    SCOPED(text_free) Text why = {0};
    if (device_accepts(device, &build->plan, &why)) {
        build->units = arena_new(&build->arena, build->plan.unit_count, sizeof(Compiled *));
        for (size_t i = 0; i < build->plan.unit_count; i++)
            build->units[i] = compiler_request(compiler, &build->plan.units[i], device, essential);
    } else {
        finish_failed(build, OUTCOME_REJECTED, text_string(&why));
    }
}

static void raise_to(int64_t *most, int64_t value) {
    *most = value > *most ? value : *most;
}

/* The same for all the instances of a template, so that a search warns once. */
static Digest doubt_key(const Plan *plan, const Step *step) {
    const Unit *unit = &plan->units[step->unit];
    const char *name = unit->kernels[step->name];
    return digest_join(unit->source.digest, digest_bytes(name, strcspn(name, "<")));
}

static void inspect_launch(Build *build, const Step *step) {
    const Kernel *kernel = &build->units[step->unit]->binary.kernels[step->name];
    const char *name = build->plan.units[step->unit].kernels[step->name];
    int64_t shared_bytes = kernel->static_shared_bytes + step->shared_bytes;
    raise_to(&build->trial.resources.registers, kernel->registers);
    raise_to(&build->trial.resources.spill_bytes, kernel->spill_bytes);
    raise_to(&build->trial.resources.shared_bytes, shared_bytes);
    SCOPED(text_free) Text why = {0};
    if (!kernel_runs_as(kernel, name, step, build->device, &why) || !kernel_takes(kernel, name, step, &why)) {
        finish_failed(build, OUTCOME_REFUSED,
                      arena_format(&build->arena, "%s%s", step->place ? step->place : "", why.data));
    } else if (step < build->plan.steps + build->plan.once_count && !build->is_instrumented &&
               build->units[step->unit]->binary.writes_variables) {
        finish_failed(build, OUTCOME_REFUSED,
                      arena_format(&build->arena,
                                   "%s%s runs once, but its source writes a __device__ variable, and only scratch "
                                   "buffers are kept for later calls; give it a file of its own",
                                   step->place ? step->place : "", name));
    } else if (shared_bytes > build->device->max_shared_bytes) {
        why.length = 0;
        text_format(&why,
                    "%lld static and %lld dynamic bytes of shared memory a block exceed the device's limit of %lld",
                    (long long)kernel->static_shared_bytes, (long long)step->shared_bytes,
                    (long long)build->device->max_shared_bytes);
        finish_failed(build, OUTCOME_REJECTED, why.data);
    } else if (why.length && !strstr(build->trial.warnings, why.data)) {
        const char *others = build->trial.warnings;
        build->trial.warnings = arena_format(&build->arena, "%s%s%s", others, *others ? "\n" : "", why.data);
        if (compiler_first_sight(build->compiler, doubt_key(&build->plan, step)))
            warn_user("%s", why.data);
    }
}

/* A step is keyed by the position of its kernel or symbol, which the digest of the code ties to the cubin. */
static Digest find_binary_key(const Build *build) {
    const Plan *plan = &build->plan;
    SCOPED(json_free) cJSON *json = plan_encode(plan);
    cJSON *encoded = json_get(json, "steps")->child;
    cJSON_DeleteItemFromObjectCaseSensitive(json, "units");
    cJSON_DeleteItemFromObjectCaseSensitive(json, "work");
    for (const Step *step = plan->steps; encoded; step++, encoded = encoded->next)
        json_set_integer(encoded, "name", (int64_t)step->name);
    Digest key = json_digest(json);
    for (size_t i = 0; i < plan->unit_count; i++)
        key = digest_join(key, build->units[i]->binary.code_digest);
    return key;
}

static void finish_compiled(Build *build) {
    build->binary_key = find_binary_key(build);
    for (size_t i = 0; i < build->plan.unit_count && !*build->trial.warnings; i++)
        build->trial.warnings = build->units[i]->binary.warnings;
    for (size_t i = 0; i < build->plan.step_count && !build->finished; i++)
        if (build->plan.steps[i].kind == STEP_LAUNCH)
            inspect_launch(build, &build->plan.steps[i]);
    build->finished = true;
}

bool build_check(Build *build) {
    bool waiting = false;
    for (size_t i = 0; i < build->plan.unit_count && !build->finished; i++) {
        const Compiled *unit = build->units[i];
        waiting |= !unit->finished;
        build->compile_s = fmax(build->compile_s, unit->compile_s);
        build->missing_file |= unit->missing_file;
        if (unit->finished && unit->outcome != OUTCOME_TIMED)
            finish_failed(build, unit->outcome, unit->detail);
    }
    if (!build->finished && !waiting)
        finish_compiled(build);
    return build->finished;
}

bool build_await(Build *build, Error *error) {
    bool healthy = build_check(build) || compiler_advance(build->compiler, error);
    while (healthy && !build_check(build))
        healthy = compiler_wait(build->compiler, error);
    return healthy;
}

bool build_is_below_floor(const Build *build) {
    return build->trial.outcome == OUTCOME_TIMED &&
           build->trial.timing.span_ns < device_impossible_ns(build->device, &build->plan.work);
}

cJSON *build_encode_binaries(const Build *build) {
    cJSON *binaries = cJSON_CreateArray();
    for (size_t i = 0; i < build->plan.unit_count; i++)
        json_push(binaries, cJSON_CreateString(build->units[i]->path));
    return binaries;
}

const char *build_nvcc_version(const Build *build) {
    for (size_t i = 0; build->units && i < build->plan.unit_count; i++)
        if (build->units[i]->binary.compiler)
            return build->units[i]->binary.compiler;
    return NULL;
}

cJSON *build_encode(const Build *build) {
    cJSON *json = cJSON_CreateObject();
    json_set(json, "plan", plan_encode(&build->plan));
    json_set(json, "binaries", build_encode_binaries(build));
    if (build->plan.call_count > 1)
        json_set_bool(json, "staged", true);
    return json;
}

void build_release(Build *build) {
    for (size_t i = 0; build->units && i < build->plan.unit_count; i++)
        compiler_release(build->compiler, build->units[i]);
    arena_free(&build->arena);
    *build = (Build){0};
}
