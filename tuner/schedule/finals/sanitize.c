#include "schedule/finals/sanitize.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/install.h"
#include "schedule/interrupt.h"

/* racecheck slows a kernel that lives in shared memory by thousands of times. The second is for those who insist. */
static const double TIMEOUT_S = 60, REQUIRED_TIMEOUT_S = 1800;
/* For the sanitizer to write its summary after the worker ends. */
static const double ENDING_S = 30;
/* It gets this long even past --time, which is enough for all but large networks. */
static const double GRACE_S = 8;
static const double NEGLIGIBLE_BYTES = 256 << 20;
enum { REPORTED_LINES = 4 };
static const char *const tool_names[TOOL_COUNT] = {"memcheck", "racecheck"};

typedef enum {
    FINDING_NONE,
    FINDING_WARNING, /* hazards that may be meant, such as those between the threads of one warp */
    FINDING_ERROR,
    FINDING_FAULT,
    FINDING_UNKNOWN, /* the tool could not run, or not finish */
} FindingKind;

typedef struct {
    FindingKind kind;
    const char *report;
} Finding;

static const char *find_sanitizer(Arena *arena) {
    const char *chosen = getenv("TUNEFORK_SANITIZER"), *path = getenv("PATH"), *home = getenv("CUDA_HOME");
    if (chosen)
        return file_exists(chosen) ? chosen : NULL;
    return path_search(arena,
                       arena_format(arena, "%s:%s/bin:/usr/local/cuda/bin:%s", path ? path : "", home ? home : "/usr",
                                    install_data(arena, ".deps/sanitizer/bin")),
                       "compute-sanitizer");
}

bool sanitize_check_available(Error *error) {
    SCOPED(arena_free) Arena arena = {0};
    return find_sanitizer(&arena) ||
           error_set(error, STATUS_ENVIRONMENT,
                     "compute-sanitizer is not at TUNEFORK_SANITIZER, on PATH, under CUDA_HOME or in "
                     "/usr/local/cuda/bin");
}

/* One that could not work on this GPU is not tried again for the same result. */
bool sanitize_is_satisfied(Sanitizing sanitizing, const Result *result) {
    return sanitizing == SANITIZE_NEVER || !result->unsanitized ||
           (sanitizing == SANITIZE_IF_POSSIBLE &&
            (text_equal(result->unsanitized, "failed") || !sanitize_check_available(&(Error){0})));
}

static bool start_tool(Sanitizer *sanitizer, SanitizerTool tool, Error *error) {
    const char *const words[] = {find_sanitizer(&sanitizer->arena),
                                 "--tool",
                                 tool_names[tool],
                                 "--error-exitcode",
                                 "99",
                                 "--print-limit",
                                 "1",
                                 "--show-backtrace",
                                 "no",
                                 "--report-api-errors",
                                 "no",
                                 "--kernel-name-exclude",
                                 "kns=tunefork_",
                                 NULL};
    GpuClientSettings settings = sanitizer->testbed->clients[0].settings;
    settings.kernel_timeout_s = sanitizer->sanitizing == SANITIZE_REQUIRED ? REQUIRED_TIMEOUT_S : TIMEOUT_S;
    settings.wrapper = memcpy(arena_new(&sanitizer->arena, 1, sizeof words), words, sizeof words);
    return sanitizer->clients[tool].child.process || gpu_client_start(&sanitizer->clients[tool], settings, error);
}

static bool is_exclusive(const Sanitizer *sanitizer) {
    return json_flag(sanitizer->testbed->clients[0].greeting, "exclusive");
}

bool sanitizer_start(Sanitizer *sanitizer, Testbed *testbed, Sanitizing sanitizing, Probes *all) {
    *sanitizer = (Sanitizer){testbed, sanitizing, .all = all, .end_s = INFINITY};
    Sanitizer *early = testbed->early_sanitizer;
    if (early) {
        memcpy(sanitizer->clients, early->clients, sizeof early->clients);
        sanitizer->arena = early->arena;
        *early = (Sanitizer){0};
        testbed->early_sanitizer = NULL;
    }
    Error error;
    if (sanitizer->sanitizing == SANITIZE_NEVER) {
        testbed->unsanitized = "declined";
        return false;
    }
    if (!sanitize_check_available(&error)) {
        testbed->unsanitized = "missing";
        testbed_warn(testbed, "the finalists were not sanitized: %s", error.message);
        return false;
    }
    for (int tool = 0; tool < TOOL_COUNT && !is_exclusive(sanitizer); tool++)
        start_tool(sanitizer, (SanitizerTool)tool, &error);
    return true;
}

