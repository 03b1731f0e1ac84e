/* A space at one shape, precision and device: the second half of space.h. */
#include <stdlib.h>

#include "base/file.h"
#include "model/result.h"
#include "script/script.h"
#include "script/space.h"

typedef struct {
    Instance *instance;
    const Family *family;
    uint64_t parameters;
    int test; /* its number in host.tests */
    Shard shard;
} Rule;

struct FamilyRules {
    Constraint *constraints;
    size_t count;
};

static bool ask_script(void *context, const Config *config, bool *failed) {
    const Rule *rule = context;
    Instance *instance = rule->instance;
    const Value *values[CONFIG_MAX_PARAMETERS];
    size_t count = 0;
    for (size_t i = 0; i < rule->family->parameter_count; i++)
        if (rule->parameters >> i & 1)
            values[count++] = &rule->family->parameters[i].values[config->positions[i]];
    bool allowed = false;
    instance->failed = instance->failed || !script_test(instance->space->script, instance->number, rule->test, values,
                                                        count, &allowed, &instance->failure);
    *failed = instance->failed;
    return allowed;
}

static bool refuse_all(void *context, const Config *config, bool *failed) {
    (void)context;
    (void)config;
    *failed = false;
    return false;
}

static bool in_shard(void *context, const Config *config, bool *failed) {
    const Rule *rule = context;
    *failed = false;
    return config_digest(config).low % rule->shard.count == rule->shard.index;
}

static void create_domain(Instance *instance, size_t index, const cJSON *described, Shard shard) {
    const Family *family = &instance->space->families[index];
    const cJSON *constraints = json_get(described, "constraints");
    /* One more each for exclusion and for the shard. */
    size_t capacity = json_count(constraints) + 2;
    struct FamilyRules *rules = &instance->rules[index];
    Rule *rule = arena_new(&instance->arena, capacity, sizeof *rule);
    rules->constraints = arena_new(&instance->arena, capacity, sizeof *rules->constraints);
    if (instance->space->excluded[index])
        rules->constraints[rules->count++] = (Constraint){"--family or --set", 0, refuse_all, NULL};
    JSON_EACH (constraint, constraints) {
        *rule = (Rule){.instance = instance, .family = family, .test = (int)json_number(constraint, "test", 0)};
        JSON_EACH (position, json_get(constraint, "reads"))
            rule->parameters |= (uint64_t)1 << position->valueint;
        const char *name = arena_string(&instance->arena, json_string(constraint, "name", ""));
        rules->constraints[rules->count++] = (Constraint){name, rule->parameters, ask_script, rule};
        rule++;
    }
    if (shard.count > 1) {
        uint64_t all = family->parameter_count ? UINT64_MAX >> (CONFIG_MAX_PARAMETERS - family->parameter_count) : 0;
        rule->shard = shard;
        rules->constraints[rules->count++] = (Constraint){"--shard", all, in_shard, rule};
    }
    instance->domains[index] = domain_create(family, (uint16_t)index, rules->constraints, rules->count);
}

/* Values that --set took away are left free. A default that this shape rules out gives way to the first
 * configuration. */
static bool complete_start(Instance *instance, size_t index, const cJSON *partial, bool is_default, Config *config) {
    const Family *family = &instance->space->families[index];
    uint64_t fixed = 0;
    *config = (Config){.family = (uint16_t)index};
    for (size_t i = 0; i < family->parameter_count; i++) {
        Value value;
        bool given = value_decode(json_get(partial, family->parameters[i].name), &value);
        int position = given ? parameter_find(&family->parameters[i], &value) : -1;
        if (position >= 0) {
            config->positions[i] = (uint16_t)position;
            fixed |= (uint64_t)1 << i;
        }
    }
    return domain_complete(instance->domains[index], fixed, config) ||
           (is_default && fixed && domain_complete(instance->domains[index], 0, config));
}

