/* Opens a script through the real host, and gives the problem that the GPU worker would be sent. */
#ifndef TUNEFORK_TESTS_REFERENCES_OPEN_H
#define TUNEFORK_TESTS_REFERENCES_OPEN_H

#include "script/script.h"
#include "support/test.h"

static void close_script(void *script) {
    script_close(script);
}

/* `text` stands in for the file unless it is NULL. */
static Script *open_script(const char *path, const char *text) {
    Error error = {0};
    Script *script = script_open(path, text, &error);
    assert_string_equal(error.message, "");
    test_defer(close_script, script);
    cJSON_Delete(script_call(script, "load", cJSON_Parse("{\"path\":\"script\"}"), &error));
    assert_string_equal(error.message, "");
    return script;
}

static cJSON *lower(Script *script, const char *request) {
    Error error = {0};
    cJSON *reply = test_keep(script_call(script, "lower", cJSON_Parse(request), &error));
    assert_string_equal(error.message, "");
    return cJSON_DetachItemFromObjectCaseSensitive(reply, "plan");
}

/* With its reference and "baselines" lowered; NULL when the script fails. */
static cJSON *open_problem(Script *script, const char *sizes, const char *precision, Error *error) {
    const char *request =
        test_format("{\"sizes\":%s,\"precision\":\"%s\",\"device\":{\"sm_count\":132}}", sizes, precision);
    cJSON *reply = script_call(script, "open", cJSON_Parse(request), error);
    if (!reply)
        return NULL;
    cJSON *problem = test_json_at(test_keep(reply), "problem"), *baselines = cJSON_CreateArray();
    int instance = (int)json_number(reply, "instance", 0);
    json_set(problem, "reference", lower(script, test_format("{\"instance\":%d}", instance)));
    for (cJSON *plan; (plan = lower(script, test_format("{\"instance\":%d,\"baseline\":%zu}", instance,
                                                        json_count(baselines) + 1)));)
        json_push(baselines, plan);
    json_set(problem, "baselines", baselines);
    return problem;
}

#endif
