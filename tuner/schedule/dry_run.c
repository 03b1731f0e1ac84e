#include "schedule/dry_run.h"

#include <stdlib.h>

#include "compile/build.h"

/* Enough plans to meet a mistake in most branches of a plan function, in a few milliseconds. */
enum { PLANNED_PER_FAMILY = 16 };

static void encode_size(cJSON *json, DomainSize size) {
    json_set_number(json, "total", size.total);
    json_set_number(json, "allowed", size.allowed);
    json_set_bool(json, "exact", size.exact);
}

static void count_families(Instance *instance, cJSON *dry_run) {
    DomainSize sum = {.exact = true};
    cJSON *families = cJSON_CreateArray();
    for (size_t i = 0; i < instance->space->family_count; i++) {
        DomainSize size = domain_size(instance->domains[i]);
        sum = (DomainSize){sum.total + size.total, sum.allowed + size.allowed, sum.exact && size.exact};
        cJSON *family = json_push(families, cJSON_CreateObject());
        json_set_string(family, "name", instance->space->families[i].name);
        encode_size(family, size);
    }
    encode_size(dry_run, sum);
    json_set(dry_run, "families", families);
}

/* The starts, then up to `rounds` samples of each family, all distinct. */
static Config *choose_configs(Instance *instance, size_t rounds, size_t *count) {
    size_t family_count = instance->space->family_count, capacity = 0;
    Config *configs = NULL;
    SCOPED(digest_map_free) DigestMap seen = {0};
    Random random = {0};
    *count = 0;
    for (size_t i = 0; i < instance->start_count + rounds * family_count; i++) {
        Config config;
        if (i < instance->start_count)
            config = instance->starts[i];
        else if (space_is_guest(instance->space, i % family_count) ||
                 !domain_sample(instance->domains[i % family_count], &random, &config))
            continue;
        if (digest_map_enrol(&seen, config_digest(&config), &(size_t){0}))
            ARRAY_PUSH(configs, *count, capacity, config);
    }
    return configs;
}

static cJSON *describe_build(Build *build, cJSON *compiled) {
    cJSON *json = json_push(compiled, cJSON_CreateObject());
    build_check(build);
    Trial *trial = &build->trial;
    json_set_string(json, "outcome", trial->outcome == OUTCOME_TIMED ? "compiled" : outcome_names[trial->outcome]);
    json_set_string(json, "detail", trial->detail);
    json_set_string(json, "warnings", trial->warnings);
    json_set_integer(json, "registers", trial->resources.registers);
    json_set_integer(json, "spill_bytes", trial->resources.spill_bytes);
    json_set_integer(json, "shared_bytes", trial->resources.shared_bytes);
    if (build_nvcc_version(build))
        json_set_string(json, "compiler", build_nvcc_version(build));
    json_set_rounded(json, "compile_s", build->compile_s, 2);
    return json;
}

/* The reference and baselines are listed only when they fail. */
static bool compile_fixed_plans(Instance *instance, Compiler *compiler, cJSON *compiled, Error *error) {
    if (!instance_lower_reference(instance, error) || !instance_lower_baselines(instance, error))
        return false;
    size_t count = instance->problem.has_reference + instance->baseline_count;
    SCOPED(memory_free) Build *builds = memory_new(count, sizeof *builds);
    for (size_t i = 0; i < count; i++) {
        builds[i].plan = i < instance->baseline_count ? instance->baselines[i] : instance->problem.reference;
        build_start(&builds[i], compiler, &instance->device, true);
    }
    bool drained = compiler_drain(compiler, error);
    for (size_t i = 0; i < count; i++) {
        if (drained && build_check(&builds[i]) && builds[i].trial.outcome != OUTCOME_TIMED)
            json_set_string(describe_build(&builds[i], compiled), "family",
                            i < instance->baseline_count ? "(baseline)" : "(reference)");
        build_release(&builds[i]);
    }
    return drained;
}

