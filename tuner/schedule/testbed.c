#include "schedule/testbed.h"

#include "gpu/support_plan.h"

/* Each input costs the audit a run of the reference, and those of a network are audited in its stages. */
enum { AUDITED_TENSORS = 64 };
/* From here on a check takes milliseconds, and a region is too long to gain much from its neighbours. */
static const double COSTLY_BYTES = 256 << 20;

Testbed testbed_make(Workers *workers, GpuClient *clients, size_t client_count, Instance *instance, CacheMode cache,
                     TimerKind timer, Objective objective) {
    return (Testbed){workers, clients, client_count, instance, cache, timer, .objective = objective};
}

Testbed testbed_within(const Testbed *parent, Instance *instance, CacheMode cache) {
    Testbed testbed = testbed_make(parent->workers, parent->clients, parent->client_count, instance, cache,
                                   parent->timer, OBJECTIVE_TIME);
    testbed.task = parent->task ? parent->task : parent->instance;
    return testbed;
}

const char *testbed_stage(const Testbed *testbed) {
    return testbed->task ? testbed->instance->shape.name : MAIN_STAGE;
}

const char *testbed_shape(const Testbed *testbed) {
    return (testbed->task ? testbed->task : testbed->instance)->shape.name;
}

bool testbed_is_costly(const Testbed *testbed) {
    return testbed->instance->space->is_template && problem_traffic_bytes(&testbed->instance->problem) > COSTLY_BYTES;
}

cJSON *testbed_identity(const Testbed *testbed) {
    const Instance *instance = testbed->instance;
    cJSON *json = cJSON_CreateObject();
    json_set_string(json, "stage", testbed_stage(testbed));
    json_set_string(json, "shape", testbed_shape(testbed));
    json_set(json, "sizes", cJSON_Parse(instance->shape.sizes));
    json_set_string(json, "precision", precision_names[instance->precision]);
    json_set_string(json, "cache", cache_mode_names[testbed->cache]);
    json_set_string(json, "timer", timer_names[testbed->timer]);
    objective_mark(testbed->objective, json);
    return json;
}

Objective testbed_feasible_objective(const GpuClient *clients, size_t count, Objective wanted) {
    for (size_t i = 0; wanted == OBJECTIVE_ENERGY && i < count; i++) {
        const char *obstacle = json_string(clients[i].greeting, "no_energy", NULL);
        if (obstacle) {
            warn_user("GPU %d cannot measure energy: %s; going on by time", clients[i].settings.index, obstacle);
            return OBJECTIVE_TIME;
        }
    }
    return wanted;
}

Digest testbed_context(const Testbed *testbed) {
    /* A shape's name is only a label, and GPUs of one model report slightly different amounts of memory. */
    SCOPED(json_free) cJSON *json = testbed_identity(testbed);
    cJSON_DeleteItemFromObjectCaseSensitive(json, "shape");
    Device model = testbed->instance->device;
    model.memory_bytes = 0;
    json_set(json, "device", device_encode(&model));
    json_set_string(json, "nvrtc", compiler_version(testbed->workers->compiler));
    json_set_string(json, "rules", MEASUREMENT_RULES);
    Digest context = digest_join(json_digest(json), problem_key(&testbed->instance->problem));
    context = digest_join(context, testbed->reference_key);
    return context;
}

cJSON *testbed_problem_request(const Testbed *testbed) {
    cJSON *request = cJSON_CreateObject();
    json_set_string(request, "request", "problem");
    json_set(request, "problem", problem_encode(&testbed->instance->problem));
    json_set(request, "support", build_encode_binaries(&testbed->support));
    json_set(request, "reference", build_encode_binaries(&testbed->reference));
    json_set_string(request, "cache", cache_mode_names[testbed->cache]);
    json_set_string(request, "timer", timer_names[testbed->timer]);
    json_set_bool(request, "stage", testbed->task && !testbed->instance->is_whole);
    json_set_bool(request, "tentative", testbed->is_tentative);
    json_set_bool(request, "outputs_only",
                  (testbed->task || testbed->instance->space->stage_count) &&
                      testbed->instance->problem.tensor_count > AUDITED_TENSORS);
    return request;
}

static void start_compiling(Testbed *testbed) {
    const Instance *instance = testbed->instance;
    testbed->support.plan = support_plan(&testbed->instance->arena, compiler_jobs(testbed->workers->compiler));
    testbed->reference.plan = instance->problem.has_reference ? instance->problem.reference : (Plan){.label = ""};
    build_start(&testbed->support, testbed->workers->compiler, &instance->device, true);
    build_start(&testbed->reference, testbed->workers->compiler, &instance->device, true);
    testbed->state = TESTBED_COMPILING;
}

