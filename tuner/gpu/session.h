/* One GPU as `tune` sees it: a worker process that takes a request at a time. When a candidate kills or hangs the
 * worker, a new one is started and given the problem again, and only then is the candidate's fate handed out as the
 * reply. So if it is the device that has failed, that is an error and no candidate is blamed. */
#ifndef TUNEFORK_GPU_SESSION_H
#define TUNEFORK_GPU_SESSION_H

#include "base/child.h"
#include "gpu/protocol.h"
#include "model/device.h"

typedef struct {
    int index;
    double kernel_timeout_s; /* for one run of a candidate */
    double device_timeout_s; /* for any one step of the worker's own */
    /* A sanitizer's command line, ending with NULL. Its worker is bare and is not replaced. */
    const char *const *wrapper;
} SessionSettings;

typedef enum { AWAITING_NOTHING, AWAITING_GREETING, AWAITING_PROBLEM, AWAITING_REPLY } Awaiting;

typedef struct {
    SessionSettings settings;
    /* Known once the session has first been idle. */
    cJSON *greeting;
    Device device;
    cJSON *problem_reply; /* the first to the present problem */
    bool no_device;       /* why it failed to start */
    size_t replacements;
    double busy_s;
    /* The rest is the module's own. */
    Child child;
    Awaiting awaiting;
    cJSON *problem, *request, *reply;
    bool has_problem; /* the present worker was sent it */
    Phase phase;
    size_t entry, unexplained_deaths;
    double heard_s, sent_s;
} Session;

bool session_start(Session *session, SessionSettings settings, Error *error);
/* A zeroed Session is stopped already. */
void session_stop(Session *session);

/* Both take over their request, which goes out when the worker is ready for it. Send only to an idle session. */
void session_set_problem(Session *session, cJSON *request);
void session_send(Session *session, cJSON *request);
bool session_is_idle(const Session *session);
/* NULL until there is one. That of a lost worker has "lost", "entry", and a trial's outcome and detail. */
cJSON *session_take_reply(Session *session);

/* Reads messages, enforces the deadline and sends what is due, without waiting. */
bool session_advance(Session *session, Error *error);

#endif
