/* One GPU as `tune` sees it: a worker process that takes a request at a time. When a candidate kills or hangs the
 * worker, a new one is started and given the problem again, and only then is the candidate's fate handed out as the
 * reply. So if it is the device that has failed, that is an error and no candidate is blamed. */
#ifndef TUNEFORK_GPU_STATION_H
#define TUNEFORK_GPU_STATION_H

#include "base/child.h"
#include "gpu/protocol.h"
#include "model/device.h"

typedef struct {
    int index;
    double kernel_timeout_s; /* for one run of a candidate */
    double device_timeout_s; /* for any one step of the worker's own */
    /* A sanitizer's command line, or an empty one, ending with NULL. Its worker is bare and is not replaced. */
    const char *const *wrapper;
} StationSettings;

typedef enum { AWAITING_NOTHING, AWAITING_GREETING, AWAITING_PROBLEM, AWAITING_REPLY } Awaiting;

typedef struct {
    StationSettings settings;
    /* Known once the station has first been idle. */
    cJSON *greeting;
    Device device;
    cJSON *problem_reply; /* the first to the present problem */
    bool no_device;       /* why it failed to start */
    size_t replacements;
    double busy_s;
    double peak_bytes; /* of the GPU's memory in use */
    const void *guest; /* whose problem it has, for that one to keep track */
    /* The rest is the module's own. */
    Child child;
    Awaiting awaiting;
    cJSON *problem, *request, *reply;
    bool has_problem; /* the present worker was sent it */
    Phase phase;
    Label set; /* that the phase names, if any */
    size_t entry, unexplained_deaths;
    double heard_s, sent_s, patience_s;
} Station;

bool station_start(Station *station, StationSettings settings, Error *error);
/* A zeroed Station is stopped already. */
void station_stop(Station *station);

/* Ends an idle station's worker, so that another process can have the GPU, and later starts a new one. */
void station_suspend(Station *station);
bool station_resume(Station *station, Error *error);

/* Both take over their request, which goes out when the worker is ready for it. Send only to an idle station. */
void station_set_problem(Station *station, cJSON *request);
void station_send(Station *station, cJSON *request);
bool station_is_idle(const Station *station);
/* NULL until there is one. That of a lost worker has "lost", "entry", and a trial's outcome and detail. */
cJSON *station_take_reply(Station *station);

/* Reads messages, enforces the deadline and sends what is due, without waiting. */
bool station_advance(Station *station, Error *error);
/* For a station outside the rig: sleeps until its worker has something to say, or for a moment, and then advances. */
bool station_attend(Station *station, Error *error);

#endif
