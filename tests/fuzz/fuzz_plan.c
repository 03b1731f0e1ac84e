/* Plans and problems: any that decodes can be checked against a device, and keeps its key through another encoding. */
#include "support.h"

static void try_plan(const cJSON *json, Arena *arena) {
    Error error;
    Decoder decoder = {.arena = arena, .error = &error};
    Plan plan, again;
    plan_decode(&decoder, json, &plan);
    if (decoder.failed)
        return;
    Device device;
    Text why = {0};
    REQUIRE(device_typical("sm_90", &device, &error) && (device_accepts(&device, &plan, &why) || why.data));
    text_free(&why);
    cJSON *encoded = plan_encode(&plan);
    plan_decode(&decoder, encoded, &again);
    cJSON_Delete(encoded);
    REQUIRE(!decoder.failed && digest_equal(plan_key(&plan), plan_key(&again)));
}

static void try_problem(const cJSON *json, Arena *arena) {
    Error error;
    Decoder decoder = {.arena = arena, .error = &error};
    Problem problem, again;
    problem_decode(&decoder, json, &problem);
    if (decoder.failed)
        return;
    REQUIRE(problem_traffic_bytes(&problem) >= 0);
    cJSON *encoded = problem_encode(&problem);
    problem_decode(&decoder, encoded, &again);
    cJSON_Delete(encoded);
    REQUIRE(!decoder.failed && digest_equal(problem_key(&problem), problem_key(&again)));
}

void fuzz_one(const char *input, size_t length, Arena *arena) {
    Error error;
    cJSON *json = json_parse(input, length, &error);
    try_plan(json_get(json, "reference"), arena);
    try_problem(json, arena);
    cJSON_Delete(json);
}