void sanitizer_start_early(Sanitizer *sanitizer, Testbed *testbed, Sanitizing sanitizing) {
    if (sanitize_check_available(&(Error){0}) && sanitizer_start(sanitizer, testbed, sanitizing, NULL))
        testbed->early_sanitizer = sanitizer;
}

void sanitizer_stop_unwanted(Sanitizer *sanitizer) {
    for (SanitizerTool tool = 0; tool < TOOL_COUNT; tool++)
        if (!sanitizer->probes[tool].count)
            gpu_client_stop(&sanitizer->clients[tool]);
}

/* The first lines of the sanitizer's own, without their marks. */
static void excerpt(const char *output, Arena *arena, Text *report) {
    size_t kept = 0;
    for (char **lines = text_split(arena, output, '\n', NULL); *lines && kept < REPORTED_LINES; lines++) {
        const char *line = strstr(*lines, "========= ");
        line = line ? line + strspn(line, "= ") : "";
        if (*line && !text_equal(line, "COMPUTE-SANITIZER"))
            text_format(report, "%s%s", kept++ ? "; " : "", line);
    }
}

/* Returns once the worker has the request, or has failed. */
static bool begin_run(Sanitizer *sanitizer, SanitizerTool tool, Probe *const *probes, size_t count, Error *error) {
    GpuClient *client = &sanitizer->clients[tool];
    if (!start_tool(sanitizer, tool, error))
        return false;
    cJSON *request = cJSON_CreateObject(), *entries = json_set(request, "entries", cJSON_CreateArray());
    json_set_string(request, "request", "launch");
    for (size_t i = 0; i < count; i++)
        json_set(json_push(entries, testbed_problem_request(probes[i]->testbed)), "build",
                 build_encode(&probes[i]->build));
    gpu_client_send(client, request);
    while (!client->greeting)
        if (!gpu_client_attend(client, error))
            return false;
    return true;
}

static bool is_cut_short(const Sanitizer *sanitizer) {
    return !sanitizer->follows_up && (interrupt_requested() || clock_now_s() > sanitizer->end_s);
}

/* The tool's own troubles are "errors" too, so these are the words for a kernel's. */
static bool reports_error(const char *output) {
    return strstr(output, "========= Invalid __") || strstr(output, "========= Error: Race reported");
}

/* `failure` is why the run did not begin, or NULL. */
static Finding end_run(Sanitizer *sanitizer, SanitizerTool tool, const Error *failure) {
    GpuClient *client = &sanitizer->clients[tool];
    Error error = failure ? *failure : (Error){0};
    SCOPED(json_free) cJSON *reply = gpu_client_take_reply(client);
    /* Even when cut short it listens once, since this tool may have ended while the other was awaited. */
    while (!failure && !reply && gpu_client_attend(client, &error)) {
        reply = gpu_client_take_reply(client);
        if (!reply && is_cut_short(sanitizer)) {
            interrupt_fail(&error);
            break;
        }
    }
    bool is_late = text_equal(json_string(reply, "outcome", ""), outcome_names[OUTCOME_HANG]);
    SCOPED(text_free) Text output = {0}, report = {0};
    int status = child_finish(&client->child, reply && !is_late ? ENDING_S : 0, &output);
    /* What a worker that died had printed is in the error. */
    FindingKind unfinished =
        reports_error(text_string(&output)) || reports_error(error.message) ? FINDING_ERROR : FINDING_UNKNOWN;
    Finding finding = {.kind = !reply || is_late                                                       ? unfinished
                               : json_flag(reply, "lost")                                              ? FINDING_FAULT
                               : strstr(text_string(&output), "(0 errors, 0 warnings)") && status == 0 ? FINDING_NONE
                               : strstr(text_string(&output), "(0 errors, ")                           ? FINDING_WARNING
                               : status == 0                                                           ? FINDING_NONE
                                                                                                       : FINDING_ERROR};
    text_format(&report, "compute-sanitizer %s: ", tool_names[tool]);
    excerpt(text_string(&output), &sanitizer->arena, &report);
    if (is_late)
        text_format(&report, " (a launch took it over %s)", label_duration(client->settings.kernel_timeout_s).text);
    else if (!reply || json_flag(reply, "lost"))
        text_format(&report, " (%s)", json_string(reply, "detail", error.message));
    finding.report = arena_string(&sanitizer->arena, report.data);
    gpu_client_stop(client);
    return finding;
}

