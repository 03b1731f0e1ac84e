#include "schedule/binary_keys.h"

#include "schedule/interrupt.h"

static Digest source_key_of(const Venue *venue, const Plan *plan) {
    Digest key = digest_add(plan_key(plan), device_target(&venue->instance->device).text);
    return digest_add(key, compiler_version(venue->rig->compiler));
}

bool binary_key_find(Store *store, const Venue *venue, const Plan *plan, Digest *key, Error *error) {
    Digest source_key = source_key_of(venue, plan);
    *key = plan->unit_count ? store_binary_key(store, source_key) : plan_key(plan);
    if (digest_is_set(*key))
        return true;
    Build build = {.plan = *plan};
    build_start(&build, venue->rig->compiler, &venue->instance->device, true);
    bool healthy = rig_advance(venue->rig, error);
    while (healthy && !build_check(&build))
        healthy = interrupt_requested() ? interrupt_fail(error) : rig_wait(venue->rig, error);
    bool compiled = digest_is_set(build.binary_key);
    *key = compiled ? build.binary_key : plan_key(plan);
    build_release(&build);
    return healthy && (!compiled || store_add_binary_key(store, source_key, *key, error));
}

bool binary_key_of_reference(Store *store, Venue *venue, Error *error) {
    const Plan *reference = problem_kernel_reference(&venue->instance->problem);
    if (!reference || digest_is_set(venue->reference_key))
        return true;
    /* What is unknown has never been measured, so the venue's other kernels may as well compile meanwhile. */
    bool compiled = false,
         known = !reference->unit_count || digest_is_set(store_binary_key(store, source_key_of(venue, reference)));
    bool healthy = (known || venue_compile(venue, &compiled, error)) &&
                   binary_key_find(store, venue, reference, &venue->reference_key, error);
    bool is_broken =
        healthy && !known && build_check(&venue->reference) && venue->reference.trial.outcome != OUTCOME_TIMED;
    return is_broken ? venue_await(venue, error) : healthy;
}
