#include "gpu/session.h"

#include <string.h>

#include "base/clock.h"
#include "base/install.h"
#include "model/trial.h"

/* A worker that is killed, or dies with no candidate running, may have met an accident. Twice running is none. */
enum { UNEXPLAINED_DEATH_LIMIT = 2 };

static void expect(Session *session, Awaiting awaiting) {
    session->awaiting = awaiting;
    session->phase = PHASE_SUPPORT;
    session->heard_s = session->sent_s = clock_watched_s();
}

static bool start_worker(Session *session, Error *error) {
    const char *const *wrapper = session->settings.wrapper;
    Arena arena = {0};
    size_t count = 0;
    while (wrapper && wrapper[count])
        count++;
    const char **arguments = arena_new(&arena, count + 4, sizeof *arguments);
    for (size_t i = 0; i < count; i++)
        arguments[i] = wrapper[i];
    arguments[count] = install_worker(&arena, "tune-gpu-worker", "TUNEFORK_GPU_WORKER");
    arguments[count + 1] = arena_format(&arena, "%d", session->settings.index);
    arguments[count + 2] = wrapper ? "--bare" : NULL;
    bool started = child_start(&session->child, arguments, error);
    arena_free(&arena);
    session->has_problem = false;
    expect(session, AWAITING_GREETING);
    return started;
}

bool session_start(Session *session, SessionSettings settings, Error *error) {
    *session = (Session){.settings = settings};
    return start_worker(session, error);
}

static void replace_json(cJSON **slot, cJSON *value) {
    cJSON_Delete(*slot);
    *slot = value;
}

void session_stop(Session *session) {
    child_stop(&session->child, NULL);
    cJSON *owned[] = {session->greeting, session->problem_reply, session->problem, session->request, session->reply};
    for (size_t i = 0; i < COUNT_OF(owned); i++)
        cJSON_Delete(owned[i]);
    *session = (Session){0};
}

static void send_what_is_due(Session *session) {
    if (session->awaiting != AWAITING_NOTHING || !session->child.process)
        return;
    bool problem_is_due = session->problem && !session->has_problem;
    if (!problem_is_due && !session->request)
        return;
    expect(session, problem_is_due ? AWAITING_PROBLEM : AWAITING_REPLY);
    session->has_problem |= problem_is_due;
    /* If the worker is gone, the closed channel says so. */
    channel_send(&session->child.channel, problem_is_due ? session->problem : session->request);
}

void session_set_problem(Session *session, cJSON *request) {
    replace_json(&session->problem, request);
    replace_json(&session->problem_reply, NULL);
    session->has_problem = false;
    send_what_is_due(session);
}

void session_send(Session *session, cJSON *request) {
    replace_json(&session->request, request);
    send_what_is_due(session);
}

bool session_is_idle(const Session *session) {
    return session->awaiting == AWAITING_NOTHING && !session->reply;
}

cJSON *session_take_reply(Session *session) {
    cJSON *reply = session->awaiting == AWAITING_NOTHING ? session->reply : NULL;
    if (reply)
        session->reply = NULL;
    return reply;
}

static bool replace_worker(Session *session, Error *error) {
    if (session->settings.wrapper) {
        session->awaiting = AWAITING_NOTHING;
        return true;
    }
    child_stop(&session->child, NULL);
    session->replacements++;
    return start_worker(session, error);
}

/* Takes over `reply`. */
static bool finish_request(Session *session, cJSON *reply, Error *error) {
    session->busy_s += clock_watched_s() - session->sent_s;
    session->awaiting = AWAITING_NOTHING;
    session->unexplained_deaths = 0;
    replace_json(&session->request, NULL);
    replace_json(&session->reply, reply);
    return !json_flag(reply, "lost") || replace_worker(session, error);
}

static bool take_greeting(Session *session, cJSON *message, Error *error) {
    Arena arena = {0};
    Decoder decoder = {.arena = &arena, .error = error};
    device_decode(&decoder, json_get(message, "device"), &session->device);
    arena_free(&arena);
    replace_json(&session->greeting, message);
    session->awaiting = AWAITING_NOTHING;
    return !decoder.failed ||
           error_set(error, STATUS_ENVIRONMENT, "the GPU worker is not this program's: %s", error->message);
}