static void collect_starts(Instance *instance, const cJSON *families, const char *preferred) {
    const Space *space = instance->space;
    int default_family = preferred ? space_find_family(space, preferred) : space->default_family;
    size_t longest = 0;
    JSON_EACH (family, families)
        if (json_count(json_get(family, "starts")) > longest)
            longest = json_count(json_get(family, "starts"));
    instance->starts = arena_new(&instance->arena, longest * space->family_count, sizeof(Config));
    for (size_t turn = 0; turn <= longest; turn++) {
        for (size_t i = 0; i < space->family_count; i++) {
            /* A template's plain kernels are its last resort. */
            int place = (int)turn - (space->is_template && space->families[i].is_generated ? (int)longest : 0);
            const cJSON *partial = cJSON_GetArrayItem(json_get(cJSON_GetArrayItem(families, (int)i), "starts"), place);
            Config *config = &instance->starts[instance->start_count];
            if (!partial || space_is_guest(space, i) || !complete_start(instance, i, partial, place == 0, config))
                continue;
            instance->start_count++;
            if (place == 0 && (!instance->default_config || (int)i == default_family))
                instance->default_config = config;
        }
    }
}

/* A decoded plan knows its sources by digest alone. */
static void attach_sources(const Instance *instance, Plan *plan) {
    for (size_t i = 0; i < plan->unit_count; i++) {
        const Source *source = sources_find(instance->space->script->sources, plan->units[i].source.digest);
        if (source)
            plan->units[i].source = *source;
    }
}

/* A module that is required inside a function is read only when that function runs. */
static cJSON *call_script(Space *space, const char *function, cJSON *request, Error *error) {
    cJSON *reply = script_call(space->script, function, request, error);
    space->digest = space->script->digest;
    return reply;
}

static void plan_item_decode(Decoder *decoder, const cJSON *json, void *item, const void *instance) {
    plan_decode(decoder, json, item);
    attach_sources(instance, item);
}

static bool adopt_reply(Instance *instance, const cJSON *reply, Shard shard, Error *error) {
    Decoder decoder = {.arena = &instance->arena, .error = error};
    cJSON *problem = json_get(reply, "problem"), *families = json_get(reply, "families");
    instance->number = (int)decode_size(&decoder, reply, "instance");
    instance->is_whole = json_flag(reply, "is_whole");
    problem_decode(&decoder, problem, &instance->problem);
    if (!decoder.failed)
        instance->declared_key = problem_key(&instance->problem);
    if (json_get(problem, "sets_with_weights")) {
        json_set(problem, "sets", cJSON_DetachItemFromObjectCaseSensitive(problem, "sets_with_weights"));
        problem_decode(&decoder, problem, &instance->problem);
    }
    attach_sources(instance, &instance->problem.reference);
    if (decoder.failed)
        return error_wrap(error, "%s", instance->space->path);
    for (size_t i = 0; i < instance->space->family_count; i++)
        create_domain(instance, i, cJSON_GetArrayItem(families, (int)i), shard);
    collect_starts(instance, families, json_string(reply, "preferred", NULL));
    return instance_check(instance, error);
}

static cJSON *describe_instance(const Instance *instance) {
    cJSON *request = cJSON_CreateObject();
    if (instance->space->is_stage)
        json_set_string(request, "stage", instance->space->name);
    if (instance->space->is_template)
        json_set_string(request, "problem", instance->shape.name);
    if (instance->space->weights) {
        cJSON *weights = json_set(request, "weights", cJSON_CreateObject());
        json_set_string(weights, "path", instance->space->weights);
        json_set_bool(weights, "is_folder", file_is_folder(instance->space->weights));
    }
    json_set(request, "sizes", cJSON_Parse(instance->shape.sizes));
    json_set_string(request, "precision", precision_names[instance->precision]);
    json_set(request, "device", device_encode(&instance->device));
    return request;
}

cJSON *instance_call(const Instance *instance, const char *function, const cJSON *fields, Error *error) {
    cJSON *request = describe_instance(instance);
    json_merge(request, fields);
    return script_call(instance->space->script, function, request, error);
}

