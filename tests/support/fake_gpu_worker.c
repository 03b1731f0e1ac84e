/* Speaks gpu/protocol.h with no GPU, so that the supervisor can be tested anywhere. A plan's first step says what to
 * pretend: its first scalar argument is the span in nanoseconds, and its second, if any, is an Act. Baselines take
 * 1000 ns. The environment changes the rest:
 *
 *   FAKE_GPUS=sm_90,sm_80:NAME  the devices: each an architecture, and perhaps a name; empty for none; default sm_90
 *   FAKE_SPANS=hash             any plan, baselines too, gets a span from its hash, 1.25 to 5 times its floor plus 2 us
 *   FAKE_SPANS=steps            every step pretends: spans add up, and the first Act counts. Outside a stage's own
 *                               problem a step takes a nanosecond longer for each byte of dynamic shared memory
 *   FAKE_SCALE=1.5              multiplies every span; a list gives each device its own factor
 *   FAKE_NOISE=0.02             the relative deviation of a sample; samples are taken by the real stopping rules
 *   FAKE_SEED=7                 of that noise
 *   FAKE_MEASURE_MS=20          how long each measurement, and each finalist, takes
 *   FAKE_FINALIST_MS=300        how long each finalist takes instead
 *   FAKE_LOG=FILE               gets a line for each start, request and hang: "EVENT gpu=INDEX pid=PROCESS span=NS"
 *   FAKE_TROUBLE=WHAT,EVENT,N   the device's own trouble, at an EVENT (a start, a request, or a sanitizer's "report")
 * after a worker has seen N (default 0) of them: silence, memory, death, garbage or zero FAKE_LAST_WORDS=TEXT what it
 * prints before it reports a fault FAKE_WARNING=TEXT           the audit's warning about the task FAKE_CONDITIONS=JSON
 * the finals' conditions FAKE_EXCLUSIVE=FILE         only the worker that has locked this file can start
 *   FAKE_NO_ENERGY=TEXT         why energy cannot be measured
 *   FAKE_POWER_W=100            what a plan draws, plus a watt for each byte of its first step's dynamic shared memory
 *
 * A plan's counters say that it read a byte from DRAM for each nanosecond of its span. */
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/child.h"
#include "base/file.h"
#include "base/random.h"
#include "fake_pretence.h"
#include "gpu/protocol.h"
#include "model/binary.h"
#include "model/device.h"
#include "model/objective.h"
#include "model/problem.h"

#define BROKEN_MARK "fake_device_is_broken"
#define WAIT_MARK "fake_gpu_waits"
enum { HANG_S = 600, SANITIZER_STATUS = 99 };

static Channel channel = {.descriptor = CHANNEL_WORKER_DESCRIPTOR};
static Arena arena;
static Device device;
static size_t device_index;
static double traffic_bytes;
static bool is_stage, has_captured_inputs, skips_a_set;
static int exit_status;

static const char *setting(const char *name, const char *fallback) {
    const char *value = getenv(name);
    return value ? value : fallback;
}

/* This device's, where the variable is a list. */
static double numeric_setting(const char *name, const char *fallback) {
    size_t count = 0;
    char **parts = text_split(&arena, setting(name, fallback), ',', &count);
    return strtod(parts[device_index % count], NULL);
}

static void send_and_delete(cJSON *message) {
    channel_send(&channel, message);
    cJSON_Delete(message);
}

static _Noreturn void fail(const char *complaint, bool no_device) {
    cJSON *message = cJSON_CreateObject();
    json_set_string(message, "error", complaint);
    json_set_integer(message, "status", STATUS_ENVIRONMENT);
    json_set_bool(message, "no_device", no_device);
    send_and_delete(message);
    _exit(1);
}

static void enter(Phase phase, size_t entry) {
    cJSON *message = cJSON_CreateObject();
    json_set_string(message, "phase", phase_names[phase]);
    json_set_integer(message, "entry", (int64_t)entry);
    send_and_delete(message);
}

/* Logs an event and meets the trouble that is due at it. Returns whether spans are to be zero. */
static bool note_event(const char *event, double span_ns) {
    FILE *log = getenv("FAKE_LOG") ? fopen(setting("FAKE_LOG", ""), "a") : NULL;
    if (log) {
        fprintf(log, "%s gpu=%zu pid=%d span=%.0f\n", event, device_index, (int)getpid(), span_ns);
        fclose(log);
    }
    static long seen;
    size_t count = 0;
    char **trouble = text_split(&arena, setting("FAKE_TROUBLE", ""), ',', &count);
    if (count < 2 || !text_equal(trouble[1], event) || seen++ < (count > 2 ? strtol(trouble[2], NULL, 10) : 0))
        return false;
    if (text_equal(trouble[0], "memory"))
        fail("out of memory", false);
    if (text_equal(trouble[0], "silence"))
        sleep(HANG_S);
    if (text_equal(trouble[0], "garbage"))
        dprintf(channel.descriptor, "not a message\n");
    if (!text_equal(trouble[0], "zero"))
        _exit(1);
    return true;
}