bool testbed_compile(Testbed *testbed, bool *compiled, Error *error) {
    if (!instance_lower_reference(testbed->instance, error))
        return false;
    if (testbed->state == TESTBED_UNUSED)
        start_compiling(testbed);
    *compiled = build_check(&testbed->support) && build_check(&testbed->reference);
    if (*compiled && testbed->support.trial.outcome != OUTCOME_TIMED)
        return error_set(error, STATUS_ENVIRONMENT, "the tuner's own kernels do not compile: %s",
                         testbed->support.trial.detail);
    if (*compiled && testbed->reference.trial.outcome != OUTCOME_TIMED && !testbed->is_tentative)
        return error_set(error, STATUS_BAD_INPUT, "the reference%s%s cannot run: %s", testbed->task ? " of " : "",
                         testbed->task ? testbed_stage(testbed) : "", testbed->reference.trial.detail);
    return true;
}

void testbed_occupy(Testbed *testbed, GpuClient *client) {
    if (client->problem_owner == testbed)
        return;
    cJSON *request = testbed_problem_request(testbed);
    json_set_bool(request, "audit",
                  !testbed->unaudited && !testbed->reply && (testbed->task || client == testbed->clients));
    client->problem_owner = testbed;
    gpu_client_set_problem(client, request);
}

void testbed_note_reply(Testbed *testbed, const GpuClient *client) {
    if (testbed->reply || !client->problem_reply || (!testbed->task && client != testbed->clients))
        return;
    testbed->reply = cJSON_Duplicate(client->problem_reply, true);
    JSON_EACH (warning, json_get(testbed->reply, "warnings"))
        warn_user("%s %s: %s", testbed->task ? "stage" : "shape", testbed->instance->shape.name,
                  cJSON_IsString(warning) ? warning->valuestring : "");
    if (testbed->objective == OBJECTIVE_ENERGY && testbed->cache == CACHE_COLD && !testbed->unaudited &&
        problem_traffic_bytes(&testbed->instance->problem) < (double)testbed->instance->device.l2_bytes)
        warn_user("shape %s: its tensors fit in L2, which is not flushed while energy is measured, so only the spans "
                  "are of a cold cache; --cache warm makes the two agree",
                  testbed->instance->shape.name);
}

void testbed_warn(Testbed *testbed, const char *format, ...) {
    char said[sizeof(Error)];
    PRINT_ARGUMENTS(said, format);
    cJSON *warnings = json_get(testbed->reply, "warnings");
    JSON_EACH (warning, warnings)
        if (text_equal(warning->valuestring, said))
            return;
    json_push(warnings, cJSON_CreateString(said));
    warn_user("shape %s: %s", testbed->instance->shape.name, said);
}

bool testbed_prepare(Testbed *testbed, Error *error) {
    bool compiled = false;
    if (!testbed_compile(testbed, &compiled, error))
        return false;
    if (!compiled)
        return true;
    testbed->state = TESTBED_READY;
    for (size_t i = 0; i < testbed->client_count; i++) {
        testbed_occupy(testbed, &testbed->clients[i]);
        if (!testbed->clients[i].problem_reply)
            testbed->state = TESTBED_LOADING;
    }
    testbed_note_reply(testbed, testbed->clients);
    return true;
}

bool testbed_await(Testbed *testbed, Error *error) {
    bool healthy = testbed_prepare(testbed, error) && workers_advance(testbed->workers, error);
    while (healthy && testbed->state != TESTBED_READY)
        healthy = workers_wait(testbed->workers, error) && testbed_prepare(testbed, error);
    return healthy;
}

cJSON *testbed_ask(Testbed *testbed, cJSON *request, Error *error) {
    cJSON *reply = NULL;
    gpu_client_send(testbed->clients, request);
    while (!reply && workers_wait(testbed->workers, error))
        reply = gpu_client_take_reply(testbed->clients);
    if (json_get(reply, "weight_divisor"))
        testbed_warn(testbed,
                     "rounding alone changes an output by over a tenth, so with these weights the results are only "
                     "shown to be about as close as a plain evaluation's; the bounds were checked with the weights "
                     "divided by %.0f",
                     json_number(reply, "weight_divisor", 1));
    return reply;
}

void testbed_close(Testbed *testbed) {
    for (size_t i = 0; i < testbed->client_count; i++)
        if (testbed->clients[i].problem_owner == testbed)
            testbed->clients[i].problem_owner = NULL;
    cJSON_Delete(testbed->reply);
    digest_map_free(&testbed->vetted);
    build_release(&testbed->support);
    build_release(&testbed->reference);
}

bool testbed_has_vetted(const Testbed *testbed, Digest key, VettingLevel level) {
    size_t reached = 0;
    return digest_map_get(&testbed->vetted, key, &reached) && reached >= level;
}
