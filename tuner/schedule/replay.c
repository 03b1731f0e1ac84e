#include "schedule/replay.h"

#include <math.h>

#include "base/clock.h"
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

/* As in a live run, the search chooses while `jobs` of its proposals wait for their costs. */
static bool play(const Table *table, Search *search, size_t jobs, Replay *replay, Error *error) {
    size_t capacity = 0, answered = 0;
    for (bool more = true; more || answered < replay->trial_count;) {
        if (more && (answered == replay->trial_count || replay->trial_count - answered < jobs)) {
            Config config;
            double start_s = clock_now_s();
            more = search_propose(search, &config);
            replay->proposing_s += clock_now_s() - start_s;
            if (!more)
                continue;
            const TableRow *row = table_find(table, &config, CONFIG_MAX_PARAMETERS);
            if (!row)
                return error_set(error, STATUS_NO_RESULT,
                                 "the strategy proposed a configuration that the table does not hold");
            ARRAY_PUSH(replay->trials, replay->trial_count, capacity, row);
        } else {
            const TableRow *row = replay->trials[answered++];
            if (row->time_ms < (replay->best ? replay->best->time_ms : INFINITY))
                replay->best = row;
            search_observe(search, &row->config, row->time_ms);
        }
    }
    return true;
}

bool replay_table(const Table *table, const ReplaySetup *setup, Replay *replay, Error *error) {
    *replay = (Replay){0};
    SCOPED(arena_free) Arena arena = {0};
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
        done = play(table, search, setup->jobs, replay, error);
    }
    search_free(search);
    for (size_t i = 0; i < table->family_count; i++)
        domain_free(domains[i]);
    return done;
}