static Pretence read_pretence(const cJSON *build) {
    Arena scratch = {0};
    Error error;
    Plan plan;
    Binary binary;
    Decoder decoder = {.arena = &scratch, .error = &error};
    plan_decode(&decoder, json_get(build, "plan"), &plan);
    const cJSON *paths = json_get(build, "binaries"), *path = NULL;
    cJSON_ArrayForEach(path, paths) {
        decoder.failed |= !binary_read(path->valuestring, true, &scratch, &binary, &error);
    }
    if (decoder.failed)
        fail(error.message, false);
    const Step *first = plan.step_count && !json_flag(build, "baseline") ? plan.steps : NULL;
    Pretence pretence = read_step(first);
    pretence.digest = json_digest(json_get(build, "plan"));
    pretence.power_w = numeric_setting("FAKE_POWER_W", "100") + (first ? (double)first->shared_bytes : 0);
    if (first && text_equal(setting("FAKE_SPANS", ""), "steps"))
        add_up_steps(&plan, is_stage, &pretence);
    if (text_equal(setting("FAKE_SPANS", ""), "hash")) {
        double floor_ns = device_floor_ns(&device, plan.work.bytes > 0 ? &plan.work : &(Work){.bytes = traffic_bytes});
        pretence.span_ns = 2000 + floor_ns * 1.25 * pow(4, random_unit(&(Random){pretence.digest.low}));
        pretence.act = ACT_NORMALLY;
    }
    pretence.span_ns *= numeric_setting("FAKE_SCALE", "1");
    arena_free(&scratch);
    return pretence;
}

static Timing take_samples(const Pretence *pretence, StoppingRule rule) {
    double noise = numeric_setting("FAKE_NOISE", "0"), *samples_ns = NULL;
    Random random = {pretence->digest.high + rule.most_samples + (uint64_t)numeric_setting("FAKE_SEED", "0")};
    Timing timing = {0};
    size_t count = 0, capacity = 0;
    for (size_t batch; (batch = stopping_next_batch(&rule, &timing)); timing = timing_summarise(samples_ns, count)) {
        while (batch--) {
            double normal = sqrt(-2 * log(1 - random_unit(&random))) * cos(2 * M_PI * random_unit(&random));
            ARRAY_PUSH(samples_ns, count, capacity, pretence->span_ns * exp(noise * normal));
        }
    }
    free(samples_ns);
    return timing;
}

static _Noreturn void lose_context(size_t entry) {
    fputs(setting("FAKE_LAST_WORDS", ""), stderr);
    cJSON *reply = cJSON_CreateObject();
    Trial trial = trial_failure(OUTCOME_FAULT, "pretending to access an illegal address");
    trial_encode(&trial, reply);
    json_set_bool(reply, "lost", true);
    json_set_integer(reply, "entry", (int64_t)entry);
    send_and_delete(reply);
    _exit(1);
}

static cJSON *examine(const Pretence *pretence, size_t entry, bool in_finals, StoppingRule rule) {
    Act act = pretence->act;
    if (act == ACT_WAIT)
        for (enter(PHASE_WAITING, 0); file_exists(WAIT_MARK);)
            usleep(2000);
    bool hangs = act == ACT_HANG || (act == ACT_HANG_IN_FINALS && in_finals),
         dies = act == ACT_FAULT || (act == ACT_FAULT_IN_FINALS && in_finals);
    /* The others stay clear of the kernel deadline, which tests can then make as short as they like. */
    enter(hangs || dies ? PHASE_CANDIDATE : PHASE_SUPPORT, entry);
    const char *measure_ms = setting("FAKE_MEASURE_MS", "0");
    usleep((useconds_t)(1000 * numeric_setting(in_finals ? "FAKE_FINALIST_MS" : "FAKE_MEASURE_MS", measure_ms)));
    if (hangs) {
        note_event("hanging", pretence->span_ns);
        sleep(HANG_S);
    }
    if (dies)
        _exit(1);
    if (act == ACT_LOSE_CONTEXT ||
        (act == ACT_BREAK_DEVICE && file_replace(BROKEN_MARK, "", 0, FILE_DISPOSABLE, &(Error){0})))
        lose_context(entry);
    Trial trial = {.detail = "", .warnings = "", .timing = take_samples(pretence, rule), .error = 1e-7};
    if (act == ACT_WRONG || (act == ACT_WRONG_IN_FINALS && in_finals) || (act == ACT_WRONG_IN_NETWORK && !is_stage) ||
        (act == ACT_WRONG_ON_CAPTURED && has_captured_inputs))
        trial = trial_failure(OUTCOME_WRONG, "pretending to be wrong");
    if (act == ACT_REFUSED)
        trial = trial_failure(OUTCOME_REFUSED, "pretending to need too many registers");
    cJSON *reply = cJSON_CreateObject();
    trial_encode(&trial, reply);
    return reply;
}

