#include "export/package.h"

#include <stdlib.h>
#include <string.h>

#include "base/install.h"
#include "compile/build.h"
#include "export/cover.h"
#include "export/spelling.h"
#include "script/stored.h"

/* A variant waiting for its compiles. */
typedef struct {
    const Choice *choice;
    const ResultEntry *entry;
    Reach reach;
    size_t gpu;
    const Plan *plan;
    Build build;
} Pending;

typedef struct {
    Package *package;
    Arena *arena;
    Pending *pending;
    size_t count, capacity;
    DigestMap unit_numbers;
} Packing;

static bool same_tensors(const Problem *left, const Problem *right) {
    bool same = left->tensor_count == right->tensor_count;
    for (size_t i = 0; same && i < left->tensor_count; i++)
        same = text_equal(left->tensors[i].name, right->tensors[i].name) &&
               left->tensors[i].type == right->tensors[i].type && left->tensors[i].role == right->tensors[i].role;
    return same;
}

static bool is_declared(const Space *space, const ResultEntry *general) {
    ResultEntry declared = result_entry(space->general);
    return general && text_equal(general->family, declared.family) &&
           cJSON_Compare(general->config, declared.config, true);
}

/* A failure counts even at a shape that is not being exported. */
static const Result *find_refutation(const Space *space, const Choice *choice) {
    for (size_t i = 0; i < choice->winners->count; i++) {
        const Result *result = choice->winners->results[i];
        if (is_declared(space, result->general) && !result_entry_stands(result->general))
            return result;
    }
    return NULL;
}

/* Sets `*validated` if the choice's result vouches for today's general variant. Vetting is what runs it at odd sizes.
 */
static bool add_general(Packing *packing, const Choice *choice, size_t gpu, DigestMap *seen, bool *validated,
                        Error *error) {
    ExportSet *set = &packing->package->set;
    const ResultEntry *entry = choice->result->general;
    Plan *plan = arena_new(packing->arena, 1, sizeof *plan);
    if (!is_declared(set->request->space, entry) || !choice->result->validated || !entry->vetted)
        return true;
    const char *staleness = NULL;
    if (!stored_plan(choice->instance, entry->json, packing->arena, plan, error) ||
        !staleness_find(&set->compiler, choice->instance, choice->result, entry, plan, &staleness, error))
        return false;
    /* An edit may leave the plan at the tuned shape as it was, and change those at all others. */
    if (staleness || !digest_equal(entry->trace_key, trace_key_of_general(choice->instance)))
        return true;
    Reach reach = {.is_general = true};
    if (!reach_find(&reach, choice->instance, entry, plan, error))
        return error_wrap(error, "the general variant cannot be followed to other shapes");
    Digest key = json_digest(json_push(set->documents, reach.trace));
    size_t precision = 0;
    *validated = true;
    if (digest_map_get(seen, key, &precision) && precision_serves((Precision)precision, choice->instance->precision))
        return true;
    digest_map_put(seen, key, choice->instance->precision);
    ARRAY_PUSH(packing->pending, packing->count, packing->capacity,
               (Pending){.choice = choice, .entry = entry, .reach = reach, .gpu = gpu, .plan = plan});
    return true;
}

/* The strictest class goes first, so that its trace also stands for the looser ones. */
static bool add_generals(Packing *packing, size_t first, size_t end, size_t gpu, Error *error) {
    ExportSet *set = &packing->package->set;
    const Choice *choices = set->choices;
    const Result *refutation = find_refutation(set->request->space, &choices[first]);
    SCOPED(digest_map_free) DigestMap seen = {0};
    bool healthy = true, validated = false;
    for (size_t rank = 0; rank < PRECISION_COUNT && !refutation; rank++)
        for (size_t i = first; i < end && healthy; i++)
            if (choices[i].instance->precision == precisions_strictest_first[rank])
                healthy = add_general(packing, &choices[i], gpu, &seen, &validated, error);
    const char *gpu_name = choices[first].instance->device.name;
    if (refutation)
        warn_user("only tuned shapes will run on %s: the general variant failed at shape %s: %s", gpu_name,
                  refutation->shape, refutation->general->trial.detail);
    else if (healthy && !validated)
        warn_user("only tuned shapes will run on %s: today's general variant has not been validated; run: %s", gpu_name,
                  export_set_command(set, &choices[first]));
    return healthy;
}