static bool try_configs(Instance *instance, Compiler *compiler, size_t compile_count, cJSON *compiled, Error *error) {
    size_t count = 0, started = 0, compiling = 0;
    Config *configs = choose_configs(instance, PLANNED_PER_FAMILY + 4 * compile_count, &count);
    SCOPED(memory_free) Build *builds = memory_new(count, sizeof *builds);
    bool done = instance_check(instance, error);
    for (size_t i = 0; done && i < count; i++) {
        /* A generated plan has no branch of the script's to try, and a large one takes seconds. */
        if (i >= instance->start_count && compiling >= compile_count &&
            (instance->space->is_template || instance->space->families[configs[i].family].is_generated))
            continue;
        done = instance_plan(instance, &configs[i], &builds[i].arena, &builds[i].plan, error);
        if (done && compiling < compile_count) {
            build_start(&builds[started++], compiler, &instance->device, false);
            compiling += !builds[i].finished;
        } else {
            build_release(&builds[i]);
        }
    }
    done = done && (!compile_count || compile_fixed_plans(instance, compiler, compiled, error));
    for (size_t i = 0; i < started; i++) {
        if (done) {
            const Family *family = &instance->space->families[configs[i].family];
            cJSON *json = describe_build(&builds[i], compiled);
            json_set_string(json, "family", family->name);
            json_set(json, "config", config_encode(family, &configs[i]));
        }
        build_release(&builds[i]);
    }
    free(configs);
    return done;
}

static bool list_regions(Instance *instance, cJSON *dry_run, Error *error) {
    bool generates = false;
    for (size_t i = 0; i < instance->space->family_count; i++)
        generates |= instance->space->families[i].is_generated && !space_is_guest(instance->space, i);
    if (!generates)
        return true;
    SCOPED(json_free) cJSON *partition = instance_partition(instance, error);
    if (!partition)
        return false;
    json_merge(dry_run, partition);
    return true;
}

static cJSON *dry_run_one(Instance *instance, Compiler *compiler, size_t compile_count, Error *error) {
    cJSON *dry_run = cJSON_CreateObject();
    json_set_string(dry_run, "shape", instance->shape.name);
    json_set_string(dry_run, "precision", precision_names[instance->precision]);
    json_set_integer(dry_run, "arch", instance->device.arch);
    count_families(instance, dry_run);
    /* A stage that allows nothing only rules out the plans that call it. */
    if ((instance->space->is_stage || instance_require_configs(instance, error)) &&
        list_regions(instance, dry_run, error) &&
        try_configs(instance, compiler, compile_count, json_set(dry_run, "compiled", cJSON_CreateArray()), error))
        return dry_run;
    cJSON_Delete(dry_run);
    return NULL;
}

/* The first and the last problem of a stage are usually its extremes. */
static bool is_sampled(const Instance *task, size_t index) {
    bool earlier = false, later = false;
    for (size_t i = 0; i < task->stage_count; i++) {
        earlier |= i < index && task->stages[i]->space == task->stages[index]->space;
        later |= i > index && task->stages[i]->space == task->stages[index]->space;
    }
    return !earlier || !later;
}

cJSON *dry_run_instance(Instance *instance, Compiler *compiler, size_t compile_count, Error *error) {
    cJSON *dry_run = dry_run_one(instance, compiler, compile_count, error);
    /* Planning the task's samples has opened their stages. */
    cJSON *stages = dry_run && instance->stage_count ? json_set(dry_run, "stages", cJSON_CreateArray()) : NULL;
    for (size_t i = 0; stages && i < instance->stage_count; i++) {
        Instance *stage = instance->stages[i];
        /* A template has no branch of the script's to try, and `regions` lists all its problems. */
        if (stage->space->is_template && !is_sampled(instance, i))
            continue;
        cJSON *part = dry_run_one(stage, compiler, is_sampled(instance, i) ? compile_count : 0, error);
        if (!part) {
            cJSON_Delete(dry_run);
            return NULL;
        }
        if (stage->space->is_template)
            json_set_bool(part, "region", true);
        json_set_string(json_push(stages, part), "stage", stage->space->name);
    }
    return dry_run;
}

bool dry_run_enumerate(Instance *instance, cJSON *dry_run, Error *error) {
    int64_t visited = 0;
    Config config;
    for (size_t i = 0; i < instance->space->family_count; i++)
        for (bool more = domain_first(instance->domains[i], &config); more;
             more = domain_next(instance->domains[i], &config))
            visited++;
    json_set_integer(dry_run, "visited", visited);
    return instance_check(instance, error);
}

void dry_run_tally(const cJSON *dry_run, size_t *succeeded, size_t *failed) {
    JSON_EACH (variant, json_get(dry_run, "compiled")) {
        const char *outcome = json_string(variant, "outcome", "");
        *succeeded += text_equal(outcome, "compiled");
        *failed += !text_equal(outcome, "compiled") && !text_equal(outcome, outcome_names[OUTCOME_REJECTED]);
    }
    JSON_EACH (stage, json_get(dry_run, "stages"))
        dry_run_tally(stage, succeeded, failed);
}
