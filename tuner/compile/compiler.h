/* The pool of compile workers and the cubin cache behind it. Each distinct unit is compiled once: a request is
 * answered from the cache, joins a compile under way, or queues. A worker that dies or overruns is replaced. */
#ifndef TUNEFORK_COMPILE_COMPILER_H
#define TUNEFORK_COMPILE_COMPILER_H

#include <poll.h>

#include "model/binary.h"
#include "model/device.h"
#include "model/trial.h"

typedef struct Compiler Compiler;

typedef struct {
    size_t jobs;
    /* For one compile. With 0 the limit is two minutes, and less for a source whose other variants are quick. */
    double timeout_s;
    bool whole_logs; /* for failures, in place of the excerpt that a journal keeps */
} CompilerSettings;

/* One unit's compile, shared by all who asked for it. */
typedef struct {
    bool finished;
    Outcome outcome;   /* OUTCOME_TIMED stands for success */
    bool missing_file; /* it failed for want of a header */
    const char *detail, *path;
    Binary binary;    /* without the cubin, which is in the file at `path` */
    double compile_s; /* 0 from the cache */
} Compiled;

typedef struct {
    size_t compiled, from_cache;
    double busy_s; /* summed over workers */
} CompilerTotals;

/* The cores that this process may use. */
size_t compiler_default_jobs(void);
/* No compile is cut off sooner. */
double compiler_least_timeout_s(CompilerSettings settings);
/* Starts one worker to learn the toolchain; the others start when there is work for them. */
Compiler *compiler_create(CompilerSettings settings, Error *error);
void compiler_free(Compiler *compiler);
/* NVRTC's full version. */
const char *compiler_version(const Compiler *compiler);
/* Whether what that nvcc compiled is still good. It is for NULL, which is NVRTC, and on a node without any nvcc. */
bool compiler_accepts(Compiler *compiler, const char *wanted);
/* Those that it compiles for, such as "sm_75,sm_80". */
const char *compiler_architectures(const Compiler *compiler);
size_t compiler_jobs(const Compiler *compiler);
CompilerTotals compiler_totals(const Compiler *compiler);
/* True only the first time for each key: for what a run should say once. */
bool compiler_first_sight(Compiler *compiler, Digest key);

/* An essential unit, such as a reference's, goes ahead of the queue and always has the full time. The unit's source
 * must outlive the compiler. */
const Compiled *compiler_request(Compiler *compiler, const Unit *unit, const Device *device, bool essential);
/* A compile that nobody wants any more is abandoned. */
void compiler_release(Compiler *compiler, const Compiled *compiled);
/* Has a unit compiled that is likely to be requested, on a core that no request needs and never on the last one. */
void compiler_anticipate(Compiler *compiler, const Unit *unit, const Device *device, bool essential);
/* Abandons what was anticipated and has not been requested. */
void compiler_forget_anticipated(Compiler *compiler, bool keeps_essential);
/* Queued or under way. What is only anticipated counts once it is under way. */
size_t compiler_backlog(const Compiler *compiler);

/* Waits for what worker/reflection.h says of the unit's kernel, or of all if it names none; {"log"} if it does not
 * compile. */
cJSON *compiler_reflect(Compiler *compiler, const Unit *unit, const Device *device, Error *error);

/* Takes replies, enforces deadlines and hands out work, without waiting. Fails only when the environment does. */
bool compiler_advance(Compiler *compiler, Error *error);
/* Stores at most `jobs` descriptors that will be readable when there is more to do, and returns how many. */
size_t compiler_watch(const Compiler *compiler, struct pollfd *watched);
/* Sleeps until a worker has something to say, or a short while, and then advances. */
bool compiler_wait(Compiler *compiler, Error *error);
/* Advances until nothing is queued or under way. */
bool compiler_drain(Compiler *compiler, Error *error);

#endif
