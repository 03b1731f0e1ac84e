/* A winners file: any that is accepted can be shown, planned again and updated. */
#include "report/summary.h"
#include "space/stored.h"
#include "store/winners.h"
#include "support.h"

static void plan_again(Space *space, const cJSON *result, Arena *arena) {
    Error error;
    Plan plan;
    Instance *instance = stored_open(space, result, NULL, &error);
    if (instance && stored_plan(instance, json_get(result, "winner"), arena, &plan, &error))
        stored_staleness(instance, result, json_get(result, "winner"), &plan);
    else
        fuzz_check_refusal(&error);
    instance_close(instance);
}

void fuzz_one(const char *input, size_t length, Arena *arena) {
    Error error;
    cJSON *winners = winners_read(fuzz_write("winners.json", input, length), &error);
    const cJSON *first = winners ? json_get(winners, "results")->child : NULL;
    if (!winners)
        fuzz_check_refusal(&error);
    if (first) {
        summary_print_result(stdout, first);
        Space *space = fuzz_sample_space();
        plan_again(space, first, arena);
        space_free(space);
        cJSON *copy = cJSON_Duplicate(first, true);
        winners_put(winners, copy);
        REQUIRE(winners_find(winners, copy) == copy);
    }
    cJSON_Delete(winners);
}