static bool add_variant(Packing *packing, const Choice *choice, const ResultEntry *entry, const Plan *plan, size_t gpu,
                        Error *error) {
    Reach reach = {0};
    if (choice->piece)
        reach = (Reach){.dimension = choice->piece->sizes.dimension,
                        .sizes = {choice->piece->sizes.low, choice->piece->sizes.high}};
    if (!reach_find(&reach, choice->instance, entry, plan, error))
        return false;
    if (reach.trace)
        json_push(packing->package->set.documents, reach.trace);
    ARRAY_PUSH(packing->pending, packing->count, packing->capacity,
               (Pending){.choice = choice, .entry = entry, .reach = reach, .gpu = gpu, .plan = plan});
    return true;
}

/* A generated plan is for one number of multiprocessors, so smaller cards get the best that the guest beat. */
static bool add_tuned(Packing *packing, const Choice *choice, size_t gpu, Error *error) {
    ExportSet *set = &packing->package->set;
    const ResultEntry *beaten = export_set_beaten(set, choice);
    Plan *plan = arena_new(packing->arena, 1, sizeof *plan);
    const char *staleness = NULL;
    return add_variant(packing, choice, choice->entry, &choice->plan, gpu, error) &&
           (!beaten ||
            (stored_plan(choice->instance, beaten->json, packing->arena, plan, error) &&
             staleness_find(&set->compiler, choice->instance, choice->result, beaten, plan, &staleness, error) &&
             (staleness || add_variant(packing, choice, beaten, plan, gpu, error))));
}

/* A launch takes the first variant that fits. So the loosest class, which is the fastest, goes first, and in each class
 * the winners of single shapes go before the pieces of ranges. */
static bool add_gpu(Packing *packing, size_t first, size_t end, Error *error) {
    Package *package = packing->package;
    const Choice *choices = package->set.choices;
    size_t gpu = package->tables.rows[TABLE_GPUS].count;
    launch_tables_add_gpu(&package->tables, &choices[first].instance->device);
    for (const Choice *choice = choices + first; choice < choices + end; choice++)
        if (!same_tensors(package->problem, &choice->instance->problem))
            return error_set(error, STATUS_BAD_INPUT,
                             "shapes %s and %s have different tensors; export them apart, with --shape",
                             choices[0].instance->shape.name, choice->instance->shape.name);
    for (size_t rank = PRECISION_COUNT; rank-- > 0;)
        for (int are_pieces = 0; are_pieces < 2; are_pieces++)
            for (const Choice *choice = choices + first; choice < choices + end; choice++)
                if (choice->instance->precision == precisions_strictest_first[rank] &&
                    (choice->piece != NULL) == are_pieces && !add_tuned(packing, choice, gpu, error))
                    return false;
    return !package->set.request->space->general || add_generals(packing, first, end, gpu, error);
}

static bool pack_unit(Packing *packing, const Pending *pending, size_t index, size_t *number, Error *error) {
    Package *package = packing->package;
    const Unit *unit = &pending->plan->units[index];
    const Device *device = &pending->choice->instance->device;
    SCOPED(json_free) cJSON *encoded = unit_encode(unit);
    Digest key = digest_add(json_digest(encoded), device_target(device).text);
    if (digest_map_get(&packing->unit_numbers, key, number))
        return true;
    Binary *binary = arena_new(packing->arena, 1, sizeof *binary);
    *number = package->unit_count;
    digest_map_put(&packing->unit_numbers, key, *number);
    ARRAY_PUSH(package->units, package->unit_count, package->unit_capacity, (PackedUnit){unit, device, binary});
    if (!binary_read(pending->build.units[index]->path, true, packing->arena, binary, error))
        return false;
    int64_t nvcc_needs = binary->compiler ? 1000 * strtoll(binary->compiler + strlen("nvcc "), NULL, 10) : 0;
    package->driver_version = nvcc_needs > package->driver_version ? nvcc_needs : package->driver_version;
    return true;
}

