#include "schedule/replay.h"

#include <math.h>

#include "schedule/search_loop.h"
#include "schedule/warm_start.h"

/* A table allows its rows. One constraint for each leading run of parameters lets a sparse table be walked. */
typedef struct {
    const Table *table;
    size_t length;
} Prefix;

static bool prefix_occurs(void *context, const Config *config, bool *failed) {
    const Prefix *prefix = context;
    *failed = false;
    return table_find(prefix->table, config, prefix->length) != NULL;
}

static Domain *table_domain(const Table *table, uint16_t family, Arena *arena) {
    size_t count = table->families[family].parameter_count;
    Prefix *prefixes = arena_new(arena, count + 1, sizeof *prefixes);
    Constraint constraints[CONFIG_MAX_PARAMETERS];
    for (size_t i = 0; i < count; i++) {
        prefixes[i] = (Prefix){table, i + 1};
        constraints[i] = (Constraint){"recorded", UINT64_MAX >> (63 - i), prefix_occurs, &prefixes[i]};
    }
    return domain_create(&table->families[family], family, constraints, count);
}

typedef struct {
    const Table *table;
    Replay *replay;
    size_t jobs, capacity, answered;
} Player;

static bool has_room(void *context) {
    const Player *player = context;
    return player->replay->trial_count - player->answered < player->jobs;
}

static bool submit(void *context, const Config *config, Error *error) {
    Player *player = context;
    const TableRow *row = table_find(player->table, config, CONFIG_MAX_PARAMETERS);
    if (!row)
        return error_set(error, STATUS_NO_RESULT, "the strategy proposed a configuration that the table does not hold");
    ARRAY_PUSH(player->replay->trials, player->replay->trial_count, player->capacity, row);
    return true;
}

static AwaitStatus await(void *context, Config *config, double *cost, Error *error) {
    (void)error;
    Player *player = context;
    Replay *replay = player->replay;
    const TableRow *row = replay->trials[player->answered++];
    if (row->time_ms < (replay->best ? replay->best->time_ms : INFINITY))
        replay->best = row;
    *config = row->config;
    *cost = row->time_ms;
    return AWAIT_RESULT;
}

bool replay_table(const Table *table, const ReplaySetup *setup, Replay *replay, Error *error) {
    *replay = (Replay){0};
    Arena arena = {0};
    Domain **domains = (Domain **)arena_new(&arena, table->family_count, sizeof(Domain *));
    for (size_t i = 0; i < table->family_count; i++)
        domains[i] = table_domain(table, (uint16_t)i, &arena);
    SearchSetup search_setup = {setup->strategy, domains, table->family_count, setup->seed, setup->budget};
    Search *search = search_create(&search_setup, error);
    bool done = search != NULL;
    if (done) {
        replay->strategy = search_strategy(search);
        for (size_t i = 0; i < setup->related_count; i++)
            warm_start_prime(search, &setup->related[i], table->families, table->family_count, i);
        Player player = {.table = table, .replay = replay, .jobs = setup->jobs};
        done = search_loop_run(search, &(Evaluator){&player, has_room, submit, await}, &replay->proposing_s, error);
    }
    search_free(search);
    for (size_t i = 0; i < table->family_count; i++)
        domain_free(domains[i]);
    arena_free(&arena);
    return done;
}
