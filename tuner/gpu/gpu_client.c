#include "gpu/gpu_client.h"

#include <math.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/install.h"
#include "model/trial.h"

/* A worker that is killed, or dies with no candidate running, may have met an accident. Twice running is none. */
enum { UNEXPLAINED_DEATH_LIMIT = 2 };

static void expect(GpuClient *client, Awaiting awaiting) {
    client->awaiting = awaiting;
    client->phase = PHASE_SUPPORT;
    client->set = (Label){0};
    client->heard_s = client->sent_s = clock_watched_s();
}

static bool start_worker(GpuClient *client, Error *error) {
    const char *const *wrapper = client->settings.wrapper;
    SCOPED(arena_free) Arena arena = {0};
    size_t count = 0;
    while (wrapper && wrapper[count])
        count++;
    const char **arguments = arena_new(&arena, count + 4, sizeof *arguments);
    for (size_t i = 0; i < count; i++)
        arguments[i] = wrapper[i];
    arguments[count] = install_worker(&arena, "tune-gpu-worker", "TUNEFORK_GPU_WORKER");
    arguments[count + 1] = arena_format(&arena, "%d", client->settings.index);
    arguments[count + 2] = wrapper ? "--bare" : NULL;
    client->has_problem = false;
    expect(client, AWAITING_GREETING);
    return child_start(&client->child, arguments, error);
}

bool gpu_client_start(GpuClient *client, GpuClientSettings settings, Error *error) {
    *client = (GpuClient){.settings = settings};
    return start_worker(client, error);
}

static void replace_json(cJSON **slot, cJSON *value) {
    cJSON_Delete(*slot);
    *slot = value;
}

void gpu_client_stop(GpuClient *client) {
    child_stop(&client->child, NULL);
    cJSON *owned[] = {client->greeting, client->problem_reply, client->problem,
                      client->request,  client->reply,         client->spent};
    for (size_t i = 0; i < COUNT_OF(owned); i++)
        cJSON_Delete(owned[i]);
    *client = (GpuClient){0};
}

void gpu_client_suspend(GpuClient *client) {
    child_stop(&client->child, NULL);
}

bool gpu_client_resume(GpuClient *client, Error *error) {
    return client->child.process || start_worker(client, error);
}

static void send_what_is_due(GpuClient *client) {
    if (client->awaiting != AWAITING_NOTHING || !client->child.process)
        return;
    bool problem_is_due = client->problem && !client->has_problem;
    if (!problem_is_due && !client->request)
        return;
    expect(client, problem_is_due ? AWAITING_PROBLEM : AWAITING_REPLY);
    client->has_problem |= problem_is_due;
    /* If the worker is gone, the closed channel says so. */
    channel_send(&client->child.channel, problem_is_due ? client->problem : client->request);
}

void gpu_client_set_problem(GpuClient *client, cJSON *request) {
    replace_json(&client->problem, request);
    replace_json(&client->problem_reply, NULL);
    client->has_problem = false;
    send_what_is_due(client);
}

void gpu_client_send(GpuClient *client, cJSON *request) {
    replace_json(&client->request, request);
    send_what_is_due(client);
}

cJSON *gpu_client_take_reply(GpuClient *client) {
    cJSON *reply = client->awaiting == AWAITING_NOTHING ? client->reply : NULL;
    if (reply)
        client->reply = NULL;
    return reply;
}

static bool replace_worker(GpuClient *client, Error *error) {
    if (client->settings.wrapper) {
        client->awaiting = AWAITING_NOTHING;
        return true;
    }
    child_stop(&client->child, NULL);
    client->replacements++;
    return start_worker(client, error);
}

/* Whether what is running only shows what variants must do on an input set, which can be left out. */
static bool is_on_optional_set(const GpuClient *client) {
    return *client->set.text && (client->phase == PHASE_REFERENCE || client->phase == PHASE_WITNESS);
}

/* The next worker is sent the same problem and request. */
static bool skip_set(GpuClient *client, Error *error) {
    cJSON *skipped = json_get(client->problem, "skipped");
    json_push(skipped ? skipped : json_set(client->problem, "skipped", cJSON_CreateArray()),
              cJSON_CreateString(client->set.text));
    return replace_worker(client, error);
}

