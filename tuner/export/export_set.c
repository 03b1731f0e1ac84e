#include "export/export_set.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/install.h"
#include "export/spelling.h"
#include "script/stored.h"

static const char *command_for(ExportSet *set, const char *shape, const char *precision) {
    const ExportRequest *request = set->request;
    return arena_format(&set->arena, "tune --space %s --gpu 0%s%s%s%s --out %s", request->script,
                        shape ? " --shape " : "", shape ? shape : "", precision ? " --precision " : "",
                        precision ? precision : "", request->folder);
}

const char *export_set_label(const Choice *choice, Arena *arena) {
    const Result *result = choice->result;
    const char *whole = choice->piece ? strstr(result->shape, result->stage) : NULL;
    return whole ? arena_format(arena, "%.*s%s%s", (int)(whole - result->shape), result->shape,
                                range_text(&choice->piece->sizes, arena), whole + strlen(result->stage))
                 : choice->instance->shape.name;
}

const char *export_set_command(ExportSet *set, const Choice *choice) {
    const char *cache = choice->result->cache, *timer = choice->result->timer;
    return arena_format(&set->arena, "%s%s%s%s",
                        command_for(set, choice->piece ? choice->result->shape : choice->instance->shape.name,
                                    precision_names[choice->instance->precision]),
                        text_equal(cache, "warm") ? " --cache warm" : "",
                        text_equal(timer, "events") ? " --timer events" : "",
                        choice->result->objective == OBJECTIVE_ENERGY ? " --objective energy" : "");
}

/* Of two results at one shape and precision, the one with the higher merit is exported. */
static size_t merit(const ExportRequest *request, const Result *result) {
    return 4U * (result->objective == request->objective) + 2U * text_equal(result->cache, request->cache) +
           text_equal(result->timer, request->timer);
}

static Digest workload_key(const Result *result) {
    return digest_add(digest_add(result->sizes_key, result->stage), precision_names[result->precision]);
}

static bool is_wanted(const ExportRequest *request, const DigestMap *shapes, const Result *result) {
    return (text_equal(result->stage, "main") || result->piece_count) &&
           (!shapes->count || digest_map_get(shapes, result->shape_key, NULL)) &&
           (request->precisions[result->precision] || !export_precision_count(request)) &&
           (!request->arch || result->provenance.device.arch == request->arch);
}

static bool is_allowed(const Space *space, const ResultEntry *entry) {
    int family = space_find_family(space, entry->family);
    return family < 0 || !space->excluded[family];
}

static bool is_generated(const Space *space, const ResultEntry *entry) {
    int family = space_find_family(space, entry->family);
    return family >= 0 && space->families[family].is_generated;
}

static const ResultEntry *best_allowed(const Space *space, const Result *result, bool only_own) {
    const ResultEntry *best = NULL;
    if (!only_own && is_allowed(space, result->winner))
        return result->winner;
    for (const ResultEntry *entry = result->families; entry < result->families + result->family_count; entry++)
        if (is_allowed(space, entry) && !(only_own && is_generated(space, entry)) &&
            (!best ||
             objective_cost(result->objective, &entry->trial) < objective_cost(result->objective, &best->trial)))
            best = entry;
    return best;
}

const ResultEntry *export_set_beaten(const ExportSet *set, const Choice *choice) {
    const Space *space = set->request->space;
    const ResultEntry *best = is_generated(space, choice->entry) && space_find_guest(space) >= 0
                                  ? best_allowed(space, choice->result, true)
                                  : NULL;
    return best && best->vetted && result_entry_stands(best) ? best : NULL;
}

/* Why a choice must not be exported, or NULL. */
static const char *find_objection(ExportSet *set, const Choice *choice, const Result *result) {
    if (result_staleness(result))
        return arena_format(&set->arena, "is stale: %s; run: %s", result_staleness(result),
                            export_set_command(set, choice));
    if (!result_entry_stands(choice->entry))
        return arena_format(&set->arena, "failed a later check: %s; mend the kernel and tune again",
                            choice->entry->trial.detail);
    if (choice->entry != result->winner && !choice->entry->vetted && is_generated(set->request->space, choice->entry))
        return arena_format(&set->arena, "is not %s, which was therefore not vetted; run: %s --family auto",
                            choice->entry->family, export_set_command(set, choice));
    return NULL;
}

static void warn_of_choice(ExportSet *set, const Choice *choice, const char *where) {
    const Result *result = choice->result;
    if (result->objective != set->request->objective)
        warn_user("%s was not tuned for %s, so its winner by %s is exported", where,
                  objective_names[set->request->objective], objective_names[result->objective]);
    if (!result->validated)
        warn_user("%s was tuned without a reference; it is exported, marked as unvalidated", where);
    if (result->provisional)
        warn_user("the run that tuned %s did not finish; its best so far is exported. To finish, run: %s", where,
                  export_set_command(set, choice));
    for (size_t i = 0; i < result->warning_count; i++)
        warn_user("%s: %s", where, result->warnings[i]);
}