static cJSON *add_energy(cJSON *trial, const Pretence *pretence, const cJSON *request) {
    double energy_nj = json_number(trial, "span_ns", 0) * pretence->power_w;
    if (objective_of(request) == OBJECTIVE_ENERGY && energy_nj > 0) {
        Energy energy = energy_summarise(&energy_nj, 1, pretence->power_w);
        energy_encode(&energy, trial);
    }
    return trial;
}

static cJSON *measure(const cJSON *request) {
    Pretence pretence = read_pretence(json_get(request, "build"));
    bool zero = note_event("measure", pretence.span_ns);
    cJSON *reply = examine(&pretence, 0, false, stopping_for_search(json_number(request, "rival_ns", 0)));
    if (zero)
        json_set_number(reply, "span_ns", 0);
    return add_energy(reply, &pretence, request);
}

static void hold_finals(const cJSON *request, cJSON *reply) {
    const cJSON *builds = json_get(request, "entries"), *build = NULL;
    cJSON *entries = json_set(reply, "entries", cJSON_CreateArray());
    cJSON_ArrayForEach(build, builds) {
        Pretence pretence = read_pretence(build);
        cJSON *trial =
            examine(&pretence, json_count(entries), true, stopping_for_finals(json_flag(request, "hurried")));
        if (pretence.steps_ns && text_equal(json_string(request, "request", ""), "itemise"))
            json_set(trial, "steps_ns", cJSON_Duplicate(pretence.steps_ns, true));
        json_push(entries, add_energy(trial, &pretence, request));
    }
    json_set(reply, "conditions", cJSON_Parse(setting("FAKE_CONDITIONS", "{}")));
}

static void vet(const cJSON *request, cJSON *reply) {
    const cJSON *builds = json_get(request, "entries"), *build = NULL;
    cJSON *entries = json_set(reply, "entries", cJSON_CreateArray());
    cJSON_ArrayForEach(build, builds) {
        Act act = read_pretence(build).act;
        if (act == ACT_HANG_AS_WITNESS && json_flag(build, "witness") && !skips_a_set) {
            send_and_delete(cJSON_Parse("{\"phase\":\"witness\",\"set\":\"NaN\"}"));
            sleep(HANG_S);
        }
        bool fails = act == (json_flag(build, "disturbed") ? ACT_WRONG_IF_DELAYED : ACT_WRONG_IN_VETTING);
        Trial trial = trial_failure(fails ? OUTCOME_WRONG : OUTCOME_TIMED, fails ? "pretending to be wrong" : "");
        trial_encode(&trial, json_push(entries, cJSON_CreateObject()));
    }
}

/* Plays the sanitizer's part too: its report, and its exit status. */
static void launch_bare(const cJSON *request) {
    const char *tool = setting("FAKE_SANITIZER_TOOL", "");
    const cJSON *builds = json_get(request, "entries"), *build = NULL;
    cJSON_ArrayForEach(build, builds) {
        Act act = read_pretence(json_get(build, "build")).act;
        if (text_equal(tool, act == ACT_RACE ? "racecheck" : "memcheck") &&
            (act == ACT_BAD_ACCESS || act == ACT_RACE)) {
            printf("========= %s\n",
                   act == ACT_RACE ? "Error: Race reported" : "Invalid __global__ read of size 4 bytes");
            exit_status = SANITIZER_STATUS;
        }
        if (act == ACT_BAD_SHARED_ACCESS) {
            printf("========= Invalid __shared__ write of size 4 bytes\n");
            exit_status = SANITIZER_STATUS;
        }
        if (act == ACT_HAZARD && text_equal(tool, "racecheck"))
            printf("========= Warning: Race reported\n========= RACECHECK SUMMARY: (0 errors, 1 warning)\n");
    }
    fflush(stdout);
    if (exit_status)
        note_event("report", 0);
}

/* Stands for a problem's part of the file of captured inputs. */
static const char *captured_mark(const char *path, const cJSON *problem) {
    return arena_format(&arena, "fake_captures/%s-%s", path_name(path), digest_text(json_digest(problem)).text);
}