/* Likewise. */
static bool give_way(GpuClient *client, Error *error) {
    if (client->problem)
        json_set_number(client->problem, "crowded", json_number(client->problem, "crowded", 0) + 1);
    return replace_worker(client, error);
}

/* The driver says which one only by printing "FILE:LINE: FUNCTION: THREAD Assertion `CLAIM` failed." */
static void add_failed_assertion(const Child *worker, Text *detail) {
    SCOPED(text_free) Text said = {0};
    if (worker->process)
        file_read_tail(worker->output_descriptor, 0, &said);
    const char *start = strrchr(text_string(&said), '\n'), *line = start ? start + 1 : text_string(&said);
    const char *claim = strstr(line, " Assertion `");
    /* A template's name can be so long that the start of the line is not among the last words. */
    if (claim && (start || said.length < FILE_TAIL_BYTES - 1))
        text_format(detail, ": %.*s", (int)strcspn(line, " "), line);
    if (claim)
        text_add(detail, claim);
}

/* Takes over `reply`. */
static bool finish_request(GpuClient *client, cJSON *reply, Error *error) {
    if (json_flag(reply, "lost")) {
        SCOPED(text_free) Text detail = {0};
        text_add(&detail, json_string(reply, "detail", ""));
        add_failed_assertion(&client->child, &detail);
        if (*client->set.text)
            text_format(&detail, " (input set '%s')", client->set.text);
        json_set_string(reply, "detail", detail.data);
    }
    client->busy_s += clock_watched_s() - client->sent_s;
    client->awaiting = AWAITING_NOTHING;
    client->unexplained_deaths = 0;
    replace_json(&client->request, NULL);
    replace_json(&client->reply, reply);
    return !json_flag(reply, "lost") || replace_worker(client, error);
}

static bool take_greeting(GpuClient *client, cJSON *message, Error *error) {
    SCOPED(arena_free) Arena arena = {0};
    Decoder decoder = {.arena = &arena, .error = error};
    device_decode(&decoder, json_get(message, "device"), &client->device);
    replace_json(&client->greeting, message);
    client->awaiting = AWAITING_NOTHING;
    return !decoder.failed ||
           error_set(error, STATUS_ENVIRONMENT, "the GPU worker is not this program's: %s", error->message);
}

static void add_spent(GpuClient *client, const cJSON *spent) {
    const char *kind = client->awaiting == AWAITING_REPLY ? json_string(client->request, "request", "") : "problem";
    client->spent = client->spent ? client->spent : cJSON_CreateObject();
    cJSON *sums = json_get(client->spent, kind);
    sums = sums ? sums : json_set(client->spent, kind, cJSON_CreateObject());
    JSON_EACH (part, spent)
        json_set_number(sums, part->string,
                        round(1e5 * (json_number(sums, part->string, 0) + part->valuedouble)) / 1e5);
}

/* Takes over `message`. */
static bool take_message(GpuClient *client, cJSON *message, Error *error) {
    int phase = text_find(json_string(message, "phase", ""), phase_names, PHASE_COUNT);
    const char *complaint = json_string(message, "error", NULL);
    client->heard_s = clock_watched_s();
    client->peak_bytes = fmax(client->peak_bytes, json_number(message, "peak_bytes", 0));
    cJSON_DeleteItemFromObjectCaseSensitive(message, "peak_bytes");
    SCOPED(json_free) cJSON *spent = cJSON_DetachItemFromObjectCaseSensitive(message, "spent");
    if (spent)
        add_spent(client, spent);
    if (phase >= 0) {
        client->phase = (Phase)phase;
        client->entry = (size_t)json_number(message, "entry", 0);
        client->patience_s = json_number(message, "patience_s", 0);
        snprintf(client->set.text, sizeof client->set.text, "%s", json_string(message, "set", ""));
        if (phase == PHASE_CROWDED && !client->was_crowded)
            warn_user("GPU %d: waiting for other runs to free its memory", client->settings.index);
        client->was_crowded |= phase == PHASE_CROWDED;
    } else if (json_flag(message, "crowded") && !client->settings.wrapper) {
        cJSON_Delete(message);
        return give_way(client, error);
    } else if (complaint && is_on_optional_set(client)) {
        cJSON_Delete(message);
        return skip_set(client, error);
    } else if (complaint) {
        client->no_device = json_flag(message, "no_device");
        error_format(error,
                     json_number(message, "status", 0) == STATUS_BAD_INPUT ? STATUS_BAD_INPUT : STATUS_ENVIRONMENT,
                     "%s", complaint);
    } else if (client->awaiting == AWAITING_GREETING) {
        return take_greeting(client, message, error);
    } else if (client->awaiting == AWAITING_REPLY) {
        return finish_request(client, message, error);
    } else if (client->awaiting == AWAITING_PROBLEM) {
        client->awaiting = AWAITING_NOTHING;
        /* Another problem may have been set while the worker was loading this one. */
        if (client->has_problem && !client->problem_reply) {
            json_set_bool(client->problem, "audit", false);
            client->problem_reply = cJSON_Duplicate(message, true);
        }
    }
    cJSON_Delete(message);
    return !complaint;
}

