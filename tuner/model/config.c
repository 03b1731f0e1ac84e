#include "model/config.h"

#include <math.h>

static cJSON *value_encode(const Value *value) {
    if (value->kind == VALUE_STRING)
        return cJSON_CreateString(value->string);
    return value->kind == VALUE_BOOLEAN ? cJSON_CreateBool(value->number != 0) : cJSON_CreateNumber(value->number);
}

bool value_decode(const cJSON *json, Value *value) {
    if (cJSON_IsString(json))
        *value = (Value){.kind = VALUE_STRING, .string = json->valuestring};
    else if (cJSON_IsBool(json))
        *value = (Value){.kind = VALUE_BOOLEAN, .number = cJSON_IsTrue(json) ? 1 : 0};
    else if (cJSON_IsNumber(json))
        *value = (Value){.kind = VALUE_NUMBER, .number = json->valuedouble};
    else
        return false;
    return true;
}

int parameter_find(const Parameter *parameter, const Value *value) {
    for (size_t i = 0; i < parameter->value_count; i++) {
        const Value *other = &parameter->values[i];
        if (other->kind == value->kind &&
            (value->kind == VALUE_STRING ? text_equal(other->string, value->string) : other->number == value->number))
            return (int)i;
    }
    return -1;
}

int family_find_parameter(const Family *family, const char *name) {
    for (size_t i = 0; i < family->parameter_count; i++)
        if (text_equal(family->parameters[i].name, name))
            return (int)i;
    return -1;
}

cJSON *config_encode(const Family *family, const Config *config) {
    cJSON *json = cJSON_CreateObject();
    for (size_t i = 0; i < family->parameter_count; i++) {
        const Parameter *parameter = &family->parameters[i];
        cJSON_AddItemToObject(json, parameter->name, value_encode(&parameter->values[config->positions[i]]));
    }
    return json;
}

bool config_decode(const Family *family, const cJSON *json, Config *config) {
    *config = (Config){.family = config->family};
    for (size_t i = 0; i < family->parameter_count; i++) {
        const Parameter *parameter = &family->parameters[i];
        Value value;
        int position = value_decode(json_get(json, parameter->name), &value) ? parameter_find(parameter, &value) : -1;
        if (position < 0)
            return false;
        config->positions[i] = (uint16_t)position;
    }
    return cJSON_IsObject(json) && json_count(json) == family->parameter_count;
}

static int nearest_number(const Parameter *parameter, double number) {
    int nearest = -1;
    for (size_t i = 0; i < parameter->value_count; i++)
        if (parameter->values[i].kind == VALUE_NUMBER &&
            (nearest < 0 ||
             fabs(parameter->values[i].number - number) < fabs(parameter->values[nearest].number - number)))
            nearest = (int)i;
    return nearest;
}

void config_approximate(const Family *family, const cJSON *json, Config *config) {
    for (size_t i = 0; i < family->parameter_count; i++) {
        const Parameter *parameter = &family->parameters[i];
        Value value;
        if (!value_decode(json_get(json, parameter->name), &value))
            continue;
        int position =
            value.kind == VALUE_NUMBER ? nearest_number(parameter, value.number) : parameter_find(parameter, &value);
        if (position >= 0)
            config->positions[i] = (uint16_t)position;
    }
}

void config_describe(Text *text, const cJSON *json) {
    for (const cJSON *field = cJSON_IsObject(json) ? json->child : NULL; field; field = field->next) {
        text_format(text, "%s%s=", field == json->child ? "" : " ", field->string);
        if (cJSON_IsString(field))
            text_add(text, field->valuestring);
        else
            json_print(text, field, JSON_COMPACT);
    }
}

char *config_text(Arena *arena, const cJSON *json) {
    SCOPED(text_free) Text text = {0};
    config_describe(&text, json);
    return arena_string(arena, text_string(&text));
}

int config_compare(const Config *left, const Config *right) {
    int order = left->family - right->family;
    for (size_t i = 0; i < CONFIG_MAX_PARAMETERS && !order; i++)
        order = left->positions[i] - right->positions[i];
    return order;
}

Digest config_digest(const Config *config) {
    return digest_bytes(config, sizeof *config);
}
