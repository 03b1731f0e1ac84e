#include "export/catalogue.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/install.h"
#include "export/cover.h"
#include "export/retraction.h"
#include "export/spelling.h"
#include "space/stored.h"
#include "store/winners.h"

static const char *command_for(Catalogue *catalogue, const char *shape, const char *precision) {
    const ExportRequest *request = catalogue->request;
    return arena_format(&catalogue->arena, "tune --space %s --gpu 0%s%s%s%s --out %s", request->script,
                        shape ? " --shape " : "", shape ? shape : "", precision ? " --precision " : "",
                        precision ? precision : "", request->folder);
}

const char *catalogue_command(Catalogue *catalogue, const Choice *choice) {
    const char *cache = json_string(choice->result, "cache", ""), *timer = json_string(choice->result, "timer", "");
    return arena_format(
        &catalogue->arena, "%s%s%s%s",
        command_for(catalogue, choice->instance->shape.name, precision_names[choice->instance->precision]),
        text_equal(cache, "warm") ? " --cache warm" : "", text_equal(timer, "events") ? " --timer events" : "",
        objective_of(choice->result) == OBJECTIVE_ENERGY ? " --objective energy" : "");
}

/* Of two results at one shape and precision, the one with the higher merit is exported. */
static int merit(const ExportRequest *request, const cJSON *result) {
    return 4 * (objective_of(result) == request->objective) +
           2 * text_equal(json_string(result, "cache", ""), request->cache) +
           text_equal(json_string(result, "timer", ""), "cupti");
}

static bool same_field(const cJSON *left, const cJSON *right, const char *key) {
    return cJSON_Compare(json_get(left, key), json_get(right, key), true);
}

static bool is_wanted(const ExportRequest *request, const cJSON *results, const cJSON *result) {
    double arch = json_number(json_get(json_get(result, "provenance"), "device"), "arch", 0);
    if (!text_equal(json_string(result, "stage", ""), "main") || !export_wants(request, result) ||
        (request->arch && arch != (double)request->arch))
        return false;
    for (const cJSON *other = results->child; other; other = other->next)
        if (merit(request, other) > merit(request, result) && same_field(other, result, "stage") &&
            same_field(other, result, "precision") && same_field(other, result, "sizes"))
            return false;
    return true;
}

static bool is_allowed(const Space *space, const cJSON *entry) {
    int family = space_find_family(space, json_string(entry, "family", ""));
    return family < 0 || !space->excluded[family];
}

static const cJSON *best_allowed(const Space *space, const cJSON *result) {
    const cJSON *best = NULL;
    Objective objective = objective_of(result);
    if (is_allowed(space, json_get(result, "winner")))
        return json_get(result, "winner");
    for (const cJSON *entry = json_get(result, "families")->child; entry; entry = entry->next)
        if (is_allowed(space, entry) &&
            (!best || objective_entry_cost(objective, entry) < objective_entry_cost(objective, best)))
            best = entry;
    return best;
}

static bool add_choice(Catalogue *catalogue, const char *path, const cJSON *results, const cJSON *result,
                       Error *error) {
    Space *space = catalogue->request->space;
    Instance *instance = stored_open(space, result, NULL, error);
    if (!instance)
        return error_wrap(error, "%s has a result that the script no longer takes", path);
    ARRAY_PUSH(catalogue->choices, catalogue->count, catalogue->capacity,
               (Choice){.path = path,
                        .results = results,
                        .result = result,
                        .entry = best_allowed(space, result),
                        .instance = instance});
    Choice *choice = &catalogue->choices[catalogue->count - 1];
    const char *where = arena_format(&catalogue->arena, "shape %s, %s on %s", instance->shape.name,
                                     precision_names[instance->precision], instance->device.name);
    if (!choice->entry)
        return error_set(error, STATUS_BAD_INPUT,
                         "no variant of that family is stored for %s; leave it out with --shape and --precision, or "
                         "run: %s",
                         where, catalogue_command(catalogue, choice));
    if (!stored_plan(instance, choice->entry, &catalogue->arena, &choice->plan, error))
        return false;
    const char *staleness = stored_staleness(instance, result, choice->entry, &choice->plan);
    if (staleness)
        return error_set(error, STATUS_BAD_INPUT, "the winner of %s at %s is stale: %s; run: %s", space->name, where,
                         staleness, catalogue_command(catalogue, choice));
    if (objective_of(result) != catalogue->request->objective)
        warn_user("%s was not tuned for %s, so its winner by %s is exported", where,
                  objective_names[catalogue->request->objective], objective_names[objective_of(result)]);
    if (!json_flag(result, "validated"))
        warn_user("%s was tuned without a reference; it is exported, marked as unvalidated", where);
    if (json_flag(result, "provisional"))
        warn_user("the run that tuned %s did not finish; its best so far is exported. To finish, run: %s", where,
                  catalogue_command(catalogue, choice));
    return true;
}

