/* Turns proposals into trials. They are compiled on every core and measured on every GPU, all at once, and each is in
 * the journal before its search hears of it. Proposals may be of many parts: a GPU measures what is ready of one part
 * before it moves on to another. */
#ifndef TUNEFORK_SCHEDULE_EVALUATOR_H
#define TUNEFORK_SCHEDULE_EVALUATOR_H

#include "schedule/part.h"
#include "schedule/search_frame.h"

typedef struct Evaluator Evaluator;

/* What differs between one search and another. */
typedef struct {
    /* The most proposals that wait for a GPU, and the most that are pending at all. */
    size_t ready_a_gpu, pending_a_gpu, pending_a_job;
    /* Told of each trial once it is recorded; may be NULL. */
    void (*observe)(void *context, const Part *part, const Config *config);
    /* Asked about the proposals that wait, whenever one has cost a worker; may be NULL. */
    bool (*is_given_up)(void *context, const Part *part, const Config *config);
    void *context;
} EvaluatorPolicy;

/* It uses the workers of `task`, which outlives it, as `frame` does. */
Evaluator *evaluator_create(const Testbed *task, const SearchFrame *frame, EvaluatorPolicy policy);
/* Abandons what is pending. */
void evaluator_free(Evaluator *evaluator);

/* Takes over the planned build, which is left empty. */
bool evaluator_submit(Evaluator *evaluator, Part *part, const Config *config, Build *build, Error *error);
/* Plans the configuration, and submits that. */
bool evaluator_try(Evaluator *evaluator, Part *part, const Config *config, Error *error);
/* Submitted and not yet recorded. */
size_t evaluator_pending(const Evaluator *evaluator);
/* Whether more proposals are needed to keep the cores and the GPUs busy. */
bool evaluator_has_room(const Evaluator *evaluator);

/* Records what has finished, after waiting for news if `wait` is set. */
bool evaluator_collect(Evaluator *evaluator, bool wait, Error *error);
/* Gives each free GPU something that is ready. */
bool evaluator_dispatch(Evaluator *evaluator, Error *error);
/* Waits for what the GPUs are measuring, so that they can be used otherwise. Compiles go on. */
bool evaluator_pause(Evaluator *evaluator, Error *error);
/* Forgets the proposals that are not on a GPU. */
void evaluator_abandon(Evaluator *evaluator);

#endif
