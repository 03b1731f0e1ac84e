#include "schedule/finals/counters.h"

#include <math.h>

#include "schedule/finals/ranking.h"
#include "schedule/interrupt.h"

/* The cheapest first, so that a failure costs the least interesting; the baseline last, since libraries are the
 * likeliest to object to a profiler. */
static Contestant *next_in_line(const Contest *contest) {
    Contestant *next = NULL, *baseline = NULL;
    for (size_t i = 0; i < contest->count; i++) {
        Contestant *other = contest->contestants[i];
        if (other->counters || other->twin || !contestant_is_timed(other))
            continue;
        if (other->standing == STANDING_BASELINE)
            baseline = other == contest_baseline(contest) ? other : baseline;
        else if (!next || contestant_cost(contest, other) < contestant_cost(contest, next))
            next = other;
    }
    return next ? next : baseline;
}

static bool read_counters(GpuClient *client, Contestant *contestant, Error *error) {
    SCOPED(json_free) cJSON *reply = NULL;
    cJSON *request = cJSON_CreateObject();
    json_set_string(request, "request", "profile");
    cJSON *build = json_set(request, "build", build_encode(&contestant->build));
    json_set_bool(build, "baseline", contestant->standing == STANDING_BASELINE);
    if (contestant->libraries)
        json_set(build, "libraries", cJSON_Duplicate(contestant->libraries, true));
    gpu_client_send(client, request);
    while (!reply && (!interrupt_requested() || interrupt_fail(error)) && gpu_client_attend(client, error))
        reply = gpu_client_take_reply(client);
    contestant->counters = cJSON_DetachItemFromObjectCaseSensitive(reply, "counters");
    if (reply && !contestant->counters)
        error_format(error, STATUS_ENVIRONMENT, "%s failed under the profiler: %s",
                     contestant->family ? "a finalist" : "the baseline", json_string(reply, "detail", "no answer"));
    return contestant->counters != NULL;
}

void counters_collect(Contest *contest) {
    static const char *const no_wrapper[] = {NULL};
    Contestant *next = next_in_line(contest);
    if (!next)
        return;
    GpuClientSettings settings = contest->testbed->clients[0].settings;
    settings.wrapper = no_wrapper;
    /* A run under the profiler includes setting up the counters. */
    settings.kernel_timeout_s = fmax(settings.kernel_timeout_s, settings.device_timeout_s);
    GpuClient client = {0};
    Error error;
    size_t read_count = 0;
    bool healthy = gpu_client_start(&client, settings, &error);
    if (healthy)
        gpu_client_set_problem(&client, testbed_problem_request(contest->testbed));
    for (; healthy && next; next = next_in_line(contest)) {
        healthy = read_counters(&client, next, &error);
        read_count += healthy;
    }
    gpu_client_stop(&client);
    if (!healthy)
        warn_user("shape %s: going on without %s hardware counters: %s", contest->testbed->instance->shape.name,
                  read_count ? "some" : "any", error.message);
}