/* Takes over `message`. */
static bool take_message(Session *session, cJSON *message, Error *error) {
    int phase = text_find(json_string(message, "phase", ""), phase_names, PHASE_COUNT);
    const char *complaint = json_string(message, "error", NULL);
    session->heard_s = clock_watched_s();
    if (phase >= 0) {
        session->phase = (Phase)phase;
        session->entry = (size_t)json_number(message, "entry", 0);
    } else if (complaint) {
        session->no_device = json_flag(message, "no_device");
        error_format(error,
                     json_number(message, "status", 0) == STATUS_BAD_INPUT ? STATUS_BAD_INPUT : STATUS_ENVIRONMENT,
                     "%s", complaint);
    } else if (session->awaiting == AWAITING_GREETING) {
        return take_greeting(session, message, error);
    } else if (session->awaiting == AWAITING_REPLY) {
        return finish_request(session, message, error);
    } else if (session->awaiting == AWAITING_PROBLEM) {
        session->awaiting = AWAITING_NOTHING;
        /* Another problem may have been set while the worker was loading this one. */
        if (session->has_problem && !session->problem_reply) {
            json_set_bool(session->problem, "audit", false);
            session->problem_reply = cJSON_Duplicate(message, true);
        }
    }
    cJSON_Delete(message);
    return !complaint;
}

static bool blame_candidate(Session *session, Outcome outcome, const char *detail, Error *error) {
    cJSON *reply = cJSON_CreateObject();
    Trial trial = trial_failure(outcome, detail);
    trial_encode(&trial, reply);
    json_set_bool(reply, "lost", true);
    json_set_integer(reply, "entry", (int64_t)session->entry);
    return finish_request(session, reply, error);
}

static bool handle_death(Session *session, Error *error) {
    Text cause = {0};
    bool handled = false;
    bool accident = !session->unexplained_deaths && child_was_killed(&session->child);
    child_stop(&session->child, &cause);
    if (session->awaiting == AWAITING_REPLY && session->phase == PHASE_CANDIDATE && !accident) {
        Arena arena = {0};
        handled =
            blame_candidate(session, OUTCOME_FAULT, arena_format(&arena, "the GPU worker died: %s", cause.data), error);
        arena_free(&arena);
    } else if (!session->greeting) {
        session->no_device = strstr(cause.data, "libcuda.so") != NULL;
        error_format(error, STATUS_ENVIRONMENT, "%s (%s)",
                     session->no_device ? "no NVIDIA driver is installed" : "the GPU worker did not start", cause.data);
    } else if (++session->unexplained_deaths < UNEXPLAINED_DEATH_LIMIT && !session->settings.wrapper) {
        handled = replace_worker(session, error);
    } else {
        error_format(error, STATUS_ENVIRONMENT, "the GPU worker keeps dying with no variant running (%s)", cause.data);
    }
    text_free(&cause);
    return handled;
}

static bool enforce_deadline(Session *session, Error *error) {
    bool candidate = session->phase == PHASE_CANDIDATE;
    double limit_s = candidate ? session->settings.kernel_timeout_s : session->settings.device_timeout_s;
    if (session->awaiting == AWAITING_NOTHING || session->phase == PHASE_WAITING ||
        clock_watched_s() - session->heard_s < limit_s)
        return true;
    if (session->phase == PHASE_REFERENCE)
        return error_set(error, STATUS_BAD_INPUT,
                         "the reference is still running after %s; --device-timeout sets the limit",
                         label_duration(limit_s).text);
    if (!candidate)
        return error_set(error, STATUS_ENVIRONMENT,
                         "the device stopped answering: nothing for %s; --device-timeout sets the limit",
                         label_duration(limit_s).text);
    Text detail = {0};
    text_format(&detail, "still running after %s; --kernel-timeout sets the limit", label_duration(limit_s).text);
    bool replaced = blame_candidate(session, OUTCOME_HANG, detail.data, error);
    text_free(&detail);
    return replaced;
}

bool session_advance(Session *session, Error *error) {
    bool healthy = true;
    for (cJSON *message; healthy && session->child.process && (message = channel_take(&session->child.channel));)
        healthy = take_message(session, message, error);
    bool abandoned = session->settings.wrapper && session->reply;
    if (healthy && session->child.process && !abandoned)
        healthy = session->child.channel.closed ? handle_death(session, error) : enforce_deadline(session, error);
    if (healthy)
        send_what_is_due(session);
    else if (error->status == STATUS_ENVIRONMENT)
        error_prefix(error, "GPU %d", session->settings.index);
    return healthy;
}
