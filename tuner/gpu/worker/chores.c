#include "gpu/worker/chores.h"

#include "base/clock.h"

static const char *const names[CHORE_COUNT] = {"requests",   "waiting",  "binding", "reference",
                                               "deviations", "checking", "sampling"};

static void switch_to(Chores *chores, Chore chore) {
    double now_s = clock_now_s();
    chores->spent_s[chores->present] += now_s - chores->since_s;
    chores->present = chore;
    chores->since_s = now_s;
}

void chores_start(Chores *chores) {
    *chores = (Chores){.since_s = clock_now_s(), .counts[CHORE_OTHER] = 1};
}

ChoreScope chore_begin(Chores *chores, Chore chore) {
    ChoreScope scope = {chores, chores->present};
    chores->counts[chore]++;
    switch_to(chores, chore);
    return scope;
}

void chore_end(const ChoreScope *scope) {
    switch_to(scope->chores, scope->outer);
}

cJSON *chores_encode(Chores *chores) {
    SCOPED(arena_free) Arena arena = {0};
    cJSON *json = cJSON_CreateObject();
    switch_to(chores, CHORE_OTHER);
    for (Chore chore = 0; chore < CHORE_COUNT; chore++) {
        if (!chores->counts[chore])
            continue;
        json_set_integer(json, names[chore], (int64_t)chores->counts[chore]);
        json_set_number(json, arena_format(&arena, "%s_s", chore ? names[chore] : "other"), chores->spent_s[chore]);
    }
    return json;
}
