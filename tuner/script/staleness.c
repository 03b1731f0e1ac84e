#include "script/staleness.h"

#include "script/trace.h"

static bool is_same(LazyCompiler *lazy, const Device *device, const Plan *plan, Digest stored_plan_key,
                    Digest stored_binary_key, bool *same, Error *error) {
    *same = digest_equal(plan_key(plan), stored_plan_key);
    if (*same || !digest_is_set(stored_binary_key))
        return true;
    if (!lazy->compiler && !(lazy->compiler = compiler_create(lazy->settings, error)))
        return error_wrap(error,
                          "the kernels were edited, and only compiling shows whether a stored result still holds");
    SCOPED(build_release) Build build = {.plan = *plan};
    build_start(&build, lazy->compiler, device, true);
    bool healthy = build_await(&build, error);
    *same = digest_equal(build.binary_key, stored_binary_key);
    return healthy;
}

bool staleness_find(LazyCompiler *lazy, const Instance *instance, const Result *result, const ResultEntry *entry,
                    const Plan *plan, const char **why, Error *error) {
    const Provenance *stored = &result->provenance;
    const Plan *reference = problem_kernel_reference(&instance->problem);
    bool same_plan = true, same_problem = digest_equal(instance->declared_key, stored->problem_key) &&
                                          (reference != NULL) == digest_is_set(stored->reference_plan_key);
    bool healthy = plan->rejection || !same_problem ||
                   is_same(lazy, &instance->device, plan, entry->plan_key, entry->binary_key, &same_plan, error);
    if (healthy && !plan->rejection && same_plan && same_problem && reference)
        healthy = is_same(lazy, &instance->device, reference, stored->reference_plan_key, stored->reference_binary_key,
                          &same_problem, error);
    *why = plan->rejection ? plan->rejection
           : !same_plan    ? "its kernel sources or its plan have changed"
           : !same_problem ? "the task's tensors, reference or input sets have changed"
                           : NULL;
    return healthy;
}

bool staleness_of_piece(LazyCompiler *lazy, const Instance *instance, const ResultPiece *piece, const Plan *plan,
                        const char **why, Error *error) {
    const ResultEntry *entry = piece->result->winner;
    if (!staleness_find(lazy, instance, piece->result, entry, plan, why, error))
        return false;
    Tracing tracing = {.entry = entry->json, .dimension = piece->sizes.dimension};
    if (!*why && !digest_equal(entry->trace_key, trace_key(instance, tracing)))
        *why = "its plan or its constraints have changed at other sizes";
    return true;
}