static Finding run_tool(Sanitizer *sanitizer, SanitizerTool tool, Probe *const *probes, size_t count) {
    Error error;
    return end_run(sanitizer, tool, begin_run(sanitizer, tool, probes, count, &error) ? NULL : &error);
}

static bool give_up(Sanitizer *sanitizer, const char *cause, const char *report, Error *error) {
    if (interrupt_requested()) {
        sanitizer->testbed->unsanitized = "interrupted";
        return true;
    }
    if (is_cut_short(sanitizer)) {
        sanitizer->testbed->unsanitized = "late";
        testbed_warn(sanitizer->testbed,
                     "the finalists were not all sanitized: --time ran out; a longer run does that");
        return true;
    }
    if (sanitizer->sanitizing == SANITIZE_REQUIRED)
        return error_set(error, STATUS_ENVIRONMENT, "%s: %s", cause, report);
    sanitizer->testbed->unsanitized = "failed";
    testbed_warn(sanitizer->testbed, "the finalists were not all sanitized: %s: %s", cause, report);
    return true;
}

/* A script may not work at a reduced size though it allows it; that is no fault of the variant at its own. */
static bool judge(Sanitizer *sanitizer, SanitizerTool tool, Probe *probe, Finding finding, Error *error) {
    if (finding.kind >= FINDING_FAULT && probe->whole) {
        probe = probe->whole;
        finding = run_tool(sanitizer, tool, &probe, 1);
    }
    if (finding.kind == FINDING_UNKNOWN)
        return give_up(sanitizer, "the sanitizer could not finish", finding.report, error);
    Probe *witness = finding.kind == FINDING_WARNING ? probe_of_default(sanitizer->all, probe) : NULL;
    if (witness && !probes_await_compiles(&(Probes){&witness, 1, 1}, error))
        return false;
    if (witness && probe_stands(witness) && run_tool(sanitizer, tool, &witness, 1).kind == FINDING_WARNING)
        testbed_warn(sanitizer->testbed, "the default variant has hazards too, so these were let pass: %s",
                     finding.report);
    else if (finding.kind != FINDING_NONE)
        probe_fail(probe, OUTCOME_WRONG, finding.report);
    return true;
}

static size_t keep_standing(Probe **probes, size_t count) {
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (probe_stands(probes[i]))
            probes[kept++] = probes[i];
    return kept;
}

/* Starting a tool takes seconds, and most groups are clean, so a group is split only when it is not. One that has
 * fallen since, say to the other tool, may be all that was wrong with the group. */
static bool sift(Sanitizer *sanitizer, SanitizerTool tool, Probe **probes, size_t count, Finding finding,
                 Error *error) {
    if (finding.kind == FINDING_NONE || count == 1 || (finding.kind == FINDING_UNKNOWN && is_cut_short(sanitizer)))
        return judge(sanitizer, tool, *probes, finding, error);
    bool healthy = true, is_explained = false;
    for (size_t half = 0, first = 0; half < 2 && healthy; half++, first = count / 2) {
        size_t listed = half ? count - first : count / 2, standing = keep_standing(probes + first, listed);
        Finding own = standing ? run_tool(sanitizer, tool, probes + first, standing) : (Finding){0};
        is_explained |= own.kind != FINDING_NONE || standing < listed;
        healthy = sift(sanitizer, tool, probes + first, standing, own, error);
    }
    return healthy &&
           (is_explained || give_up(sanitizer, "they fail together but not one by one", finding.report, error));
}

