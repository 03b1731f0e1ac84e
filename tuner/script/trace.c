#include "script/trace.h"

#include <math.h>

typedef enum { DIMENSION, REQUIRE, ADD, SUB, MUL, DIV, MOD, MIN, MAX, LT, LE, EQ, NE } Operation;

const char *const trace_operations[TRACE_OPERATION_COUNT] = {"dimension", "require", "add", "sub", "mul", "div", "mod",
                                                             "min",       "max",     "lt",  "le",  "eq",  "ne"};

/* Each operand points to a constant, or to the value of an earlier node. */
struct TraceNode {
    Operation operation;
    const int64_t *operands[2];
    int64_t constants[2], value;
};

static const int64_t LARGEST = (int64_t)1 << 53;

static cJSON *ask_for_trace(const Instance *instance, Tracing tracing, bool for_key, Error *error) {
    static const char *const uses[] = {"fixed", "pinned", "followed"};
    SCOPED(json_free) cJSON *fields = cJSON_CreateObject();
    cJSON *variant = json_set(fields, "variant", cJSON_CreateObject());
    json_set_string(variant, "family", json_string(tracing.entry, "family", ""));
    json_merge(json_set(variant, "config", cJSON_CreateObject()), json_get(tracing.entry, "config"));
    if (json_get(tracing.entry, "stages"))
        json_set(variant, "stages", cJSON_Duplicate(json_get(tracing.entry, "stages"), true));
    if (!tracing.is_general)
        json_set_strings(fields, "free", &tracing.dimension, tracing.dimension != NULL);
    json_set_string(fields, "sm_count", uses[tracing.sm_count]);
    json_set_bool(fields, "for_key", for_key);
    return instance_call(instance, "trace", fields, error);
}

cJSON *trace_make(const Instance *instance, Tracing tracing, Error *error) {
    return ask_for_trace(instance, tracing, false, error);
}

cJSON *trace_sketch(const Instance *instance, Tracing tracing, Error *error) {
    return ask_for_trace(instance, tracing, true, error);
}

Digest trace_key(const Instance *instance, Tracing tracing) {
    SCOPED(json_free) cJSON *trace = trace_sketch(instance, tracing, &(Error){0});
    return trace ? json_digest(trace) : (Digest){0};
}

Digest trace_key_of_general(const Instance *instance) {
    return trace_key(instance, (Tracing){.entry = instance->space->general, .is_general = true});
}

static void add_node(TraceConditions *conditions, Operation operation, const cJSON *left, const cJSON *right) {
    struct TraceNode *node = &conditions->nodes[conditions->count++];
    const cJSON *const operands[] = {left, right};
    node->operation = operation;
    for (size_t i = 0; i < COUNT_OF(operands); i++) {
        node->constants[i] = (int64_t)operands[i]->valuedouble;
        node->operands[i] = cJSON_IsObject(operands[i])
                                ? &conditions->nodes[(size_t)json_number(operands[i], "node", 0)].value
                                : &node->constants[i];
    }
}

TraceConditions trace_conditions(const cJSON *trace, Arena *arena) {
    const cJSON *nodes = json_get(trace, "nodes"), *required = json_get(trace, "conditions");
    TraceConditions conditions = {arena_new(arena, json_count(nodes) + json_count(required), sizeof(struct TraceNode)),
                                  0};
    JSON_EACH (item, nodes) {
        add_node(&conditions,
                 (Operation)text_find(json_string(item, "op", ""), trace_operations, TRACE_OPERATION_COUNT),
                 json_get(item, "left"), json_get(item, "right"));
    }
    JSON_EACH (item, required) {
        add_node(&conditions, REQUIRE, item, item);
    }
    return conditions;
}

/* As in runtime/dispatch.h: division rounds down, and what cannot be computed is too large. */
static int64_t operate(Operation operation, int64_t a, int64_t b) {
    bool rounds = (operation == DIV || operation == MOD) && b && a % b && (a < 0) != (b < 0);
    switch (operation) {
    case ADD:
        return a + b;
    case SUB:
        return a - b;
    case MUL:
        return fabs((double)a * (double)b) > 2 * (double)LARGEST ? INT64_MAX : a * b;
    case DIV:
        return b ? a / b - rounds : INT64_MAX;
    case MOD:
        return b ? a % b + rounds * b : INT64_MAX;
    case MIN:
    case MAX:
        return (a < b) == (operation == MIN) ? a : b;
    case LT:
    case LE:
        return a < b + (operation == LE);
    case EQ:
    case NE:
        return (a == b) == (operation == EQ);
    default:
        return a ? 0 : INT64_MAX;
    }
}

bool trace_holds(const TraceConditions *conditions, int64_t size) {
    for (struct TraceNode *node = conditions->nodes; node < conditions->nodes + conditions->count; node++) {
        node->value =
            node->operation == DIMENSION ? size : operate(node->operation, *node->operands[0], *node->operands[1]);
        if (node->value > LARGEST || node->value < -LARGEST)
            return false;
    }
    return true;
}

bool trace_check_range(Instance *instance, Error *error) {
    bool is_followed = !instance->start_count;
    if (space_has_stages(instance->space))
        return error_set(error, STATUS_BAD_INPUT,
                         "--shape %s: a task with stages or the family `auto` is tuned at single shapes; give a "
                         "--shape for each",
                         instance->shape.name);
    for (size_t i = instance->start_count; i-- > 0 && !is_followed;) {
        const Family *family = &instance->space->families[instance->starts[i].family];
        SCOPED(json_free) cJSON *entry = cJSON_CreateObject();
        json_set_string(entry, "family", family->name);
        json_set(entry, "config", config_encode(family, &instance->starts[i]));
        SCOPED(json_free) cJSON *trace =
            trace_make(instance, (Tracing){.entry = entry, .dimension = instance->shape.range.dimension}, error);
        is_followed = trace != NULL;
    }
    return is_followed || error_wrap(error, "--shape %s: one binary cannot serve many sizes", instance->shape.name);
}

void trace_plan_for_sm_count(const Instance *instance, const cJSON *entry, int64_t sm_count, Arena *arena, Plan *plan) {
    Instance model = {.space = instance->space, .precision = instance->precision, .device = instance->device};
    model.device.sm_count = sm_count;
    SCOPED(json_free) cJSON *sizes = cJSON_Parse(instance->shape.sizes);
    Instance *other = instance_open_resized(&model, sizes, false);
    if (!other || !instance_plan_stored(other, entry, true, arena, plan, &(Error){0}))
        *plan = (Plan){.label = "", .rejection = "the script fails"};
    instance_close(other);
}
