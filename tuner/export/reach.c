#include "export/reach.h"

#include <string.h>

/* Such a kernel may index by a multiprocessor's number, which a larger card takes beyond the planned count. */
static bool asks_for_its_sm(const Plan *plan) {
    for (const Unit *unit = plan->units; unit < plan->units + plan->unit_count; unit++)
        for (size_t i = 0; i < unit->source.file_count; i++)
            if (strstr(unit->source.files[i].text, "smid"))
                return true;
    return false;
}

/* For a plan that cannot be traced. A network takes too long to plan for every count. */
static int64_t least_with_same_plan(const Instance *instance, const ResultEntry *entry, const Plan *plan) {
    int64_t least = instance->device.sm_count;
    for (bool is_same = !plan->call_count; is_same && least > 1; least -= is_same) {
        SCOPED(arena_free) Arena arena = {0};
        Plan other;
        trace_plan_for_sm_count(instance, entry->json, least - 1, &arena, &other);
        is_same = !other.rejection && digest_equal(plan_key(&other), plan_key(plan));
    }
    return least;
}

bool reach_find(Reach *reach, const Instance *instance, const ResultEntry *entry, const Plan *plan, Error *error) {
    bool has_one_shape = !reach->is_general && !reach->dimension;
    Tracing tracing = {entry->json, reach->dimension, reach->is_general, SM_COUNT_FIXED};
    if (!has_one_shape && !(reach->trace = trace_make(instance, tracing, error)))
        return false;
    tracing.sm_count = SM_COUNT_FOLLOWED;
    if (!digest_is_set(entry->fewer_sms_key) || !digest_equal(entry->fewer_sms_key, trace_key(instance, tracing)))
        tracing.sm_count = SM_COUNT_PINNED;
    cJSON *portable = trace_make(instance, tracing, &(Error){0});
    bool reads_count = !portable || json_flag(portable, "reads_sm_count");
    int64_t tuned = instance->device.sm_count;
    reach->sm_counts = BOUNDLESS;
    if (!portable)
        reach->sm_counts.low = has_one_shape ? least_with_same_plan(instance, entry, plan) : tuned;
    if (reads_count && asks_for_its_sm(plan))
        reach->sm_counts.high = tuned;
    if (portable && reads_count) {
        cJSON_Delete(reach->trace);
        reach->trace = portable;
    } else {
        cJSON_Delete(portable);
    }
    return true;
}
