#include "gpu/station.h"

#include <math.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/install.h"
#include "model/trial.h"

/* A worker that is killed, or dies with no candidate running, may have met an accident. Twice running is none. */
enum { UNEXPLAINED_DEATH_LIMIT = 2 };

static void expect(Station *station, Awaiting awaiting) {
    station->awaiting = awaiting;
    station->phase = PHASE_SUPPORT;
    station->set = (Label){0};
    station->heard_s = station->sent_s = clock_watched_s();
}

static bool start_worker(Station *station, Error *error) {
    const char *const *wrapper = station->settings.wrapper;
    Arena arena = {0};
    size_t count = 0;
    while (wrapper && wrapper[count])
        count++;
    const char **arguments = arena_new(&arena, count + 4, sizeof *arguments);
    for (size_t i = 0; i < count; i++)
        arguments[i] = wrapper[i];
    arguments[count] = install_worker(&arena, "tune-gpu-worker", "TUNEFORK_GPU_WORKER");
    arguments[count + 1] = arena_format(&arena, "%d", station->settings.index);
    arguments[count + 2] = wrapper ? "--bare" : NULL;
    bool started = child_start(&station->child, arguments, error);
    arena_free(&arena);
    station->has_problem = false;
    expect(station, AWAITING_GREETING);
    return started;
}

bool station_start(Station *station, StationSettings settings, Error *error) {
    *station = (Station){.settings = settings};
    return start_worker(station, error);
}

static void replace_json(cJSON **slot, cJSON *value) {
    cJSON_Delete(*slot);
    *slot = value;
}

void station_stop(Station *station) {
    child_stop(&station->child, NULL);
    cJSON *owned[] = {station->greeting, station->problem_reply, station->problem, station->request, station->reply};
    for (size_t i = 0; i < COUNT_OF(owned); i++)
        cJSON_Delete(owned[i]);
    *station = (Station){0};
}

void station_suspend(Station *station) {
    child_stop(&station->child, NULL);
}

bool station_resume(Station *station, Error *error) {
    return station->child.process || start_worker(station, error);
}

static void send_what_is_due(Station *station) {
    if (station->awaiting != AWAITING_NOTHING || !station->child.process)
        return;
    bool problem_is_due = station->problem && !station->has_problem;
    if (!problem_is_due && !station->request)
        return;
    expect(station, problem_is_due ? AWAITING_PROBLEM : AWAITING_REPLY);
    station->has_problem |= problem_is_due;
    /* If the worker is gone, the closed channel says so. */
    channel_send(&station->child.channel, problem_is_due ? station->problem : station->request);
}

void station_set_problem(Station *station, cJSON *request) {
    replace_json(&station->problem, request);
    replace_json(&station->problem_reply, NULL);
    station->has_problem = false;
    send_what_is_due(station);
}

void station_send(Station *station, cJSON *request) {
    replace_json(&station->request, request);
    send_what_is_due(station);
}

bool station_is_idle(const Station *station) {
    return station->awaiting == AWAITING_NOTHING && !station->reply;
}

cJSON *station_take_reply(Station *station) {
    cJSON *reply = station->awaiting == AWAITING_NOTHING ? station->reply : NULL;
    if (reply)
        station->reply = NULL;
    return reply;
}

static bool replace_worker(Station *station, Error *error) {
    if (station->settings.wrapper) {
        station->awaiting = AWAITING_NOTHING;
        return true;
    }
    child_stop(&station->child, NULL);
    station->replacements++;
    return start_worker(station, error);
}

/* Whether what is running only shows what variants must do on an input set, which can be left out. */
static bool is_on_optional_set(const Station *station) {
    return *station->set.text && (station->phase == PHASE_REFERENCE || station->phase == PHASE_WITNESS);
}

/* The next worker is sent the same problem and request. */
static bool skip_set(Station *station, Error *error) {
    cJSON *skipped = json_get(station->problem, "skipped");
    json_push(skipped ? skipped : json_set(station->problem, "skipped", cJSON_CreateArray()),
              cJSON_CreateString(station->set.text));
    return replace_worker(station, error);
}

/* Takes over `reply`. */
static bool finish_request(Station *station, cJSON *reply, Error *error) {
    if (json_flag(reply, "lost") && *station->set.text) {
        Text detail = {0};
        text_format(&detail, "%s (input set '%s')", json_string(reply, "detail", ""), station->set.text);
        json_set_string(reply, "detail", detail.data);
        text_free(&detail);
    }
    station->busy_s += clock_watched_s() - station->sent_s;
    station->awaiting = AWAITING_NOTHING;
    station->unexplained_deaths = 0;
    replace_json(&station->request, NULL);
    replace_json(&station->reply, reply);
    return !json_flag(reply, "lost") || replace_worker(station, error);
}

static bool take_greeting(Station *station, cJSON *message, Error *error) {
    Arena arena = {0};
    Decoder decoder = {.arena = &arena, .error = error};
    device_decode(&decoder, json_get(message, "device"), &station->device);
    arena_free(&arena);
    replace_json(&station->greeting, message);
    station->awaiting = AWAITING_NOTHING;
    return !decoder.failed ||
           error_set(error, STATUS_ENVIRONMENT, "the GPU worker is not this program's: %s", error->message);
}

