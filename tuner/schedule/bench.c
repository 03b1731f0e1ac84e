#include "schedule/bench.h"

#include "schedule/contest.h"
#include "schedule/counters.h"
#include "space/stored.h"

static cJSON *describe(const Contest *contest, const Contestant *contestant, const cJSON *result, const cJSON *entry) {
    const Instance *instance = contest->venue->instance;
    const Contestant *baseline = contest_baseline(contest);
    cJSON *line = cJSON_CreateObject(), *identity = venue_identity(contest->venue),
          *measured = contestant_encode(contest, contestant);
    json_set_string(line, "task", instance->space->name);
    json_set_string(line, "gpu", instance->device.name);
    json_merge(line, identity);
    objective_mark(objective_of(result), line);
    json_merge(line, measured);
    cJSON_Delete(identity);
    cJSON_Delete(measured);
    json_set_bool(line, "winner",
                  text_equal(contestant->family, json_string(json_get(result, "winner"), "family", "")));
    json_set_bool(line, "validated", instance->problem.has_reference);
    json_set_number(line, "stored_us", json_number(entry, "span_us", 0));
    if (objective_of(result) == OBJECTIVE_ENERGY)
        json_set_number(line, "stored_uj", json_number(entry, "energy_uj", 0));
    json_set(line, "baseline_us", cJSON_CreateNull());
    if (baseline) {
        json_set_rounded(line, "baseline_us", baseline->build.trial.timing.span_ns / 1000, 5);
        json_set(line, "baseline", contestant_encode(contest, baseline));
    }
    json_set_string(line, "outcome", outcome_names[contestant->build.trial.outcome]);
    if (!contestant_is_timed(contestant)) {
        json_set_string(line, "detail", contestant->build.trial.detail);
        json_set(line, "span_us", cJSON_CreateNull());
    }
    if (!contestant_is_timed(contestant) || !instance->problem.has_reference)
        json_set(line, "error", cJSON_CreateNull());
    const char *staleness = stored_staleness(instance, result, entry, &contestant->build.plan);
    json_set_bool(line, "stale", staleness != NULL);
    if (staleness)
        warn_user("the stored best of %s at shape %s, %s is stale: %s; tune again", contestant->family,
                  instance->shape.name, precision_names[instance->precision], staleness);
    return line;
}

static bool is_selected(const Space *space, const cJSON *entry) {
    int family = space_find_family(space, json_string(entry, "family", ""));
    return family < 0 || !space->excluded[family];
}

bool bench_result(Rig *rig, Station *station, Space *space, const cJSON *result, BenchSettings settings, cJSON *lines,
                  Error *error) {
    Arena arena = {0};
    Decoder decoder = {.arena = &arena, .error = error};
    Venue venue = {.rig = rig, .stations = station, .station_count = 1};
    venue.cache = (CacheMode)decode_choice(&decoder, result, "cache", cache_mode_names, CACHE_MODE_COUNT);
    venue.timer = (TimerKind)decode_choice(&decoder, result, "timer", timer_names, TIMER_KIND_COUNT);
    venue.objective = venue_feasible_objective(station, 1, objective_of(result));
    venue.instance = decoder.failed ? NULL : stored_open(space, result, &station->device, error);
    Contest contest = {.venue = &venue, .sanitizing = settings.sanitizing};
    const cJSON *families = json_get(result, "families"), *entry = NULL;
    bool done = venue.instance != NULL;
    cJSON_ArrayForEach(entry, families) {
        done =
            done && (!is_selected(space, entry) || contest_enter_stored(&contest, entry, STANDING_FAMILY_BEST, error));
    }
    done = done && (!contest.count || contest_run(&contest, error));
    if (done && settings.profile)
        counters_collect(&contest);
    size_t index = 0;
    cJSON_ArrayForEach(entry, families) {
        if (done && index < contest.count && is_selected(space, entry))
            json_push(lines, describe(&contest, contest.contestants[index++], result, entry));
    }
    contest_free(&contest);
    venue_close(&venue);
    instance_close(venue.instance);
    arena_free(&arena);
    return done;
}
