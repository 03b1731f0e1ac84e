#include "schedule/binary_keys.h"

#include "schedule/interrupt.h"

static Digest source_key_of(const Testbed *testbed, const Plan *plan) {
    Digest key = digest_add(plan_key(plan), device_target(&testbed->instance->device).text);
    return digest_add(key, compiler_version(testbed->workers->compiler));
}

bool binary_key_find(Store *store, const Testbed *testbed, const Plan *plan, Digest *key, Error *error) {
    Digest source_key = source_key_of(testbed, plan);
    *key = plan->unit_count ? store_binary_key(store, source_key) : plan_key(plan);
    if (digest_is_set(*key))
        return true;
    SCOPED(build_release) Build build = {.plan = *plan};
    build_start(&build, testbed->workers->compiler, &testbed->instance->device, true);
    bool healthy = workers_advance(testbed->workers, error);
    while (healthy && !build_check(&build))
        healthy = interrupt_requested() ? interrupt_fail(error) : workers_wait(testbed->workers, error);
    bool compiled = digest_is_set(build.binary_key);
    *key = compiled ? build.binary_key : plan_key(plan);
    return healthy && (!compiled || store_add_binary_key(store, source_key, *key, error));
}

bool binary_key_of_reference(Store *store, Testbed *testbed, Error *error) {
    const Plan *reference = problem_kernel_reference(&testbed->instance->problem);
    if (!reference || digest_is_set(testbed->reference_key))
        return true;
    /* What is unknown has never been measured, so the testbed's other kernels may as well compile meanwhile. */
    bool compiled = false,
         known = !reference->unit_count || digest_is_set(store_binary_key(store, source_key_of(testbed, reference)));
    bool healthy = (known || testbed_compile(testbed, &compiled, error)) &&
                   binary_key_find(store, testbed, reference, &testbed->reference_key, error);
    bool is_broken =
        healthy && !known && build_check(&testbed->reference) && testbed->reference.trial.outcome != OUTCOME_TIMED;
    return is_broken ? testbed_await(testbed, error) : healthy;
}
