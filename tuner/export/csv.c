/* --format csv: a row for each trial, for a spreadsheet. A parameter's column is empty in families that lack it. */
#include <stdlib.h>
#include <string.h>

#include "export/trials.h"

static const char *const leading[] = {"gpu", "shape", "precision", "family", "stage"};
static const char *const trailing[] = {"error",     "registers", "spill_bytes", "shared_bytes",
                                       "occupancy", "compile_s", "energy_uj",   "power_w"};

typedef struct {
    const char **parameters;
    size_t parameter_count, parameter_capacity;
    size_t leading_count;  /* the last only for a task with stages */
    size_t trailing_count; /* the last two only for energy */
    Text *output;
} Sheet;

/* A spreadsheet takes text that starts like a formula for one, even in quotes; an apostrophe keeps it text. */
static void add_text(Text *output, const char *text) {
    bool is_formula = *text && strchr("=+-@\t\r", *text), quoted = is_formula || strpbrk(text, ",;\"\r\n\t");
    text_format(output, "%s%s", quoted ? "\"" : "", is_formula ? "'" : "");
    for (; *text; text++) {
        text_add_bytes(output, text, 1);
        text_add(output, *text == '"' ? "\"" : "");
    }
    text_add(output, quoted ? "\"," : ",");
}

static void add_cell(Text *output, const cJSON *value) {
    if (value && cJSON_IsString(value)) {
        add_text(output, value->valuestring);
        return;
    }
    if (value)
        json_print(output, value, JSON_COMPACT);
    text_add(output, ",");
}

static void end_row(Text *output) {
    output->length--; /* the last cell's comma */
    text_add(output, "\r\n");
}

static void add_columns(Sheet *sheet, const cJSON *trial) {
    JSON_EACH (field, json_get(trial, "config"))
        if (text_find(field->string, sheet->parameters, sheet->parameter_count) < 0)
            ARRAY_PUSH(sheet->parameters, sheet->parameter_count, sheet->parameter_capacity, field->string);
}

static void add_header(const Sheet *sheet) {
    for (size_t i = 0; i < sheet->leading_count; i++)
        add_text(sheet->output, leading[i]);
    for (size_t i = 0; i < sheet->parameter_count; i++)
        add_text(sheet->output, sheet->parameters[i]);
    text_add(sheet->output, "outcome,validation,span_us,low_us,high_us,");
    for (size_t i = 0; i < sheet->trailing_count; i++)
        add_text(sheet->output, trailing[i]);
    add_text(sheet->output, "detail");
    end_row(sheet->output);
}

static void add_row(Sheet *sheet, const cJSON *trial) {
    static const char *const spans[] = {"span_ns", "low_ns", "high_ns"};
    bool validated = json_flag(trial, "validated");
    for (size_t i = 0; i < sheet->leading_count; i++)
        add_cell(sheet->output, json_get(trial, leading[i]));
    for (size_t i = 0; i < sheet->parameter_count; i++)
        add_cell(sheet->output, json_get(json_get(trial, "config"), sheet->parameters[i]));
    add_cell(sheet->output, json_get(trial, "outcome"));
    add_text(sheet->output, !validated ? "unvalidated" : json_get(trial, "span_ns") ? "validated" : "");
    for (size_t i = 0; i < COUNT_OF(spans); i++) {
        if (json_get(trial, spans[i]))
            text_format(sheet->output, "%.9g", json_number(trial, spans[i], 0) / 1e3);
        text_add(sheet->output, ",");
    }
    for (size_t i = 0; i < sheet->trailing_count; i++)
        add_cell(sheet->output, validated || !text_equal(trailing[i], "error") ? json_get(trial, trailing[i]) : NULL);
    const char *detail = json_string(trial, "detail", "");
    SCOPED(arena_free) Arena arena = {0};
    add_text(sheet->output, arena_slice(&arena, detail, strcspn(detail, "\n")));
    end_row(sheet->output);
}

bool export_csv(const ExportRequest *request, Text *output, Error *error) {
    Sheet sheet = {.leading_count = COUNT_OF(leading) - (space_has_stages(request->space) ? 0 : 1),
                   .trailing_count = COUNT_OF(trailing) - (request->objective == OBJECTIVE_ENERGY ? 0 : 2),
                   .output = output};
    SCOPED(json_free) cJSON *trials = cJSON_CreateArray();
    bool done = trials_list(request, trials, error);
    JSON_EACH (trial, trials)
        add_columns(&sheet, trial);
    add_header(&sheet);
    JSON_EACH (trial, trials)
        add_row(&sheet, trial);
    free((void *)sheet.parameters);
    return done;
}
