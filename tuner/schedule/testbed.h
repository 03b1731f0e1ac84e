/* One instance set up on the GPUs of one model: where its variants are measured. The GPUs are given the problem only
 * when something is to be measured, so a finished job costs no compile. */
#ifndef TUNEFORK_SCHEDULE_TESTBED_H
#define TUNEFORK_SCHEDULE_TESTBED_H

#include "compile/build.h"
#include "model/objective.h"
#include "schedule/workers.h"
#include "script/space.h"

/* Every record and result names its stage; a task that declares none has this one. */
#define MAIN_STAGE "main"

typedef enum { TESTBED_UNUSED, TESTBED_COMPILING, TESTBED_LOADING, TESTBED_READY } TestbedState;

/* What a testbed's `vetted` holds. */
typedef enum { PASSED_HURRIED, PASSED, PASSED_AS_GENERAL } VettingLevel;

/* It must not move once it is in use. */
typedef struct {
    Workers *workers;
    GpuClient *clients; /* finalists are compared on the first */
    size_t client_count;
    Instance *instance;
    CacheMode cache;
    TimerKind timer;
    Objective objective;
    const Instance *task; /* of a stage's instance; otherwise NULL */
    bool unaudited;
    bool is_tentative; /* see gpu/protocol.h */
    /* Told when a stage's variant, an element of an entry's "stages", fails in vetting; may be NULL. */
    bool (*disqualify_stage)(void *context, const cJSON *choice, const Trial *failure, Error *error);
    void *context;
    DigestMap vetted;                  /* by binary key; see schedule/finals/vetting.h */
    double sanitizing_end_s;           /* when a long run of the sanitizer is cut short; 0 for never */
    const char *unsanitized;           /* why the sanitizer did not check one of those; else NULL */
    struct Sanitizer *early_sanitizer; /* see schedule/finals/sanitize.h */
    TestbedState state;
    Build support, reference;
    Digest reference_key; /* of a reference that is a kernel, once it is known; see binary_keys.h */
    cJSON *reply;         /* the first to its problem */
} Testbed;

Testbed testbed_make(Workers *workers, GpuClient *clients, size_t client_count, Instance *instance, CacheMode cache,
                     TimerKind timer, Objective objective);
/* For a stage of `parent`'s task, or another shape of it, on the same GPUs. It measures by time. */
Testbed testbed_within(const Testbed *parent, Instance *instance, CacheMode cache);

/* What its records name as their stage, and the name of the task's shape. */
const char *testbed_stage(const Testbed *testbed);
const char *testbed_shape(const Testbed *testbed);
/* Whether it is a region so large that only its leaders meet every input set, and so only those may be assembled. */
bool testbed_is_costly(const Testbed *testbed);
/* Digest of all that makes two measurements of one plan comparable: the problem, the GPU, the compiler, the rules. It
 * needs reference_key. */
Digest testbed_context(const Testbed *testbed);
/* {stage, shape, sizes, precision, cache, timer}, and an objective other than time: what a result is a result of. */
cJSON *testbed_identity(const Testbed *testbed);

/* `wanted`, or time, with a warning, if one of the clients cannot measure it. */
Objective testbed_feasible_objective(const GpuClient *clients, size_t count, Objective wanted);

/* Starts compiling the reference, if it has not, and says whether that is done. */
bool testbed_compile(Testbed *testbed, bool *compiled, Error *error);
/* Gives a client the problem unless it has it, once that is compiled. Other testbeds may take their turns there. */
void testbed_occupy(Testbed *testbed, GpuClient *client);
/* Prints the script's own warnings, the first time that a client has loaded the problem. */
void testbed_note_reply(Testbed *testbed, const GpuClient *client);

/* Tells the user, and adds to the warnings that results are stored with, once. The testbed has been ready. */
void testbed_warn(Testbed *testbed, const char *format, ...) PRINTF_LIKE(2);

/* Takes the next step toward TESTBED_READY, where all the clients have the problem, without waiting. */
bool testbed_prepare(Testbed *testbed, Error *error);
bool testbed_await(Testbed *testbed, Error *error);
/* Has the first client, which is idle and has the problem, answer a request. Takes over the request; the caller
 * deletes the reply. */
cJSON *testbed_ask(Testbed *testbed, cJSON *request, Error *error);
/* The "problem" request, once the testbed is past compiling. */
cJSON *testbed_problem_request(const Testbed *testbed);
void testbed_close(Testbed *testbed);
bool testbed_has_vetted(const Testbed *testbed, Digest key, VettingLevel level);

#endif
