#include "schedule/tuning.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/install.h"
#include "schedule/interrupt.h"
#include "schedule/range/range_job.h"

static cJSON *describe_run(const TuningRun *run) {
    const TuningSettings *settings = run->settings;
    cJSON *json = cJSON_CreateObject();
    json_set_string(json, "date", clock_timestamp().text);
    json_set_string(json, "tunefork", install_version());
    json_merge(json, run->clients[0].greeting);
    cJSON_DeleteItemFromObjectCaseSensitive(json, "device_count");
    cJSON_DeleteItemFromObjectCaseSensitive(json, "no_energy");
    json_set_string(json, "nvrtc", compiler_version(run->workers->compiler));
    json_set_string(json, "space", path_name(run->space->path));
    json_set_digest(json, "script", run->space->digest);
    json_set_integer(json, "seed", (int64_t)settings->seed);
    if (settings->shard.count > 1)
        json_set_integers(json, "shard", (const int64_t[]){settings->shard.index, settings->shard.count}, 2);
    return json;
}

/* A stored file that cannot be read stops the run before anything is written. */
static bool open_store(TuningRun *run, Arena *arena, Error *error) {
    const char *gpu = run->clients[0].device.name, *name = run->space->name, *folder = run->settings->folder;
    if (!store_open(&run->store, store_paths(arena, folder, gpu, name), name, gpu, error))
        return false;
    const char *script = path_resolve(arena, run->space->path), *home = path_resolve(arena, folder);
    if (script && home)
        json_set_string(run->provenance, "space_path", path_relative(arena, home, script));
    SCOPED(json_free) cJSON *record = cJSON_CreateObject();
    json_set_string(record, "record", "run");
    json_merge(record, run->provenance);
    return journal_append(&run->store.journal, record, NULL, error);
}

/* A weight that only a later shape uses, or that fits only the first, should not be found out after a search. */
static bool check_weights(const TuningRun *run, Error *error) {
    const TuningSettings *settings = run->settings;
    bool sound = true;
    for (size_t i = 0; sound && run->space->weights && i < settings->workload_count; i++) {
        const Workload *workload = &settings->workloads[i];
        Instance *instance = instance_open(run->space, &workload->shape, workload->precision, &run->clients[0].device,
                                           WHOLE_SPACE, error);
        sound = instance != NULL;
        instance_close(instance);
    }
    return sound;
}

static bool tune_gpu_model(TuningRun *run, Error *error) {
    const TuningSettings *settings = run->settings;
    SCOPED(arena_free) Arena arena = {0};
    run->related = related_trials_create(&run->store.index, settings->warm_start_folders, settings->warm_start_count);
    run->provenance = describe_run(run);
    bool done = check_weights(run, error) && open_store(run, &arena, error);
    for (size_t i = 0; done && !interrupt_requested() && i < settings->workload_count; i++)
        done = (settings->workloads[i].shape.range.dimension ? range_job_run : job_run)(run, &settings->workloads[i],
                                                                                        error);
    related_trials_free(run->related);
    digest_map_free(&run->allowances);
    Error later;
    done = store_close(&run->store, done ? error : &later) && done;
    cJSON_Delete(run->provenance);
    return done;
}

static bool check_objective(const Workers *workers, Objective objective, Error *error) {
    for (size_t i = 0; objective == OBJECTIVE_ENERGY && i < workers->client_count; i++) {
        const char *obstacle = json_string(workers->clients[i].greeting, "no_energy", NULL);
        if (obstacle)
            return error_set(error, STATUS_ENVIRONMENT,
                             "GPU %d cannot measure energy: %s; leave out --objective energy to tune by time",
                             workers->clients[i].settings.index, obstacle);
    }
    return true;
}

bool tuning_run(Workers *workers, Space *space, const TuningSettings *settings, Error *error) {
    if (!check_objective(workers, settings->objective, error))
        return false;
    TuningRun run = {.workers = workers, .space = space, .settings = settings};
    for (size_t first = 0; first < workers->client_count; first += workers_gpus_alike(workers, first))
        run.searches_left += settings->workload_count;
    size_t search_count = run.searches_left;
    for (size_t first = 0; first < workers->client_count && !interrupt_requested(); first += run.client_count) {
        run.clients = &workers->clients[first];
        run.client_count = workers_gpus_alike(workers, first);
        if (!tune_gpu_model(&run, error))
            return false;
    }
    if (interrupt_requested())
        return interrupt_fail(error);
    return !run.empty_count ||
           error_set(error, STATUS_NO_RESULT,
                     "no variant of %s was valid in %zu of %zu searches; earlier winners are untouched", space->name,
                     run.empty_count, search_count);
}

bool tuning_check_script(Space *space, const TuningSettings *settings, Error *error) {
    Device device;
    bool sound = device_typical("sm_90", &device, error);
    for (size_t i = 0; sound && i < settings->workload_count; i++) {
        const Workload *workload = &settings->workloads[i];
        Instance *instance = instance_open(space, &workload->shape, workload->precision, &device, WHOLE_SPACE, error);
        sound = instance && job_check(instance, settings, error);
        for (size_t j = 0; sound && j < instance->start_count; j++) {
            SCOPED(arena_free) Arena arena = {0};
            Plan plan;
            sound = instance_plan(instance, &instance->starts[j], &arena, &plan, error);
        }
        instance_close(instance);
    }
    return sound;
}
