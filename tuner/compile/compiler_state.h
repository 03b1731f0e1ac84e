/* What the compiler's pool of workers and its queue share. */
#ifndef TUNEFORK_COMPILE_COMPILER_STATE_H
#define TUNEFORK_COMPILE_COMPILER_STATE_H

#include "base/child.h"
#include "compile/compiler.h"

typedef struct {
    Compiled public; /* first, so that a Compiled is its Job */
    Digest key, source_key;
    Source source;
    cJSON *request, *reflection;
    size_t holders; /* none while it is only anticipated */
    bool essential, running, was_killed;
    Arena arena;
} Job;

typedef struct {
    Child child;
    Job *job;
    bool greeted;
    double started_s;
    size_t served;
} Worker;

typedef struct {
    size_t count;
    double log_sum;        /* of compile times, for their geometric mean */
    double longest_nvcc_s; /* a new worker parses the headers again, which the usual compile does not */
} Pace;

struct Compiler {
    CompilerSettings settings;
    Arena arena;
    const char *program, *version, *architectures, *cache;
    const char *headers;      /* the toolkit's folder */
    const char *scratch;      /* a folder that the first worker to run nvcc makes */
    const char *nvcc_version; /* NULL until it is wanted; "" where there is none */
    DigestMap header_digests, seen;
    double tended_s; /* when the cache last was */
    size_t compiled_when_tended;
    Worker *workers;
    Job **jobs; /* oldest first */
    size_t job_count, job_capacity;
    /* Failures are not cached on disk, since the journal has them, but one run does not repeat them. */
    Compiled *failures;
    size_t failure_count, failure_capacity;
    DigestMap failure_of;
    Pace *paces;
    size_t pace_count, pace_capacity;
    DigestMap pace_of;
    CompilerTotals totals;
};

/* Finds it, or adds it. A new one is finished at once if its outcome is known. */
Job *queue_job(Compiler *compiler, const Unit *unit, const Device *device, bool essential, bool is_reflection);
/* What a free worker should take, or NULL. */
Job *queue_next_job(const Compiler *compiler);
/* How many of the anticipated jobs that wait could start now. */
size_t queue_spare_work(const Compiler *compiler);
/* Finishes a job with the binary at its path. */
bool queue_load_binary(Job *job, Error *error);
void queue_free_job(Job *job);

#endif
