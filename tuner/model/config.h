/* Parameters, and a configuration: one value of each parameter of one family, held as positions in the value lists. */
#ifndef TUNEFORK_MODEL_CONFIG_H
#define TUNEFORK_MODEL_CONFIG_H

#include "base/json.h"

enum { CONFIG_MAX_PARAMETERS = 64, PARAMETER_MAX_VALUES = 65535 };

typedef enum { VALUE_NUMBER, VALUE_BOOLEAN, VALUE_STRING } ValueKind;

typedef struct {
    ValueKind kind;
    double number; /* 0 or 1 for a boolean */
    const char *string;
} Value;

typedef struct {
    const char *name;
    Value *values; /* distinct, in the order written */
    size_t value_count;
    bool in_place; /* of a stage: its effect shows only in the network */
} Parameter;

typedef struct {
    const char *name;
    Parameter *parameters;
    size_t parameter_count;
    bool is_generated; /* from the task's graph: it is `auto` */
} Family;

/* Positions past the family's parameters are zero, so that equal configurations are equal bytes. */
typedef struct {
    uint16_t family;
    uint16_t positions[CONFIG_MAX_PARAMETERS];
} Config;

/* A string value points into `json`. */
bool value_decode(const cJSON *json, Value *value);
/* -1 when the parameter has no such value. */
int parameter_find(const Parameter *parameter, const Value *value);
int family_find_parameter(const Family *family, const char *name);

/* { NAME: VALUE, ... } */
cJSON *config_encode(const Family *family, const Config *config);
/* Sets the positions; false unless `json` gives exactly the family's parameters, each one of its values. */
bool config_decode(const Family *family, const cJSON *json, Config *config);
/* The closest the family has to a configuration of another space: numbers go to the nearest value, and what is
 * missing keeps the position that `config` already holds. */
void config_approximate(const Family *family, const cJSON *json, Config *config);
/* Appends "name=value name=value" for an encoded configuration or shape. */
void config_describe(Text *text, const cJSON *json);
char *config_text(Arena *arena, const cJSON *json);

/* By family, then by positions: the order that breaks ties. */
int config_compare(const Config *left, const Config *right);
Digest config_digest(const Config *config);

#endif
