/* What `tune` and a GPU worker say to each other. The worker is started as `tune-gpu-worker INDEX [--bare]`; a bare
 * one runs under compute-sanitizer or reads hardware counters, so it uses neither CUPTI's tracing nor guard bands. A
 * "build" is build_encode's object.
 *
 *   greeting                                       {device, device_count, driver, libraries, and "no_energy":
 *                                                   why, where the energy counter cannot be read; "exclusive":
 *                                                   true, where one process at a time may use the GPU}
 *   {request: "problem", problem, support: [path], {sets: [{name, magnitude}], warnings: [text]}
 *    reference: [path], cache, timer, audit}
 *   {request: "measure", build, rival_ns}          a trial
 *   {request: "choose", entries: [a baseline's     {}, once it has their algorithms, and has worked out answers ahead
 *    build]}
 *   {request: "finals", entries: [build, with      {entries: [trial, with "libraries": [text]], conditions}
 *    "baseline": true for one], hurried,
 *    seed: for fresh inputs, if they are wanted,
 *    time_s: if there is a limit}
 *   {request: "vet", entries: [build, with         {entries: [trial], stress_sets: [{name, magnitude}]}
 *    "disturbed": true for one that is compiled
 *    so, and "witness": true for a last one that
 *    is the default variant]}
 *   {request: "launch", entries: [a "problem"      {}, after which the worker ends
 *    request, with "build"]}
 *   {request: "vacate", bytes}                     {}, once another process can have so much memory; the
 *                                                  problem must then be sent again
 *   {request: "profile", build, with a baseline's  {counters}, or a failed trial
 *    "libraries" from the finals}
 *
 * For a task with stages, whose own problem is the present one:
 *
 *   {request: "capture", build: of an outline,     {captured: true}, or a failed trial
 *    stages: {PROBLEM: its request, with "save"}}
 *   {request: "itemise", entries: [build]}         {entries: [trial, with "steps_ns" where they are known]}
 *
 * A stage's "problem" has "stage": true, and its "measure" has "thorough": even a clear loser meets every input set.
 * With "outputs_only" the audit changes no input. Every reply has "peak_bytes", the most of the GPU's memory that the
 * worker has seen in use, and "spent", as in gpu/worker/chores.h.
 *
 * A "measure" with "leader_ns", which is 0 at first, is of a problem that is costly to check. Only a variant that is no
 * slower meets more than the first input set, and none meets the stress sets.
 *
 * A build that calls several stages has "staged": true. The replies to "finals" and "vet" have "weight_divisor" where
 * gpu/worker/damping.h applies.
 *
 * With "objective": "energy", "measure" and "finals" give every timed trial its energy too, and "measure" has
 * "rival_nj" in place of "rival_ns".
 *
 * A "tentative" problem is at a shape that nobody asked for. Its sets, and any problem's stress sets, may be beyond the
 * reference: a phase then names the "set", and if the worker ends in it, the next is told in "skipped": [name].
 *
 * Before its reply the worker sends any number of {phase, entry}, each of which restarts a deadline. Two replies end
 * the worker: {error, status} when the script or the environment is at fault (with "no_device" when there is no such
 * GPU), and {lost: true, entry} with a trial's fields when a candidate destroyed the context. After an error with
 * "crowded", the next worker is told in the problem's "crowded" how often that has happened, and waits for more free
 * memory. */
#ifndef TUNEFORK_GPU_PROTOCOL_H
#define TUNEFORK_GPU_PROTOCOL_H

typedef enum {
    PHASE_SUPPORT,   /* the worker's own work; trouble here is never a candidate's fault */
    PHASE_CANDIDATE, /* that entry's kernels are running */
    PHASE_REFERENCE, /* the script's own reference kernel is */
    PHASE_WITNESS,   /* the default variant is, to show whether it gets a set right */
    PHASE_WAITING,   /* for another run to leave the GPU; there is no deadline */
    PHASE_CROWDED,   /* likewise, for other runs to free its memory */
    PHASE_COUNT,
} Phase;

typedef enum { CACHE_COLD, CACHE_WARM, CACHE_MODE_COUNT } CacheMode;
typedef enum { TIMER_CUPTI, TIMER_EVENTS, TIMER_KIND_COUNT } TimerKind;

extern const char *const phase_names[PHASE_COUNT];
extern const char *const cache_mode_names[CACHE_MODE_COUNT];
extern const char *const timer_names[TIMER_KIND_COUNT];

#endif
