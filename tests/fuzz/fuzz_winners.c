/* A winners file: any that is accepted can be shown, planned again and updated. */
#include "report/summary.h"
#include "script/stored.h"
#include "store/winners.h"
#include "support.h"

static void plan_again(Space *space, const Result *result, Arena *arena) {
    Error error;
    Plan plan;
    Instance *instance = stored_open(space, result, NULL, &error);
    if (!instance || !stored_plan(instance, result->winner->json, arena, &plan, &error))
        fuzz_check_refusal(&error);
    instance_close(instance);
}

void fuzz_one(const char *input, size_t length, Arena *arena) {
    Error error;
    Winners winners;
    if (!winners_read(&winners, fuzz_write("winners.json", input, length), NULL, &error)) {
        fuzz_check_refusal(&error);
    } else if (winners.count) {
        const Result *first = winners.results[0];
        summary_print_result(stdout, first, NULL);
        Space *space = fuzz_sample_space();
        plan_again(space, first, arena);
        space_free(space);
        Result *copy = result_copy(first);
        winners_put(&winners, copy);
        REQUIRE(winners_find(&winners, copy->subject) == copy);
    }
    winners_free(&winners);
}
