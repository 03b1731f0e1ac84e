#include "report/dry_run_text.h"

#include "model/config.h"

static void print_size(FILE *stream, const cJSON *size) {
    fprintf(stream, "%s%.15g of %.15g configurations allowed\n", json_flag(size, "exact") ? "" : "about ",
            json_number(size, "allowed", 0), json_number(size, "total", 0));
}

static void print_indented(FILE *stream, const char *lines) {
    SCOPED(arena_free) Arena arena = {0};
    for (char **line = text_split(&arena, lines, '\n', NULL); *line && *lines; line++)
        fprintf(stream, "      %s\n", *line);
}

static void print_variant(FILE *stream, const cJSON *variant) {
    SCOPED(arena_free) Arena arena = {0};
    fprintf(stream, "  %s: %s %s\n", json_string(variant, "outcome", ""), json_string(variant, "family", ""),
            config_text(&arena, json_get(variant, "config")));
    if (json_number(variant, "registers", 0) > 0) {
        double compile_s = json_number(variant, "compile_s", 0);
        fprintf(stream, "      %.0f registers, %.0f bytes spilled, %s shared, %s%s%s\n",
                json_number(variant, "registers", 0), json_number(variant, "spill_bytes", 0),
                label_bytes(json_number(variant, "shared_bytes", 0)).text,
                compile_s > 0 ? label_duration(compile_s).text : "from the cache",
                json_get(variant, "compiler") ? ", by " : "", json_string(variant, "compiler", ""));
    }
    print_indented(stream, json_string(variant, "detail", ""));
    print_indented(stream, json_string(variant, "warnings", ""));
}

static void print_body(FILE *stream, const cJSON *dry_run) {
    print_size(stream, dry_run);
    if (json_get(dry_run, "visited"))
        fprintf(stream, "  visited %.0f\n", json_number(dry_run, "visited", 0));
    const cJSON *families = json_get(dry_run, "families"), *compiled = json_get(dry_run, "compiled");
    JSON_EACH (item, json_count(families) > 1 ? families : NULL) {
        fprintf(stream, "  %-18s ", json_string(item, "name", ""));
        print_size(stream, item);
    }
    JSON_EACH (item, compiled)
        print_variant(stream, item);
}

/* Equal regions share a line. */
static void print_regions(FILE *stream, const cJSON *regions) {
    JSON_EACH (region, regions) {
        const char *problem = json_string(region, "problem", NULL);
        if (!problem)
            continue;
        size_t count = 0, place = 0;
        for (const cJSON *other = regions->child; other && place <= 1; other = other->next) {
            count += text_equal(json_string(other, "problem", ""), problem);
            place = other == region ? count : place;
        }
        if (place > 1)
            continue;
        SCOPED(text_free) Text operators = {0};
        JSON_EACH (name, json_get(region, "operators"))
            text_add_item(&operators, name->valuestring);
        fprintf(stream, "  region %s, %zu time%s: %s\n", problem, count, count > 1 ? "s" : "", text_string(&operators));
    }
}

/* Only a stage's first problem, and those that were compiled, are shown. */
static void print_stages(FILE *stream, const cJSON *stages) {
    JSON_EACH (problem, stages) {
        const char *name = json_string(problem, "stage", "");
        size_t count = 0, place = 0;
        JSON_EACH (other, stages) {
            count += text_equal(json_string(other, "stage", ""), name);
            place = other == problem ? count : place;
        }
        if (place > 1 && !json_count(json_get(problem, "compiled")))
            continue;
        if (json_flag(problem, "region"))
            fprintf(stream, "region %s: ", json_string(problem, "shape", ""));
        else
            fprintf(stream, "stage %s, problem %zu of %zu: ", json_string(problem, "shape", ""), place, count);
        print_body(stream, problem);
    }
}

void dry_run_print(FILE *stream, const char *task, const cJSON *dry_run) {
    fprintf(stream, "%s, shape %s, %s, sm_%.0f: ", task, json_string(dry_run, "shape", ""),
            json_string(dry_run, "precision", ""), json_number(dry_run, "arch", 0));
    print_body(stream, dry_run);
    print_regions(stream, json_get(dry_run, "regions"));
    print_stages(stream, json_get(dry_run, "stages"));
}
