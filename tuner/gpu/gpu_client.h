/* One GPU as `tune` sees it: a worker process that takes a request at a time. When a candidate kills or hangs the
 * worker, a new one is started and given the problem again, and only then is the candidate's fate handed out as the
 * reply. So if it is the device that has failed, that is an error and no candidate is blamed. */
#ifndef TUNEFORK_GPU_GPU_CLIENT_H
#define TUNEFORK_GPU_GPU_CLIENT_H

#include "base/child.h"
#include "gpu/protocol.h"
#include "model/device.h"

typedef struct {
    int index;
    double kernel_timeout_s; /* for one run of a candidate */
    double device_timeout_s; /* for any one step of the worker's own */
    /* A sanitizer's command line, or an empty one, ending with NULL. Its worker is bare and is not replaced. */
    const char *const *wrapper;
} GpuClientSettings;

typedef enum { AWAITING_NOTHING, AWAITING_GREETING, AWAITING_PROBLEM, AWAITING_REPLY } Awaiting;

typedef struct {
    GpuClientSettings settings;
    /* Known once the client has first been idle. */
    cJSON *greeting;
    Device device;
    cJSON *problem_reply; /* the first to the present problem */
    bool no_device;       /* why it failed to start */
    size_t replacements;
    double busy_s;
    cJSON *spent;              /* by kind of request, the sums of the replies' "spent"; anyone may take it */
    double peak_bytes;         /* of the GPU's memory in use */
    const void *problem_owner; /* whose problem it has, for that one to keep track */
    /* The rest is the module's own. */
    Child child;
    Awaiting awaiting;
    cJSON *problem, *request, *reply;
    bool has_problem; /* the present worker was sent it */
    bool was_crowded;
    Phase phase;
    Label set; /* that the phase names, if any */
    size_t entry, unexplained_deaths;
    double heard_s, sent_s, patience_s;
} GpuClient;

bool gpu_client_start(GpuClient *client, GpuClientSettings settings, Error *error);
/* A zeroed GpuClient is stopped already. */
void gpu_client_stop(GpuClient *client);

/* Ends an idle client's worker, so that another process can have the GPU, and later starts a new one. */
void gpu_client_suspend(GpuClient *client);
bool gpu_client_resume(GpuClient *client, Error *error);

/* Both take over their request, which goes out when the worker is ready for it. Send only to an idle client. */
void gpu_client_set_problem(GpuClient *client, cJSON *request);
void gpu_client_send(GpuClient *client, cJSON *request);
/* NULL until there is one. That of a lost worker has "lost", "entry", and a trial's outcome and detail. */
cJSON *gpu_client_take_reply(GpuClient *client);

/* Reads messages, enforces the deadline and sends what is due, without waiting. */
bool gpu_client_advance(GpuClient *client, Error *error);
/* For a client on its own: sleeps until its worker has something to say, or for a moment, and then advances. */
bool gpu_client_attend(GpuClient *client, Error *error);

#endif
