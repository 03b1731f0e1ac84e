/* Building a table, in an order that does not depend on its file's, and looking rows up. */
#include "import/table_reader.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static bool is_family(const Family *family, const char *name, const char *const *parameters, size_t count) {
    bool same = text_equal(family->name, name) && family->parameter_count == count;
    for (size_t i = 0; i < count && same; i++)
        same = text_equal(family->parameters[i].name, parameters[i]);
    return same;
}

bool table_add_family(TableBuilder *builder, const char *name, const char *const *parameters, size_t count,
                      uint16_t *family, Error *error) {
    Table *table = builder->table;
    for (*family = 0; *family < table->family_count; ++*family)
        if (is_family(&table->families[*family], name, parameters, count))
            return true;
    if (count > CONFIG_MAX_PARAMETERS)
        return error_set(error, STATUS_BAD_INPUT, "%zu parameters; the limit is %d", count, CONFIG_MAX_PARAMETERS);
    if (table->family_count == UINT16_MAX)
        return error_set(error, STATUS_BAD_INPUT, "more than the limit of %d families", UINT16_MAX);
    Family added = {.name = arena_string(&table->arena, name),
                    .parameters = arena_new(&table->arena, count + 1, sizeof(Parameter)),
                    .parameter_count = count};
    for (size_t i = 0; i < count; i++) {
        if (text_find(parameters[i], parameters, i) >= 0)
            return error_set(error, STATUS_BAD_INPUT, "two parameters are named '%s'", parameters[i]);
        added.parameters[i].name = arena_string(&table->arena, parameters[i]);
    }
    ARRAY_PUSH(table->families, table->family_count, builder->family_capacity, added);
    return true;
}

static Digest value_key(uint16_t family, size_t parameter, const Value *value) {
    bool is_text = value->kind == VALUE_STRING;
    const double fields[] = {family, (double)parameter, value->kind, is_text ? 0 : value->number + 0.0}; /* -0 is 0 */
    Digest key = digest_bytes(fields, sizeof fields);
    return is_text ? digest_add(key, value->string) : key;
}

static void add_value(Arena *arena, Parameter *parameter, Value value) {
    size_t count = parameter->value_count++;
    if (!(count & (count - 1))) { /* the list is full at each power of two */
        Value *larger = arena_new(arena, 2 * count + 1, sizeof *larger);
        for (size_t i = 0; i < count; i++)
            larger[i] = parameter->values[i];
        parameter->values = larger;
    }
    if (value.kind == VALUE_STRING)
        value.string = arena_string(arena, value.string);
    parameter->values[count] = value;
}

bool table_add_row(TableBuilder *builder, uint16_t family, const Value *values, double time_ms, Error *error) {
    Table *table = builder->table;
    if (table->row_count == TABLE_MAX_ROWS)
        return error_set(error, STATUS_BAD_INPUT, "more than the limit of %d rows", TABLE_MAX_ROWS);
    TableRow row = {.config.family = family, .time_ms = time_ms};
    for (size_t i = 0; i < table->families[family].parameter_count; i++) {
        Parameter *parameter = &table->families[family].parameters[i];
        Digest key = value_key(family, i, &values[i]);
        size_t position = parameter->value_count;
        if (!digest_map_get(&builder->positions, key, &position)) {
            if (position == PARAMETER_MAX_VALUES)
                return error_set(error, STATUS_BAD_INPUT, "'%s' has more than the limit of %d values", parameter->name,
                                 PARAMETER_MAX_VALUES);
            digest_map_put(&builder->positions, key, position);
            add_value(&table->arena, parameter, values[i]);
        }
        row.config.positions[i] = (uint16_t)position;
    }
    ARRAY_PUSH(table->rows, table->row_count, builder->row_capacity, row);
    return true;
}

static int compare_values(const void *left, const void *right) {
    const Value *first = left;
    const Value *second = right;
    if (first->kind != second->kind)
        return (int)first->kind - (int)second->kind;
    if (first->kind == VALUE_STRING)
        return strcmp(first->string, second->string);
    return (first->number > second->number) - (first->number < second->number);
}

static void sort_values(TableBuilder *builder) {
    Table *table = builder->table;
    SCOPED(arena_free) Arena scratch = {0};
    uint16_t **moved_to = (uint16_t **)arena_new(&scratch, table->family_count * CONFIG_MAX_PARAMETERS, sizeof(void *));
    for (size_t family = 0; family < table->family_count; family++)
        for (size_t i = 0; i < table->families[family].parameter_count; i++) {
            Parameter *parameter = &table->families[family].parameters[i];
            qsort(parameter->values, parameter->value_count, sizeof(Value), compare_values);
            uint16_t *moves = arena_new(&scratch, parameter->value_count, sizeof *moves);
            for (size_t k = 0; k < parameter->value_count; k++) {
                size_t old = 0;
                digest_map_get(&builder->positions, value_key((uint16_t)family, i, &parameter->values[k]), &old);
                moves[old] = (uint16_t)k;
            }
            moved_to[family * CONFIG_MAX_PARAMETERS + i] = moves;
        }
    for (size_t row = 0; row < table->row_count; row++) {
        Config *config = &table->rows[row].config;
        for (size_t i = 0; i < table->families[config->family].parameter_count; i++)
            config->positions[i] = moved_to[(size_t)config->family * CONFIG_MAX_PARAMETERS + i][config->positions[i]];
    }
}

static int compare_rows(const void *left, const void *right) {
    const TableRow *first = left;
    const TableRow *second = right;
    int order = config_compare(&first->config, &second->config);
    return order ? order : (first->time_ms > second->time_ms) - (first->time_ms < second->time_ms);
}

void table_finish(TableBuilder *builder) {
    Table *table = builder->table;
    sort_values(builder);
    qsort(table->rows, table->row_count, sizeof *table->rows, compare_rows);
    size_t kept = 0;
    size_t disagreeing = 0;
    for (size_t first = 0, end = 0; first < table->row_count; first = end) {
        TableRow merged = table->rows[first];
        for (end = first + 1; end < table->row_count && !config_compare(&merged.config, &table->rows[end].config);
             end++)
            if (isfinite(table->rows[end].time_ms))
                merged.time_ms += (table->rows[end].time_ms - merged.time_ms) / (double)(end - first + 1);
        disagreeing += table->rows[end - 1].time_ms != table->rows[first].time_ms;
        table->rows[kept++] = merged;
    }
    table->row_count = kept;
    if (disagreeing)
        warn_user("%s: %zu of the configurations occur with different times; each gets their mean", builder->path,
                  disagreeing);
}

void table_free(Table *table) {
    free(table->families);
    free(table->rows);
    arena_free(&table->arena);
    *table = (Table){0};
}

static int compare_start(const Config *left, const Config *right, size_t length) {
    int order = left->family - right->family;
    for (size_t i = 0; i < length && !order; i++)
        order = left->positions[i] - right->positions[i];
    return order;
}

const TableRow *table_find(const Table *table, const Config *config, size_t length) {
    size_t low = 0;
    for (size_t high = table->row_count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (compare_start(&table->rows[middle].config, config, length) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    bool found = low < table->row_count && !compare_start(&table->rows[low].config, config, length);
    return found ? &table->rows[low] : NULL;
}

const TableRow *table_fastest(const Table *table) {
    const TableRow *fastest = NULL;
    for (size_t i = 0; i < table->row_count; i++)
        if (table->rows[i].time_ms < (fastest ? fastest->time_ms : INFINITY))
            fastest = &table->rows[i];
    return fastest;
}
