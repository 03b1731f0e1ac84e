#include "schedule/search_loop.h"

#include "base/clock.h"

bool search_loop_run(Search *search, const Evaluator *evaluator, double *proposing_s, Error *error) {
    size_t waiting = 0;
    for (bool more = true;;) {
        Config config;
        while (more && (!waiting || evaluator->has_room(evaluator->context))) {
            double start_s = clock_now_s();
            more = search_propose(search, &config);
            *proposing_s += clock_now_s() - start_s;
            if (more && !evaluator->submit(evaluator->context, &config, error))
                return false;
            waiting += more;
        }
        if (!waiting)
            return true;
        double cost = 0;
        AwaitStatus status = evaluator->await(evaluator->context, &config, &cost, error);
        if (status == AWAIT_STOPPED || status == AWAIT_FAILED)
            return status == AWAIT_STOPPED;
        if (status == AWAIT_RESULT) {
            search_observe(search, &config, cost);
            waiting--;
        }
    }
}
