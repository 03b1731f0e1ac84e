#include "schedule/sanitize.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"

/* racecheck slows a kernel that lives in shared memory by several thousand times. */
static const double SANITIZED_TIMEOUT_S = 1800;
/* For the sanitizer to write its summary after the worker ends. */
static const double ENDING_S = 30;
enum { REPORTED_LINES = 4 };

static const char *find_sanitizer(Arena *arena) {
    const char *path = getenv("PATH"), *home = getenv("CUDA_HOME");
    size_t count = 0;
    char **folders =
        text_split(arena, arena_format(arena, "%s:%s/bin:/usr/local/cuda/bin", path ? path : "", home ? home : "/usr"),
                   ':', &count);
    for (size_t i = 0; i < count; i++) {
        const char *program = path_join(arena, folders[i], "compute-sanitizer");
        if (*folders[i] && file_exists(program))
            return program;
    }
    return NULL;
}

bool sanitize_check_available(Error *error) {
    Arena arena = {0};
    bool found = find_sanitizer(&arena) != NULL;
    arena_free(&arena);
    return found ||
           error_set(
               error, STATUS_ENVIRONMENT,
               "--sanitize needs compute-sanitizer, which is not on PATH, under CUDA_HOME or in /usr/local/cuda/bin");
}

/* The first lines of the sanitizer's own, without their marks. */
static void excerpt(const char *output, Arena *arena, Text *report) {
    size_t count = 0, kept = 0;
    char **lines = text_split(arena, output, '\n', &count);
    for (size_t i = 0; i < count && kept < REPORTED_LINES; i++) {
        const char *line = strstr(lines[i], "========= ");
        line = line ? line + strspn(line, "= ") : "";
        if (*line && !text_equal(line, "COMPUTE-SANITIZER"))
            text_format(report, "%s%s", kept++ ? "; " : "", line);
    }
}

static cJSON *launch_all(Station *station, const Venue *venue, Build **builds, size_t count, Error *error) {
    cJSON *request = cJSON_CreateObject(), *entries = json_set(request, "entries", cJSON_CreateArray()), *reply = NULL;
    json_set_string(request, "request", "launch");
    for (size_t i = 0; i < count; i++)
        json_push(entries, build_encode(builds[i]));
    station_set_problem(station, venue_problem_request(venue));
    station_send(station, request);
    while (!reply && station_attend(station, error))
        reply = station_take_reply(station);
    return reply;
}

/* Leaves `report` empty when all are clean. */
static bool run_tool(const Venue *venue, const char *tool, Build **builds, size_t count, Text *report, Error *error) {
    Arena arena = {0};
    const char *const wrapper[] = {find_sanitizer(&arena),
                                   "--tool",
                                   tool,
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
    StationSettings settings = venue->stations[0].settings;
    settings.kernel_timeout_s = SANITIZED_TIMEOUT_S;
    settings.wrapper = wrapper;
    Station station = {0};
    cJSON *reply = station_start(&station, settings, error) ? launch_all(&station, venue, builds, count, error) : NULL;
    Text output = {0};
    bool ran = reply != NULL,
         clean = child_finish(&station.child, ran ? ENDING_S : 0, &output) == 0 && !json_flag(reply, "lost");
    if (ran && !clean) {
        text_format(report, "compute-sanitizer %s: ", tool);
        excerpt(text_string(&output), &arena, report);
        if (json_flag(reply, "lost"))
            text_format(report, " (%s)", json_string(reply, "detail", ""));
    } else if (!ran) {
        error_format(error, STATUS_ENVIRONMENT, "compute-sanitizer %s could not run: %s; %s", tool, error->message,
                     text_string(&output));
    }
    text_free(&output);
    cJSON_Delete(reply);
    station_stop(&station);
    arena_free(&arena);
    return ran;
}

/* A tool that complains when nothing is launched, say of a GPU that it does not support, convicts nobody. */
static bool check_tool(const Venue *venue, const char *tool, Error *error) {
    Text report = {0};
    bool sound = run_tool(venue, tool, NULL, 0, &report, error) &&
                 (!report.length ||
                  error_set(error, STATUS_ENVIRONMENT, "the sanitizer fails with no variant running: %s", report.data));
    text_free(&report);
    return sound;
}

/* Starting the tool takes seconds, and most groups are clean, so a group is split only when it is not. */
static bool sift(const Venue *venue, const char *tool, Build **builds, size_t count, Error *error) {
    Text report = {0};
    bool healthy = !count || run_tool(venue, tool, builds, count, &report, error);
    if (healthy && report.length && count == 1) {
        healthy = check_tool(venue, tool, error);
        builds[0]->trial.outcome = OUTCOME_WRONG;
        builds[0]->trial.detail = arena_string(&builds[0]->arena, report.data);
    } else if (healthy && report.length) {
        healthy = sift(venue, tool, builds, count / 2, error) &&
                  sift(venue, tool, builds + count / 2, count - count / 2, error);
        bool convicted = false;
        for (size_t i = 0; i < count; i++)
            convicted |= builds[i]->trial.outcome != OUTCOME_TIMED;
        if (healthy && !convicted)
            healthy =
                error_set(error, STATUS_ENVIRONMENT,
                          "the finalists fail together but not one by one, so none can be trusted: %s", report.data);
    }
    text_free(&report);
    return healthy;
}

bool sanitize_builds(Venue *venue, Build **builds, size_t count, Error *error) {
    if (!sanitize_check_available(error) || !sift(venue, "memcheck", builds, count, error))
        return false;
    size_t clean = 0;
    for (size_t i = 0; i < count; i++)
        if (builds[i]->trial.outcome == OUTCOME_TIMED)
            builds[clean++] = builds[i];
    return sift(venue, "racecheck", builds, clean, error);
}

bool sanitize_is_satisfied(Sanitizing sanitizing, const cJSON *validation) {
    return sanitizing != SANITIZE_REQUIRED || json_flag(validation, "sanitized");
}
