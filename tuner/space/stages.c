#include "space/stages.h"

Instance *stages_open(Instance *task, const Call *call, Error *error) {
    for (size_t i = 0; i < task->stage_count; i++)
        if (text_equal(task->stages[i]->shape.name, call->problem))
            return task->stages[i];
    Space *space = task->space->stages;
    while (!text_equal(space->name, call->stage))
        space++;
    Shape shape = {arena_string(&task->arena, call->problem), arena_string(&task->arena, call->sizes)};
    Instance *stage = instance_open(space, &shape, task->precision, &task->device, WHOLE_SPACE, error);
    if (stage)
        ARRAY_PUSH(task->stages, task->stage_count, task->stage_capacity, stage);
    else
        error_format(error, error->status, "%s (in %s)", error->message, call->problem);
    return stage;
}

void stages_choose(cJSON *choices, const Instance *stage, const Config *config) {
    const Family *family = &stage->space->families[config->family];
    cJSON *values = config_encode(family, config), *choice = choices->child;
    while (choice && !(text_equal(json_string(choice, "family", ""), family->name) &&
                       cJSON_Compare(json_get(choice, "config"), values, true)))
        choice = choice->next;
    if (choice) {
        cJSON_Delete(values);
    } else {
        choice = json_push(choices, cJSON_CreateObject());
        json_set_string(choice, "family", family->name);
        json_set(choice, "config", values);
        json_set(choice, "problems", cJSON_CreateArray());
    }
    json_push(cJSON_GetObjectItemCaseSensitive(choice, "problems"), cJSON_CreateString(stage->shape.name));
}

bool stages_default(Instance *stage, const Config **config, Error *error) {
    Arena arena = {0};
    Plan plan = {.rejection = ""};
    bool planned = true;
    *config = stage->default_config;
    for (size_t i = 0; *config && planned && plan.rejection && i <= stage->start_count; i++) {
        const Config *start = i ? &stage->starts[i - 1] : stage->default_config;
        planned = instance_plan(stage, start, &arena, &plan, error);
        if (planned && !plan.rejection)
            *config = start;
    }
    arena_free(&arena);
    return planned;
}

cJSON *stages_default_choices(Instance *task, const Plan *outline, Error *error) {
    cJSON *choices = cJSON_CreateArray();
    for (const Call *call = outline->calls; call < outline->calls + outline->call_count; call++) {
        const Call *first = outline->calls;
        while (!text_equal(first->problem, call->problem))
            first++;
        if (first != call)
            continue;
        Instance *stage = stages_open(task, call, error);
        const Config *config = NULL;
        if (!stage || !stages_default(stage, &config, error)) {
            cJSON_Delete(choices);
            return NULL;
        }
        if (config)
            stages_choose(choices, stage, config);
    }
    return choices;
}