/* Sets `*objection` if it must not be exported. `piece` is one of the result's, or NULL. */
static bool add_choice(ExportSet *set, Choice choice, Result *result, const char *where, const char **objection,
                       Error *error) {
    const ExportRequest *request = set->request;
    const Result *own = choice.piece ? choice.piece->result : result;
    choice.instance = stored_open(request->space, own, NULL, error);
    if (!choice.instance) {
        *objection = arena_format(&set->arena, "the script no longer takes: %s", error->message);
        return request->skip_stale ||
               error_wrap(error, "the winner at %s is of a shape that the script no longer takes", where);
    }
    choice.entry = best_allowed(request->space, own, false);
    ARRAY_PUSH(set->choices, set->count, set->capacity, choice);
    Choice *added = &set->choices[set->count - 1];
    if (!choice.entry)
        return error_set(error, STATUS_BAD_INPUT,
                         "no variant of that family is stored for %s; leave it out with --shape and --precision, or "
                         "run: %s",
                         where, export_set_command(set, added));
    /* The script has the last word on whether it is stale. */
    const char *staleness = NULL;
    if (!stored_plan(choice.instance, choice.entry->json, &set->arena, &added->plan, error) ||
        !(choice.piece
              ? staleness_of_piece(&set->compiler, choice.instance, choice.piece, &added->plan, &staleness, error)
              : staleness_find(&set->compiler, choice.instance, result, choice.entry, &added->plan, &staleness, error)))
        return false;
    /* A range is also withdrawn for what was found at sizes that are not planned here. */
    if (staleness || !choice.piece)
        result_set_staleness(result, staleness);
    *objection = find_objection(set, added, result);
    return !*objection || request->skip_stale ||
           error_set(error, STATUS_BAD_INPUT, "the winner of %s at %s %s", request->space->name, where, *objection);
}

/* A range is exported whole or not at all: each piece was validated for the sizes that the others leave it. */
static bool add_result(ExportSet *set, const Winners *winners, StorePaths paths, Result *result, Error *error) {
    const char *objection = NULL,
               *where = arena_format(&set->arena, "shape %s, %s on %s", result->shape,
                                     precision_names[result->precision], result->provenance.device.name);
    size_t first = set->count;
    for (size_t i = 0; !objection && (i == 0 || i < result->piece_count); i++) {
        Choice choice = {winners, paths.journal, result, .piece = result->piece_count ? &result->pieces[i] : NULL};
        if (!add_choice(set, choice, result, where, &objection, error))
            return false;
    }
    if (objection)
        warn_user("leaving out the winner at %s, which %s", where, objection);
    else
        warn_of_choice(set, &set->choices[first], where);
    while (objection && set->count > first)
        instance_close(set->choices[--set->count].instance);
    return true;
}

static bool add_gpu(ExportSet *set, Winners *winners, StorePaths paths, Error *error) {
    const ExportRequest *request = set->request;
    SCOPED(digest_map_free) DigestMap shapes = {0}, merits = {0};
    bool added = store_load(winners, paths, error);
    for (size_t i = 0; i < request->shape_count; i++) {
        digest_map_put(&shapes, shape_key(&request->shapes[i]), 0);
        /* The result at a range's largest size vouches for the general variant. */
        digest_map_put(&shapes, result_sizes_key(request->shapes[i].sizes), 0);
    }
    for (size_t i = 0, highest = 0; i < winners->count; i++) {
        const Result *result = winners->results[i];
        if (!digest_map_get(&merits, workload_key(result), &highest) || merit(request, result) > highest)
            digest_map_put(&merits, workload_key(result), merit(request, result));
    }
    for (size_t i = 0, highest = 0; added && i < winners->count; i++) {
        Result *result = winners->results[i];
        digest_map_get(&merits, workload_key(result), &highest);
        if (merit(request, result) == highest && is_wanted(request, &shapes, result) &&
            stored_fits(request->space, result))
            added = add_result(set, winners, paths, result, error);
    }
    return added;
}

/* NULL and -1 stand for any shape and any precision. */
static bool require(ExportSet *set, const Shape *shape, int precision, Error *error) {
    Digest key = shape ? shape_key(shape) : (Digest){0};
    for (size_t i = 0; i < set->count; i++)
        if ((!shape || digest_equal(set->choices[i].result->shape_key, key)) &&
            (precision < 0 || (int)set->choices[i].instance->precision == precision))
            return true;
    const ExportRequest *request = set->request;
    const char *class = precision < 0 ? NULL : precision_names[precision];
    return error_set(error, STATUS_BAD_INPUT, "%s has no winner of %s%s%s%s%s%s; run: %s", request->folder,
                     request->space->name, shape ? " at shape " : "", shape ? shape->name : "", class ? " in " : "",
                     class ? class : "", request->arch ? " for that architecture" : "",
                     command_for(set, shape ? shape->name : NULL, class));
}

