/* Speaks gpu/protocol.h with no GPU, so that the supervisor can be tested anywhere. A plan's first launch says what
 * to pretend: its first scalar argument is the span in nanoseconds, and its second, if any, is an Act. */
#include <stdlib.h>
#include <unistd.h>

#include "base/child.h"
#include "gpu/protocol.h"
#include "model/device.h"
#include "model/trial.h"

typedef enum { ACT_NORMALLY, ACT_WRONG, ACT_FAULT, ACT_HANG, ACT_WRONG_IN_FINALS } Act;

static Channel channel = {.descriptor = CHANNEL_WORKER_DESCRIPTOR};

static void send_and_delete(cJSON *message) {
    channel_send(&channel, message);
    cJSON_Delete(message);
}

static cJSON *examine(const cJSON *build, size_t entry, bool in_finals) {
    Arena arena = {0};
    Error error;
    Plan plan;
    plan_decode(&(Decoder){.arena = &arena, .error = &error}, json_get(build, "plan"), &plan);
    uint64_t scalars[2] = {1000, ACT_NORMALLY};
    for (size_t i = 0, found = 0; i < plan.steps[0].argument_count && found < 2 && !json_flag(build, "baseline"); i++)
        if (plan.steps[0].arguments[i].kind == ARGUMENT_SCALAR)
            scalars[found++] = plan.steps[0].arguments[i].scalar.bits;
    arena_free(&arena);
    cJSON *phase = cJSON_CreateObject(), *reply = cJSON_CreateObject();
    json_set_string(phase, "phase", phase_names[PHASE_CANDIDATE]);
    json_set_integer(phase, "entry", (int64_t)entry);
    send_and_delete(phase);
    Act act = (Act)scalars[1];
    if (act == ACT_HANG)
        sleep(9);
    if (act == ACT_FAULT)
        _exit(1);
    double span_ns = (double)scalars[0];
    Trial trial = {.detail = "", .warnings = "", .timing = {span_ns, span_ns, span_ns, 0, 21}, .error = 1e-7};
    if (act == ACT_WRONG || (act == ACT_WRONG_IN_FINALS && in_finals))
        trial = trial_failure(OUTCOME_WRONG, "pretending to be wrong");
    trial_encode(&trial, reply);
    return reply;
}

static cJSON *answer(const cJSON *request) {
    if (json_get(request, "build"))
        return examine(json_get(request, "build"), 0, false);
    cJSON *reply = cJSON_CreateObject();
    const cJSON *builds = json_get(request, "entries"), *build = NULL;
    cJSON *entries = builds ? json_set(reply, "entries", cJSON_CreateArray()) : NULL;
    cJSON_ArrayForEach(build, builds) {
        json_push(entries, examine(build, json_count(entries), true));
    }
    return reply;
}

int main(void) {
    Device device;
    Error error;
    device_typical("sm_90", &device, &error);
    cJSON *greeting = cJSON_CreateObject();
    json_set(greeting, "device", device_encode(&device));
    json_set_integer(greeting, "device_count", 1);
    json_set_string(greeting, "driver", "fake");
    send_and_delete(greeting);
    for (cJSON *request; (request = channel_receive(&channel)); cJSON_Delete(request))
        send_and_delete(answer(request));
    text_free(&channel.received);
    return 0;
}
