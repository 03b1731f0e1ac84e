#include "script/stages.h"

#include "model/result.h"

static const char NETWORK_SET[] = "network";

static bool is_mostly_the_tasks(const Problem *problem, const Call *call) {
    int64_t balance = 0;
    for (size_t i = 0; i < problem->tensor_count; i++)
        balance += call->tensors[i].kind == BUFFER_TENSOR ? tensor_bytes(&problem->tensors[i])
                                                          : -tensor_bytes(&problem->tensors[i]);
    return balance > 0;
}

Instance *stages_open(Instance *task, const Call *call, Error *error) {
    for (size_t i = 0; i < task->stage_count; i++)
        if (text_equal(task->stages[i]->shape.name, call->problem))
            return task->stages[i];
    Space *space = task->space->stages;
    while (!text_equal(space->name, call->stage))
        space++;
    Shape shape = {.name = arena_string(&task->arena, call->problem), .sizes = arena_string(&task->arena, call->sizes)};
    Instance *stage = instance_open(space, &shape, task->precision, &task->device, WHOLE_SPACE, error);
    if (stage && stage->is_whole && !instance_lower_reference(task, error)) {
        instance_close(stage);
        return NULL;
    }
    if (stage && stage->is_whole) {
        stage->problem = task->problem;
        stage->declared_key = task->declared_key;
    }
    if (!stage)
        return error_null(error, error->status, "%s (in %s)", error->message, call->problem);
    stage->is_cold = space->is_template && is_mostly_the_tasks(&stage->problem, call);
    stage->label = arena_string(&stage->arena, call->label);
    ARRAY_PUSH(task->stages, task->stage_count, task->stage_capacity, stage);
    return stage;
}

void stages_choose(cJSON *choices, const Instance *stage, const Config *config) {
    const Family *family = &stage->space->families[config->family];
    cJSON *values = config_encode(family, config);
    cJSON *choice = choices->child;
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

bool stages_find_choice(const cJSON *choices, Instance *stage, Config *config) {
    const cJSON *choice = result_choice(choices, stage->shape.name);
    return choice && instance_read_config(stage, choice, config);
}

cJSON *stages_entry(const Instance *task, const Config *config, const cJSON *choices, bool unlisted_values) {
    const Family *family = &task->space->families[config->family];
    SCOPED(json_free) cJSON *values = config_encode(family, config);
    return result_variant_encode(&(ResultEntry){
        .family = family->name, .config = values, .stages = choices, .unlisted_values = unlisted_values});
}

bool stages_default(Instance *stage, const Config **config, Error *error) {
    SCOPED(arena_free) Arena arena = {0};
    Plan plan = {.rejection = ""};
    bool planned = true;
    *config = stage->default_config;
    for (size_t i = 0; *config && planned && plan.rejection && i <= stage->start_count; i++) {
        const Config *start = i ? &stage->starts[i - 1] : stage->default_config;
        planned = instance_plan(stage, start, &arena, &plan, error);
        if (planned && !plan.rejection)
            *config = start;
    }
    return planned;
}

cJSON *stages_default_choices(Instance *task, const Plan *outline, Error *error) {
    cJSON *choices = cJSON_CreateArray();
    for (const Call *call = outline->calls; call < outline->calls + outline->call_count; call++) {
        if (!plan_is_first_call(outline, call))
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

bool instance_plan(Instance *instance, const Config *config, Arena *arena, Plan *plan, Error *error) {
    if (!instance_plan_chosen(instance, config, NULL, arena, plan, error))
        return false;
    if (!plan->call_count)
        return true;
    SCOPED(json_free) cJSON *choices = stages_default_choices(instance, plan, error);
    return choices && instance_plan_chosen(instance, config, choices, arena, plan, error);
}

Plan stages_steps_before(const Plan *outline, size_t call) {
    const Call *own = &outline->calls[call];
    size_t first = call ? own[-1].first_step : 0;
    Plan between = {.label = "", .steps = outline->steps + first, .step_count = own->first_step - first};
    if (between.step_count) {
        between.units = outline->units;
        between.unit_count = outline->unit_count;
    }
    return between;
}

Digest stages_extend_key(Digest upstream, const Call *call, const Instance *stage) {
    Digest key = digest_join(upstream, stage->declared_key);
    for (const Address *address = call->tensors; address < call->tensors + call->tensor_count; address++) {
        const int64_t place[] = {address->kind, (int64_t)address->index, address->offset_bytes};
        key = digest_join(key, digest_bytes(place, sizeof place));
    }
    return key;
}

void stages_set_network_inputs(Instance *stage, Digest key, const char *path, int64_t *end_bytes) {
    Problem *problem = &stage->problem;
    InputSet *sets = arena_new(&stage->arena, problem->set_count + 1, sizeof *sets);
    size_t count = 0;
    for (size_t i = 0; i < problem->set_count; i++)
        if (problem->sets[i].name != NETWORK_SET)
            sets[count++] = problem->sets[i];
    Distribution *inputs = arena_new(&stage->arena, problem->tensor_count, sizeof *inputs);
    sets[count++] = (InputSet){.name = NETWORK_SET, .magnitude = 1, .inputs = inputs};
    problem->sets = sets;
    problem->set_count = count;
    for (size_t i = 0; i < problem->tensor_count; i++) {
        const Tensor *tensor = &problem->tensors[i];
        inputs[i] = (Distribution){.kind = DRAW_CONSTANT, .scale = 1};
        if (tensor->role == ROLE_OUTPUT)
            continue;
        inputs[i] = (Distribution){.kind = DRAW_FILE,
                                   .scale = 1,
                                   .path = path,
                                   .offset_bytes = *end_bytes,
                                   .stored = tensor->type,
                                   .digest = digest_add(key, tensor->name),
                                   .captured = true};
        *end_bytes += tensor_bytes(tensor);
    }
}