static bool require_all(ExportSet *set, Error *error) {
    const ExportRequest *request = set->request;
    for (size_t i = 0; i < request->shape_count || i == 0; i++)
        for (int precision = -1; precision < PRECISION_COUNT; precision++)
            if ((precision < 0 ? !export_precision_count(request) : request->precisions[precision]) &&
                !require(set, request->shape_count ? &request->shapes[i] : NULL, precision, error))
                return false;
    return true;
}

bool export_set_open(ExportSet *set, const ExportRequest *request, Error *error) {
    *set = (ExportSet){.request = request, .compiler.settings = request->compiler, .documents = cJSON_CreateArray()};
    StorePaths *paths = store_find(&set->arena, request->folder, request->space->name, &set->gpu_count);
    set->gpus = arena_new(&set->arena, set->gpu_count, sizeof(Winners));
    for (size_t i = 0; i < set->gpu_count; i++)
        if (!add_gpu(set, &set->gpus[i], paths[i], error))
            return false;
    return require_all(set, error);
}

void export_set_free(ExportSet *set) {
    for (size_t i = 0; i < set->count; i++)
        instance_close(set->choices[i].instance);
    for (size_t i = 0; i < set->gpu_count; i++)
        winners_free(&set->gpus[i]);
    compiler_free(set->compiler.compiler);
    free(set->choices);
    cJSON_Delete(set->documents);
    arena_free(&set->arena);
    *set = (ExportSet){0};
}

bool export_set_drop_pieces(ExportSet *set, Error *error) {
    size_t kept = 0;
    for (size_t i = 0; i < set->count; i++) {
        const Choice *choice = &set->choices[i];
        if (choice->piece == choice->result->pieces && choice->piece)
            warn_user("leaving out the range %s: only the formats c, cuda and torch dispatch", choice->result->shape);
        if (choice->piece)
            instance_close(choice->instance);
        else
            set->choices[kept++] = *choice;
    }
    set->count = kept;
    return kept || error_set(error, STATUS_BAD_INPUT, "%s has only ranges of %s", set->request->folder,
                             set->request->space->name);
}

size_t export_set_gpu_end(const ExportSet *set, size_t first) {
    size_t end = first;
    while (end < set->count && set->choices[end].winners == set->choices[first].winners)
        end++;
    return end;
}

static void describe_choice(const Choice *choice, Text *lines) {
    const ResultEntry *entry = choice->entry;
    const Result *result = choice->result;
    const Provenance *provenance = &result->provenance;
    SCOPED(arena_free) Arena arena = {0};
    SCOPED(text_free) Text what = {0};
    text_format(&what, "%s, %s, %s: %s ", choice->instance->device.name, export_set_label(choice, &arena),
                precision_names[result->precision], entry->family);
    config_describe(&what, entry->config);
    text_format(lines, "\n%s\n  %s%s%s (%s cache, %s), ", spelling_comment(&arena, what.data),
                label_span(entry->trial.timing.span_ns).text, choice->piece ? " at " : "",
                choice->piece ? choice->instance->shape.name : "", result->cache, result->timer);
    if (result->objective == OBJECTIVE_ENERGY)
        text_format(lines, "chosen for its energy of %s, ", energy_label(entry->trial.energy.median_nj).text);
    if (!result->validated)
        text_add(lines, "UNVALIDATED: the script had no reference");
    else if (choice->other_binaries)
        text_add(lines, "UNVALIDATED: these binaries are not the ones that were checked");
    else
        text_format(lines, "relative error %.2g", fmax(entry->trial.error, 0));
    text_add(lines, result_entry_caveat(entry).text);
    if (result->provisional)
        text_add(lines, ", provisional");
    if (choice->loss > 0)
        text_format(lines, ", %.1f%% %s than the best", 100 * choice->loss, objective_worse(result->objective));
    text_format(lines, "\n  plan %s, tuned %s by tune %s, NVRTC %s, driver %s", digest_text(entry->plan_key).text,
                provenance->date, provenance->tunefork, provenance->nvrtc, provenance->driver);
    for (size_t i = 0; i < result->warning_count && (!choice->piece || choice->piece == result->pieces); i++)
        text_format(lines, "\n  warning: %s", result->warnings[i]);
}

void export_set_describe(ExportSet *set, const char *margin, Text *output) {
    Arena *arena = &set->arena;
    const Space *space = set->request->space;
    SCOPED(text_free) Text lines = {0};
    text_format(&lines, "Generated by tune %s from %s (task %s). Do not edit.\n", install_version(),
                spelling_comment(arena, path_name(space->path)), spelling_comment(arena, space->name));
    if (set->nvrtc)
        text_format(&lines, "Compiled here with NVRTC %s.\n", set->nvrtc);
    for (size_t i = 0; i < set->count; i++)
        describe_choice(&set->choices[i], &lines);
    for (char *rest = lines.data, *line; (line = strsep(&rest, "\n"));)
        text_format(output, "%s%s%s\n", margin, *line ? " " : "", spelling_comment(arena, line));
}