static cJSON *capture(const cJSON *request) {
    Pretence pretence = read_pretence(json_get(request, "build"));
    cJSON *reply =
        pretence.act == ACT_NORMALLY ? cJSON_CreateObject() : examine(&pretence, 0, false, stopping_for_search(0));
    json_set_bool(reply, "captured", !json_get(reply, "detail"));
    for (const cJSON *stage = json_get(request, "stages")->child; stage; stage = stage->next) {
        const cJSON *problem = json_get(stage, "problem"), *sets = json_get(problem, "sets");
        const cJSON *inputs = json_get(cJSON_GetArrayItem(sets, cJSON_GetArraySize(sets) - 1), "inputs");
        for (const cJSON *input = inputs->child; input && json_flag(stage, "save"); input = input->next) {
            const char *path = json_string(json_get(input, "file"), "path", "");
            if (file_exists(path))
                file_replace(captured_mark(path, problem), "", 0, FILE_DISPOSABLE, &(Error){0});
        }
    }
    return reply;
}

static void load_problem(const cJSON *request, cJSON *reply) {
    Error error;
    Problem problem;
    Decoder decoder = {.arena = &arena, .error = &error};
    problem_decode(&decoder, json_get(request, "problem"), &problem);
    if (decoder.failed)
        fail(error.message, false);
    traffic_bytes = problem_traffic_bytes(&problem);
    is_stage = json_flag(request, "stage");
    has_captured_inputs = false;
    skips_a_set = json_count(json_get(request, "skipped")) > 0;
    for (size_t i = 0; i < problem.tensor_count; i++) {
        const Distribution *input = &problem.sets[problem.set_count - 1].inputs[i];
        has_captured_inputs |= input->captured;
        if (input->captured && !file_exists(captured_mark(input->path, json_get(request, "problem"))))
            fail("the stage's inputs were not captured", false);
    }
    cJSON *sets = json_set(reply, "sets", cJSON_CreateArray());
    for (size_t i = 0; i < problem.set_count; i++) {
        cJSON *set = json_push(sets, cJSON_CreateObject());
        json_set_string(set, "name", problem.sets[i].name);
        json_set_rounded(set, "magnitude", problem.sets[i].magnitude, 3);
    }
    const char *warning = getenv("FAKE_WARNING");
    json_set_strings(reply, "warnings", &warning, warning && json_flag(request, "audit"));
}

static cJSON *answer(const cJSON *request) {
    const char *kind = json_string(request, "request", "");
    if (text_equal(kind, "measure"))
        return measure(request);
    note_event(kind, 0);
    if (text_equal(kind, "capture"))
        return capture(request);
    cJSON *reply = cJSON_CreateObject();
    if (text_equal(kind, "problem"))
        load_problem(request, reply);
    else if (text_equal(kind, "finals") || text_equal(kind, "itemise"))
        hold_finals(request, reply);
    else if (text_equal(kind, "vet"))
        vet(request, reply);
    else if (text_equal(kind, "profile"))
        json_set_number(json_set(reply, "counters", cJSON_CreateObject()), "dram_read_bytes",
                        read_pretence(json_get(request, "build")).span_ns);
    else if (text_equal(kind, "launch"))
        launch_bare(request);
    return reply;
}

static cJSON *greeting(void) {
    const char *listed = setting("FAKE_GPUS", "sm_90");
    size_t count = 0, part_count = 0;
    char **devices = text_split(&arena, listed, ',', &count);
    if (!*listed || device_index >= count)
        fail(arena_format(&arena, "no such GPU: this machine has %zu", *listed ? count : 0), true);
    if (file_exists(BROKEN_MARK))
        fail("the device has fallen off the bus", false);
    char **parts = text_split(&arena, devices[device_index], ':', &part_count);
    Error error;
    if (!device_typical(parts[0], &device, &error))
        fail(error.message, false);
    if (part_count > 1)
        snprintf(device.name, sizeof device.name, "%s", parts[1]);
    cJSON *json = cJSON_CreateObject();
    json_set(json, "device", device_encode(&device));
    json_set_integer(json, "device_count", (int64_t)count);
    json_set_string(json, "driver", "fake");
    if (getenv("FAKE_EXCLUSIVE") && flock(open(setting("FAKE_EXCLUSIVE", ""), O_CREAT, 0600), LOCK_EX | LOCK_NB) != 0)
        fail("the device is busy", false);
    if (getenv("FAKE_EXCLUSIVE"))
        json_set_bool(json, "exclusive", true);
    if (getenv("FAKE_NO_ENERGY"))
        json_set_string(json, "no_energy", setting("FAKE_NO_ENERGY", ""));
    return json;
}

int main(int count, char **words) {
    device_index = count > 1 ? strtoul(words[1], NULL, 10) : 0;
    note_event("start", 0);
    send_and_delete(greeting());
    for (cJSON *request; (request = channel_receive(&channel)); cJSON_Delete(request))
        send_and_delete(answer(request));
    text_free(&channel.received);
    arena_free(&arena);
    return exit_status;
}
