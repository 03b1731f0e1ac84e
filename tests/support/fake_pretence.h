/* What the fake GPU worker pretends of a plan, as its steps' scalar arguments say. */
#ifndef TUNEFORK_TESTS_FAKE_PRETENCE_H
#define TUNEFORK_TESTS_FAKE_PRETENCE_H

#include "model/plan.h"

typedef enum {
    ACT_NORMALLY,
    ACT_WRONG,
    ACT_FAULT, /* the worker dies without a word */
    ACT_HANG,
    ACT_WRONG_IN_FINALS,
    ACT_LOSE_CONTEXT, /* the worker reports a fault, and ends */
    ACT_REFUSED,
    ACT_FAULT_IN_FINALS,
    ACT_HANG_IN_FINALS,
    ACT_BREAK_DEVICE,      /* a fault, after which no worker starts until the file BROKEN_MARK is removed */
    ACT_BAD_ACCESS,        /* seen only by a sanitizer that sets FAKE_SANITIZER_TOOL=memcheck */
    ACT_RACE,              /* and by racecheck */
    ACT_WAIT,              /* for as long as the file WAIT_MARK exists, with no deadline */
    ACT_WRONG_IN_NETWORK,  /* right as a stage alone */
    ACT_WRONG_ON_CAPTURED, /* only on the inputs that a stage meets in the network */
    ACT_WRONG_IN_VETTING,
    ACT_WRONG_IF_DELAYED,
    ACT_HAZARD,            /* of which racecheck only warns */
    ACT_HANG_AS_WITNESS,   /* on the set "NaN", unless that is skipped */
    ACT_BAD_SHARED_ACCESS, /* seen by both tools */
} Act;

typedef struct {
    double span_ns;
    Act act;
    Digest digest;
    double power_w;
    cJSON *steps_ns;
} Pretence;

/* A NULL step takes 1000 ns. */
static inline Pretence read_step(const Step *step) {
    uint64_t scalars[2] = {1000, ACT_NORMALLY};
    for (size_t i = 0, found = 0; step && i < step->argument_count && found < COUNT_OF(scalars); i++)
        if (step->arguments[i].kind == ARGUMENT_SCALAR)
            scalars[found++] = step->arguments[i].scalar.bits;
    return (Pretence){.span_ns = (double)scalars[0], .act = (Act)scalars[1]};
}

/* Its `steps_ns` lasts until the next call. */
static inline void add_up_steps(const Plan *plan, bool is_stage, Pretence *pretence) {
    static cJSON *steps_ns;
    cJSON_Delete(steps_ns);
    pretence->steps_ns = steps_ns = cJSON_CreateArray();
    pretence->span_ns = 0;
    for (const Step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        Pretence own = read_step(step);
        double span_ns = own.span_ns + (is_stage ? 0 : (double)step->shared_bytes);
        json_push(steps_ns, cJSON_CreateNumber(span_ns));
        pretence->span_ns += span_ns;
        pretence->act = pretence->act == ACT_NORMALLY ? own.act : pretence->act;
    }
}

#endif