/* Takes over `message`. */
static bool take_message(Station *station, cJSON *message, Error *error) {
    int phase = text_find(json_string(message, "phase", ""), phase_names, PHASE_COUNT);
    const char *complaint = json_string(message, "error", NULL);
    station->heard_s = clock_watched_s();
    station->peak_bytes = fmax(station->peak_bytes, json_number(message, "peak_bytes", 0));
    cJSON_DeleteItemFromObjectCaseSensitive(message, "peak_bytes");
    if (phase >= 0) {
        station->phase = (Phase)phase;
        station->entry = (size_t)json_number(message, "entry", 0);
        station->patience_s = json_number(message, "patience_s", 0);
        snprintf(station->set.text, sizeof station->set.text, "%s", json_string(message, "set", ""));
    } else if (complaint && is_on_optional_set(station)) {
        cJSON_Delete(message);
        return skip_set(station, error);
    } else if (complaint) {
        station->no_device = json_flag(message, "no_device");
        error_format(error,
                     json_number(message, "status", 0) == STATUS_BAD_INPUT ? STATUS_BAD_INPUT : STATUS_ENVIRONMENT,
                     "%s", complaint);
    } else if (station->awaiting == AWAITING_GREETING) {
        return take_greeting(station, message, error);
    } else if (station->awaiting == AWAITING_REPLY) {
        return finish_request(station, message, error);
    } else if (station->awaiting == AWAITING_PROBLEM) {
        station->awaiting = AWAITING_NOTHING;
        /* Another problem may have been set while the worker was loading this one. */
        if (station->has_problem && !station->problem_reply) {
            json_set_bool(station->problem, "audit", false);
            station->problem_reply = cJSON_Duplicate(message, true);
        }
    }
    cJSON_Delete(message);
    return !complaint;
}

static bool blame_candidate(Station *station, Outcome outcome, const char *detail, Error *error) {
    cJSON *reply = cJSON_CreateObject();
    Trial trial = trial_failure(outcome, detail);
    trial_encode(&trial, reply);
    json_set_bool(reply, "lost", true);
    json_set_integer(reply, "entry", (int64_t)station->entry);
    return finish_request(station, reply, error);
}

static bool handle_death(Station *station, Error *error) {
    Text cause = {0};
    bool handled = false;
    bool accident = !station->unexplained_deaths && child_was_killed(&station->child);
    child_stop(&station->child, &cause);
    if (station->awaiting == AWAITING_REPLY && station->phase == PHASE_CANDIDATE && !accident) {
        Arena arena = {0};
        handled =
            blame_candidate(station, OUTCOME_FAULT, arena_format(&arena, "the GPU worker died: %s", cause.data), error);
        arena_free(&arena);
    } else if (is_on_optional_set(station) && !accident) {
        handled = skip_set(station, error);
    } else if (!station->greeting) {
        station->no_device = strstr(cause.data, "libcuda.so") != NULL;
        error_format(error, STATUS_ENVIRONMENT, "%s (%s)",
                     station->no_device ? "no NVIDIA driver is installed" : "the GPU worker did not start", cause.data);
    } else if (++station->unexplained_deaths < UNEXPLAINED_DEATH_LIMIT && !station->settings.wrapper) {
        handled = replace_worker(station, error);
    } else {
        error_format(error, STATUS_ENVIRONMENT, "the GPU worker keeps dying with no variant running (%s)", cause.data);
    }
    text_free(&cause);
    return handled;
}

static bool enforce_deadline(Station *station, Error *error) {
    bool candidate = station->phase == PHASE_CANDIDATE;
    double limit_s = candidate || is_on_optional_set(station) ? station->settings.kernel_timeout_s + station->patience_s
                                                              : station->settings.device_timeout_s;
    if (station->awaiting == AWAITING_NOTHING || station->phase == PHASE_WAITING ||
        clock_watched_s() - station->heard_s < limit_s)
        return true;
    if (is_on_optional_set(station))
        return skip_set(station, error);
    if (station->phase == PHASE_REFERENCE)
        return error_set(error, STATUS_BAD_INPUT,
                         "the reference is still running after %s; --device-timeout sets the limit",
                         label_duration(limit_s).text);
    if (!candidate)
        return error_set(error, STATUS_ENVIRONMENT,
                         "the device stopped answering: nothing for %s; --device-timeout sets the limit",
                         label_duration(limit_s).text);
    Text detail = {0};
    text_format(&detail, "still running after %s; --kernel-timeout sets the limit", label_duration(limit_s).text);
    bool replaced = blame_candidate(station, OUTCOME_HANG, detail.data, error);
    text_free(&detail);
    return replaced;
}

bool station_advance(Station *station, Error *error) {
    bool healthy = true;
    for (cJSON *message; healthy && station->child.process && (message = channel_take(&station->child.channel));)
        healthy = take_message(station, message, error);
    bool abandoned = station->settings.wrapper && station->reply;
    if (healthy && station->child.process && !abandoned)
        healthy = station->child.channel.closed ? handle_death(station, error) : enforce_deadline(station, error);
    if (healthy)
        send_what_is_due(station);
    else if (error->status == STATUS_ENVIRONMENT)
        error_prefix(error, "GPU %d", station->settings.index);
    return healthy;
}

bool station_attend(Station *station, Error *error) {
    poll(&(struct pollfd){.fd = station->child.channel.descriptor, .events = POLLIN}, 1, 100);
    return station_advance(station, error);
}