/* NULL and -1 stand for any shape and any precision. */
static bool require(Catalogue *catalogue, const Shape *shape, int precision, Error *error) {
    for (size_t i = 0; i < catalogue->count; i++)
        if ((!shape || stored_has_shape(catalogue->choices[i].result, shape)) &&
            (precision < 0 || (int)catalogue->choices[i].instance->precision == precision))
            return true;
    const ExportRequest *request = catalogue->request;
    const char *class = precision < 0 ? NULL : precision_names[precision];
    return error_set(error, STATUS_BAD_INPUT, "%s has no winner of %s%s%s%s%s%s; run: %s", request->folder,
                     request->space->name, shape ? " at shape " : "", shape ? shape->name : "", class ? " in " : "",
                     class ? class : "", request->arch ? " for that architecture" : "",
                     command_for(catalogue, shape ? shape->name : NULL, class));
}

static bool require_all(Catalogue *catalogue, Error *error) {
    const ExportRequest *request = catalogue->request;
    for (size_t i = 0; i < request->shape_count || i == 0; i++)
        for (int precision = -1; precision < PRECISION_COUNT; precision++)
            if ((precision < 0 ? !export_precision_count(request) : request->precisions[precision]) &&
                !require(catalogue, request->shape_count ? &request->shapes[i] : NULL, precision, error))
                return false;
    return true;
}

bool catalogue_open(Catalogue *catalogue, const ExportRequest *request, Error *error) {
    *catalogue = (Catalogue){.request = request, .documents = cJSON_CreateArray()};
    size_t count = 0;
    char **paths = format_find(&winners_format, &catalogue->arena, request->folder, request->space->name, &count);
    for (size_t i = 0; i < count; i++) {
        cJSON *winners = winners_read(paths[i], error);
        if (!winners)
            return false;
        const cJSON *results = json_get(json_push(catalogue->documents, winners), "results");
        for (const cJSON *result = results->child; result; result = result->next)
            if (is_wanted(request, results, result) && stored_fits(request->space, result) &&
                !add_choice(catalogue, paths[i], results, result, error))
                return false;
    }
    for (size_t first = 0; first < catalogue->count; first = catalogue_gpu_end(catalogue, first))
        if (!retraction_check(&catalogue->choices[first], catalogue_gpu_end(catalogue, first) - first, error))
            return false;
    return require_all(catalogue, error) && (request->cover_loss < 0 || cover_apply(catalogue, error));
}

void catalogue_free(Catalogue *catalogue) {
    for (size_t i = 0; i < catalogue->count; i++)
        instance_close(catalogue->choices[i].instance);
    free(catalogue->choices);
    cJSON_Delete(catalogue->documents);
    arena_free(&catalogue->arena);
    *catalogue = (Catalogue){0};
}

size_t catalogue_gpu_end(const Catalogue *catalogue, size_t first) {
    size_t end = first;
    while (end < catalogue->count && catalogue->choices[end].path == catalogue->choices[first].path)
        end++;
    return end;
}

static void describe_choice(const Choice *choice, Text *lines) {
    const cJSON *entry = choice->entry, *result = choice->result, *provenance = json_get(result, "provenance");
    Arena arena = {0};
    Text what = {0};
    text_format(&what, "%s, %s, %s: %s ", choice->instance->device.name, choice->instance->shape.name,
                precision_names[choice->instance->precision], json_string(entry, "family", ""));
    config_describe(&what, json_get(entry, "config"));
    text_format(lines, "\n%s\n  %s (%s cache, %s), ", spelling_comment(&arena, what.data),
                label_span(1000 * json_number(entry, "span_us", 0)).text, json_string(result, "cache", ""),
                json_string(result, "timer", ""));
    if (objective_of(result) == OBJECTIVE_ENERGY)
        text_format(lines, "chosen for its energy of %s, ",
                    energy_label(objective_entry_cost(OBJECTIVE_ENERGY, entry)).text);
    if (json_flag(result, "validated"))
        text_format(lines, "relative error %.2g", json_number(entry, "error", 0));
    else
        text_add(lines, "UNVALIDATED: the script had no reference");
    if (json_flag(result, "provisional"))
        text_add(lines, ", provisional");
    if (choice->loss > 0)
        text_format(lines, ", %.1f%% %s than the best", 100 * choice->loss, objective_worse(objective_of(result)));
    text_format(lines, "\n  plan %s, tuned %s by tune %s, NVRTC %s, driver %s", json_string(entry, "plan_key", ""),
                json_string(provenance, "date", ""), json_string(provenance, "tunefork", ""),
                json_string(provenance, "nvrtc", ""), json_string(provenance, "driver", ""));
    text_free(&what);
    arena_free(&arena);
}

void catalogue_describe(Catalogue *catalogue, const char *margin, Text *output) {
    Arena *arena = &catalogue->arena;
    const Space *space = catalogue->request->space;
    Text lines = {0};
    text_format(&lines, "Generated by tune %s from %s (task %s). Do not edit.\n", install_version(),
                spelling_comment(arena, path_name(space->path)), spelling_comment(arena, space->name));
    if (catalogue->nvrtc)
        text_format(&lines, "Compiled here with NVRTC %s.\n", catalogue->nvrtc);
    for (size_t i = 0; i < catalogue->count; i++)
        describe_choice(&catalogue->choices[i], &lines);
    for (char *rest = lines.data, *line; (line = strsep(&rest, "\n"));)
        text_format(output, "%s%s%s\n", margin, *line ? " " : "", spelling_comment(arena, line));
    text_free(&lines);
}