/* A tool that complains when nothing is launched, say of a GPU that it does not support, convicts nobody. */
static bool conclude(Sanitizer *sanitizer, SanitizerTool tool, Finding finding, Error *error) {
    Probes *probes = &sanitizer->probes[tool];
    if (finding.kind == FINDING_NONE)
        return true;
    if (finding.kind == FINDING_UNKNOWN && is_cut_short(sanitizer))
        return give_up(sanitizer, "interrupted", finding.report, error);
    sanitizer->follows_up = finding.kind != FINDING_UNKNOWN;
    Finding idle = run_tool(sanitizer, tool, NULL, 0);
    bool healthy = idle.kind == FINDING_NONE
                       ? sift(sanitizer, tool, probes->list, probes->count, finding, error)
                       : give_up(sanitizer, "the sanitizer fails with no variant running", idle.report, error);
    sanitizer->follows_up = false;
    return healthy;
}

/* Each tool has a copy of the tensors and the scratch memory, beside the worker's. */
static bool make_room(Sanitizer *sanitizer, Error *error) {
    double bytes = 0;
    for (SanitizerTool tool = 0; tool < TOOL_COUNT; tool++) {
        double most_bytes = 0;
        for (size_t i = 0; i < sanitizer->probes[tool].count; i++) {
            const Probe *probe = sanitizer->probes[tool].list[i];
            double own_bytes = problem_traffic_bytes(&probe->testbed->instance->problem);
            for (size_t j = 0; j < probe->build.plan.scratch_count; j++)
                own_bytes += (double)probe->build.plan.scratch_bytes[j];
            most_bytes = fmax(most_bytes, own_bytes);
        }
        bytes += most_bytes;
    }
    if (bytes < NEGLIGIBLE_BYTES)
        return true;
    cJSON *request = cJSON_CreateObject();
    json_set_string(request, "request", "vacate");
    json_set_number(request, "bytes", bytes);
    sanitizer->testbed->clients->problem_owner = NULL;
    SCOPED(json_free) cJSON *reply = testbed_ask(sanitizer->testbed, request, error);
    return reply != NULL;
}

bool sanitizer_run(Sanitizer *sanitizer, Error *error) {
    Finding findings[TOOL_COUNT] = {0};
    Error failures[TOOL_COUNT];
    bool begun[TOOL_COUNT] = {false}, healthy = true, in_turns = is_exclusive(sanitizer);
    double start_s = clock_now_s();
    if (sanitizer->testbed->sanitizing_end_s > 0 && sanitizer->sanitizing != SANITIZE_REQUIRED)
        sanitizer->end_s = fmax(sanitizer->testbed->sanitizing_end_s, start_s + GRACE_S);
    if (in_turns)
        gpu_client_suspend(sanitizer->testbed->clients);
    else if (!make_room(sanitizer, error))
        return false;
    for (SanitizerTool tool = 0; tool < TOOL_COUNT; tool++) {
        Probes *probes = &sanitizer->probes[tool];
        /* What does not compile at a reduced size is checked at its own. */
        for (size_t i = 0; i < probes->count; i++)
            probes->list[i] = probes->list[i]->whole && probes->list[i]->build.trial.outcome != OUTCOME_TIMED
                                  ? probes->list[i]->whole
                                  : probes->list[i];
        probes->count = keep_standing(probes->list, probes->count);
        if (probes->count && in_turns)
            findings[tool] = run_tool(sanitizer, tool, probes->list, probes->count);
        else if (probes->count)
            begun[tool] = begin_run(sanitizer, tool, probes->list, probes->count, &failures[tool]);
    }
    for (SanitizerTool tool = 0; tool < TOOL_COUNT && !in_turns; tool++)
        if (sanitizer->probes[tool].count)
            findings[tool] = end_run(sanitizer, tool, begun[tool] ? NULL : &failures[tool]);
    for (SanitizerTool tool = 0; tool < TOOL_COUNT && healthy; tool++)
        healthy = conclude(sanitizer, tool, findings[tool], error);
    sanitizer->testbed->workers->sanitizing_s += clock_now_s() - start_s;
    return healthy && gpu_client_resume(sanitizer->testbed->clients, error);
}

void sanitizer_free(Sanitizer *sanitizer) {
    if (sanitizer->testbed && sanitizer->testbed->early_sanitizer == sanitizer)
        sanitizer->testbed->early_sanitizer = NULL;
    for (int tool = 0; tool < TOOL_COUNT; tool++) {
        gpu_client_stop(&sanitizer->clients[tool]);
        free(sanitizer->probes[tool].list);
    }
    arena_free(&sanitizer->arena);
}