/* `parts` is that of problems.lua, or NULL. */
static Instance *open_parts(Instance *instance, Shard shard, const char *parts, Error *error) {
    Space *space = instance->space;
    instance->domains = arena_new(&instance->arena, space->family_count, sizeof(Domain *));
    instance->rules = arena_new(&instance->arena, space->family_count, sizeof *instance->rules);
    cJSON *request = describe_instance(instance);
    if (parts) {
        json_set_string(request, "parts", parts);
        cJSON_DeleteItemFromObjectCaseSensitive(request, "weights");
    }
    SCOPED(json_free) cJSON *reply = call_script(space, "open", request, error);
    bool opened = reply && adopt_reply(instance, reply, shard, error);
    if (opened)
        return instance;
    instance_close(instance);
    return NULL;
}

Instance *instance_open(Space *space, const Shape *shape, Precision precision, const Device *device, Shard shard,
                        Error *error) {
    Instance *instance = memory_new(1, sizeof *instance);
    *instance = (Instance){.space = space, .shape = *shape, .precision = precision, .device = *device};
    return open_parts(instance, shard, NULL, error);
}

Instance *instance_open_resized(const Instance *original, const cJSON *sizes, bool with_reference) {
    Instance *instance = memory_new(1, sizeof *instance);
    *instance = (Instance){.space = original->space, .precision = original->precision, .device = original->device};
    instance->shape = shape_of_sizes(sizes, &instance->arena);
    if (original->space->is_template && !text_equal(instance->shape.sizes, original->shape.sizes)) {
        arena_free(&instance->arena);
        free(instance);
        return NULL;
    }
    if (original->space->is_template)
        instance->shape.name = original->shape.name;
    instance = open_parts(instance, WHOLE_SPACE, with_reference ? "reference" : "tensors", &(Error){0});
    if (instance && instance->is_whole)
        instance->problem = original->problem;
    return instance;
}

static cJSON *new_request(const Instance *instance) {
    cJSON *request = cJSON_CreateObject();
    json_set_integer(request, "instance", instance->number);
    return request;
}

void instance_close(Instance *instance) {
    if (!instance)
        return;
    for (size_t i = 0; i < instance->stage_count; i++)
        instance_close(instance->stages[i]);
    free(instance->stages);
    free(instance->baselines);
    for (size_t i = 0; i < instance->space->family_count; i++)
        if (instance->domains[i])
            domain_free(instance->domains[i]);
    cJSON_Delete(script_call(instance->space->script, "close", new_request(instance), &(Error){0}));
    arena_free(&instance->arena);
    free(instance);
}

/* Takes over `request`. The plan is left without steps if there is none. */
static bool lower(Instance *instance, cJSON *request, Plan *plan, Error *error) {
    SCOPED(json_free) cJSON *reply = call_script(instance->space, "lower", request, error);
    Decoder decoder = {.arena = &instance->arena, .error = error, .failed = !reply};
    if (json_get(reply, "plan"))
        plan_item_decode(&decoder, json_get(reply, "plan"), plan, instance);
    return !decoder.failed;
}

bool instance_lower_reference(Instance *instance, Error *error) {
    Problem *problem = &instance->problem;
    return !problem_has_operators(problem) || problem->reference.step_count ||
           lower(instance, new_request(instance), &problem->reference, error);
}

bool instance_lower_baselines(Instance *instance, Error *error) {
    while (!instance->has_all_baselines) {
        cJSON *request = new_request(instance);
        json_set_integer(request, "baseline", (int64_t)instance->baseline_count + 1);
        Plan plan = {0};
        if (!lower(instance, request, &plan, error))
            return false;
        instance->has_all_baselines = !plan.step_count;
        if (plan.step_count)
            ARRAY_PUSH(instance->baselines, instance->baseline_count, instance->baseline_capacity, plan);
    }
    return true;
}

bool instance_forgo_baselines(Instance *instance) {
    bool were_due = !instance->has_all_baselines;
    instance->has_all_baselines = true;
    return were_due;
}

cJSON *instance_partition(Instance *instance, Error *error) {
    SCOPED(json_free) cJSON *reply = call_script(instance->space, "partition", new_request(instance), error);
    cJSON *partition = cJSON_DetachItemFromObjectCaseSensitive(reply, "partition");
    if (reply && !partition)
        partition = cJSON_CreateObject();
    return partition;
}