/* An entry without a key of its binaries is from a file of version 1, where the compiler's version stands for it. */
static bool check_binaries(Package *package, const Pending *pending, const char *description, bool *same,
                           Error *error) {
    ExportSet *set = &package->set;
    const char *tuned_with = pending->choice->result->provenance.nvrtc;
    Digest validated = pending->entry->binary_key;
    bool same_compiler = text_equal(tuned_with, set->nvrtc);
    *same = digest_is_set(validated) ? digest_equal(validated, pending->build.binary_key) : same_compiler;
    if (*same)
        return true;
    const char *what =
        arena_format(&set->arena, "the binaries of '%s' for %s are not those that were validated: %s", description,
                     pending->choice->instance->device.name,
                     same_compiler ? "they compile differently here"
                                   : arena_format(&set->arena, "NVRTC was %s and is %s", tuned_with, set->nvrtc));
    if (!set->request->allow_other_binaries)
        return error_set(error, STATUS_BAD_INPUT,
                         "%s. Export with the toolkit that tuned them, pass --allow-other-binaries, or run: %s%s", what,
                         export_set_command(set, pending->choice), same_compiler ? " --retime" : "");
    warn_user("%s; they are exported, marked as unvalidated", what);
    text_format(&package->other_binaries, "UNVALIDATED: %s.\n", spelling_comment(&set->arena, what));
    return true;
}

static bool pack_variant(Packing *packing, Pending *pending, Error *error) {
    const Instance *instance = pending->choice->instance;
    const char *description =
        arena_format(packing->arena, "%s, %s: %s",
                     pending->reach.is_general ? "general" : export_set_label(pending->choice, packing->arena),
                     precision_names[instance->precision], pending->entry->family);
    if (!build_check(&pending->build) || pending->build.trial.outcome != OUTCOME_TIMED)
        return error_set(error, STATUS_ENVIRONMENT, "%s does not build here: %s", description,
                         pending->build.trial.detail);
    bool same_binaries = false;
    if (!check_binaries(packing->package, pending, description, &same_binaries, error))
        return false;
    Choice *choices = packing->package->set.choices;
    choices[pending->choice - choices].other_binaries |= !same_binaries && !pending->reach.is_general;
    if (!same_binaries || !pending->choice->result->validated)
        description = arena_format(packing->arena, "%s (unvalidated)", description);
    size_t *units = arena_new(packing->arena, pending->plan->unit_count, sizeof *units);
    const Binary **binaries = arena_new(packing->arena, pending->plan->unit_count, sizeof(Binary *));
    for (size_t i = 0; i < pending->plan->unit_count; i++) {
        if (!pack_unit(packing, pending, i, &units[i], error))
            return false;
        binaries[i] = packing->package->units[units[i]].binary;
    }
    cJSON *sizes = json_push(packing->package->set.documents, cJSON_Parse(instance->shape.sizes));
    packing->package->sizes = sizes;
    launch_tables_add_variant(&packing->package->tables,
                              &(LaunchVariant){description, pending->gpu, &instance->device, instance->precision, sizes,
                                               &instance->problem, pending->plan, &pending->reach, units, binaries});
    return true;
}

/* A cubin runs on every driver of its compiler's major version, and the launchers need CUDA 12. */
static void note_compiler(Package *package, const char *version) {
    enum { OLDEST_MAJOR = 12 };
    int64_t major = strtoll(version, NULL, 10);
    package->set.nvrtc = arena_string(&package->set.arena, version);
    package->driver_version = 1000 * (major > OLDEST_MAJOR ? major : OLDEST_MAJOR);
}