static bool blame_candidate(GpuClient *client, Outcome outcome, const char *detail, Error *error) {
    cJSON *reply = cJSON_CreateObject();
    Trial trial = trial_failure(outcome, detail);
    trial_encode(&trial, reply);
    json_set_bool(reply, "lost", true);
    json_set_integer(reply, "entry", (int64_t)client->entry);
    return finish_request(client, reply, error);
}

static bool handle_death(GpuClient *client, Error *error) {
    SCOPED(text_free) Text cause = {0};
    bool accident = !client->unexplained_deaths && child_was_killed(&client->child);
    child_stop(&client->child, &cause);
    SCOPED(arena_free) Arena arena = {0};
    if (client->awaiting == AWAITING_REPLY && client->phase == PHASE_CANDIDATE && !accident)
        return blame_candidate(client, OUTCOME_FAULT, arena_format(&arena, "the GPU worker died: %s", cause.data),
                               error);
    if (is_on_optional_set(client) && !accident)
        return skip_set(client, error);
    if (!client->greeting) {
        client->no_device = strstr(cause.data, "libcuda.so") != NULL;
        return error_set(error, STATUS_ENVIRONMENT, "%s (%s)",
                         client->no_device ? "no NVIDIA driver is installed" : "the GPU worker did not start",
                         cause.data);
    }
    if (++client->unexplained_deaths < UNEXPLAINED_DEATH_LIMIT && !client->settings.wrapper)
        return replace_worker(client, error);
    return error_set(error, STATUS_ENVIRONMENT, "the GPU worker keeps dying with no variant running (%s)", cause.data);
}

static bool enforce_deadline(GpuClient *client, Error *error) {
    bool candidate = client->phase == PHASE_CANDIDATE;
    double limit_s = candidate || is_on_optional_set(client) ? client->settings.kernel_timeout_s + client->patience_s
                                                             : client->settings.device_timeout_s;
    if (client->awaiting == AWAITING_NOTHING || client->phase >= PHASE_WAITING ||
        clock_watched_s() - client->heard_s < limit_s)
        return true;
    if (is_on_optional_set(client))
        return skip_set(client, error);
    if (client->phase == PHASE_REFERENCE)
        return error_set(error, STATUS_BAD_INPUT,
                         "the reference is still running after %s; --device-timeout sets the limit",
                         label_duration(limit_s).text);
    if (!candidate)
        return error_set(error, STATUS_ENVIRONMENT,
                         "the device stopped answering: nothing for %s; --device-timeout sets the limit",
                         label_duration(limit_s).text);
    SCOPED(text_free) Text detail = {0};
    text_format(&detail, "still running after %s; --kernel-timeout sets the limit", label_duration(limit_s).text);
    return blame_candidate(client, OUTCOME_HANG, detail.data, error);
}

bool gpu_client_advance(GpuClient *client, Error *error) {
    bool healthy = true;
    for (cJSON *message; healthy && client->child.process && (message = channel_take(&client->child.channel));)
        healthy = take_message(client, message, error);
    bool abandoned = client->settings.wrapper && client->reply;
    if (healthy && client->child.process && !abandoned)
        healthy = client->child.channel.closed ? handle_death(client, error) : enforce_deadline(client, error);
    if (healthy)
        send_what_is_due(client);
    else if (error->status == STATUS_ENVIRONMENT)
        error_prefix(error, "GPU %d", client->settings.index);
    return healthy;
}

bool gpu_client_attend(GpuClient *client, Error *error) {
    poll(&(struct pollfd){.fd = client->child.channel.descriptor, .events = POLLIN}, 1, 100);
    return gpu_client_advance(client, error);
}