bool instance_check(const Instance *instance, Error *error) {
    if (instance->failed)
        *error = instance->failure;
    return !instance->failed;
}

bool instance_require_configs(Instance *instance, Error *error) {
    const Space *space = instance->space;
    Random random = {0};
    Config config;
    bool any = instance->default_config != NULL;
    for (size_t i = 0; i < space->family_count && !any; i++)
        any = domain_sample(instance->domains[i], &random, &config);
    if (any)
        return true;
    SCOPED(text_free) Text account = {0};
    for (size_t i = 0; i < space->family_count; i++) {
        const struct FamilyRules *rules = &instance->rules[i];
        double *removed = arena_new(&instance->arena, rules->count, sizeof *removed);
        domain_removals(instance->domains[i], removed);
        text_format(&account, "\n  family %s has %.15g:", space->families[i].name,
                    domain_size(instance->domains[i]).total);
        for (size_t j = 0; j < rules->count; j++)
            text_format(&account, "%s %s removes %.15g", j ? "," : "", rules->constraints[j].name, removed[j]);
    }
    if (instance_check(instance, error))
        error_format(error, STATUS_BAD_INPUT,
                     "%s: the constraints allow no configuration at shape %s, precision %s on sm_%d%s", space->path,
                     instance->shape.name, precision_names[instance->precision], (int)instance->device.arch,
                     text_string(&account));
    return false;
}

bool instance_read_config(Instance *instance, const cJSON *entry, Config *config) {
    int family = space_find_family(instance->space, json_string(entry, "family", ""));
    *config = (Config){.family = (uint16_t)family};
    return family >= 0 && config_decode(&instance->space->families[family], json_get(entry, "config"), config) &&
           domain_allows(instance->domains[family], config);
}

/* Takes over `config`. */
static cJSON *config_request(const Instance *instance, const char *family, cJSON *config, const cJSON *choices) {
    cJSON *request = new_request(instance);
    json_set_string(request, "family", family);
    json_set(request, "config", config);
    if (choices)
        json_set(request, "stages", cJSON_Duplicate(choices, true));
    return request;
}

static bool request_plan(Instance *instance, cJSON *request, Arena *arena, Plan *plan, Error *error) {
    const char *choices = json_get(request, "stages") ? json_text(arena, json_get(request, "stages")) : NULL;
    SCOPED(json_free) cJSON *reply = call_script(instance->space, "plan", request, error);
    Decoder decoder = {.arena = arena, .error = error, .failed = !reply};
    if (reply)
        plan_item_decode(&decoder, reply, plan, instance);
    if (reply && plan->call_count)
        plan->choices = choices;
    return !decoder.failed;
}

bool instance_plan_chosen(Instance *instance, const Config *config, const cJSON *choices, Arena *arena, Plan *plan,
                          Error *error) {
    const Family *family = &instance->space->families[config->family];
    if (request_plan(instance, config_request(instance, family->name, config_encode(family, config), choices), arena,
                     plan, error))
        return true;
    SCOPED(json_free) cJSON *values = config_encode(family, config);
    if (family->parameter_count)
        error_format(error, error->status, "%s (planning %s with %s)", error->message, family->name,
                     config_text(arena, values));
    return false;
}

bool instance_plan_stored(Instance *instance, const cJSON *entry, bool any_values, Arena *arena, Plan *plan,
                          Error *error) {
    ResultEntry stored = result_entry(entry);
    cJSON *request =
        config_request(instance, stored.family,
                       stored.config ? cJSON_Duplicate(stored.config, true) : cJSON_CreateObject(), stored.stages);
    /* What was stored is never an outline. */
    if (!cJSON_IsArray(stored.stages))
        json_set(request, "stages", cJSON_CreateArray());
    json_set_bool(request, "stored", true);
    json_set_bool(request, "any_values", any_values);
    return request_plan(instance, request, arena, plan, error);
}