static bool compile_all(Packing *packing, Error *error) {
    Compiler *compiler = compiler_create(packing->package->set.request->compiler, error);
    if (!compiler)
        return false;
    note_compiler(packing->package, compiler_version(compiler));
    for (Pending *pending = packing->pending; pending < packing->pending + packing->count; pending++) {
        pending->build.plan = *pending->plan;
        build_start(&pending->build, compiler, &pending->choice->instance->device, true);
    }
    bool done = compiler_drain(compiler, error);
    for (size_t i = 0; i < packing->count; i++) {
        done = done && pack_variant(packing, &packing->pending[i], error);
        build_release(&packing->pending[i].build);
    }
    compiler_free(compiler);
    return done;
}

bool package_open(Package *package, const ExportRequest *request, Error *error) {
    *package = (Package){0};
    ExportSet *set = &package->set;
    if (!export_set_open(set, request, error) || !cover_apply(set, error))
        return false;
    package->problem = &set->choices[0].instance->problem;
    Packing packing = {.package = package, .arena = &set->arena};
    bool done = true;
    for (size_t first = 0; done && first < set->count; first = export_set_gpu_end(set, first))
        done = add_gpu(&packing, first, export_set_gpu_end(set, first), error);
    done = done && compile_all(&packing, error);
    free(packing.pending);
    digest_map_free(&packing.unit_numbers);
    return done;
}

void package_free(Package *package) {
    launch_tables_free(&package->tables);
    free(package->units);
    text_free(&package->other_binaries);
    export_set_free(&package->set);
    *package = (Package){0};
}

void package_describe(Package *package, const char *margin, Text *output) {
    Arena *arena = &package->set.arena;
    export_set_describe(&package->set, margin, output);
    const char *nvcc = "";
    for (size_t i = 0; i < package->unit_count; i++)
        if (package->units[i].binary->compiler)
            nvcc = arena_format(arena, "What NVRTC refuses was compiled by %s.\n", package->units[i].binary->compiler);
    char *rest = arena_format(arena, "\n%s%sThe cubins need a driver for CUDA %d.0 or later.", nvcc,
                              text_string(&package->other_binaries), (int)(package->driver_version / 1000));
    for (char *line; (line = strsep(&rest, "\n"));)
        text_format(output, "%s%s%s\n", margin, *line ? " " : "", line);
}

/* As they end the struct in runtime/tables.h. */
static void write_counts(const Package *package, Text *output) {
    const LaunchTables *tables = &package->tables;
    const Rows *rows = tables->rows;
    const size_t counts[] = {PRECISION_COUNT,
                             rows[TABLE_GPUS].count,
                             package->unit_count,
                             rows[TABLE_SYMBOLS].count,
                             rows[TABLE_VARIANTS].count,
                             rows[TABLE_STEPS].count,
                             rows[TABLE_ARGUMENTS].count,
                             rows[TABLE_MAPS].count,
                             json_count(package->sizes),
                             package->problem->tensor_count,
                             tables->most_nodes,
                             tables->most_arguments,
                             tables->most_maps};
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        text_format(output, "%s%zu", i ? ", " : "", counts[i]);
}

void package_expand(Package *package, const char *file, HoleFiller *fill, void *context, Text *output) {
    Arena *arena = &package->set.arena;
    const char *name = package->set.request->name;
    for (const char *at = install_embedded(file); *at;) {
        size_t length = *at == '@' ? strspn(at + 1, "abcdefghijklmnopqrstuvwxyzNAME_") : 0;
        if (!length || at[1 + length] != '@') {
            text_add_bytes(output, at++, 1);
            continue;
        }
        const char *hole = arena_slice(arena, at + 1, length);
        at += length + 2;
        if (text_equal(hole, "name") || text_equal(hole, "NAME"))
            text_add(output, *hole == 'n' ? name : spelling_macro(arena, name));
        else if (text_equal(hole, "driver_version"))
            text_format(output, "%d", (int)package->driver_version);
        else if (text_equal(hole, "counts"))
            write_counts(package, output);
        else
            fill(package, hole, context, output);
    }
}
