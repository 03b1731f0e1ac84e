/* Stress sets: inputs that look for trouble. Each is the problem's first set with one twist given to some of its
 * inputs, so a problem need not list them. docs/validation.md says what each is for. */
#ifndef TUNEFORK_MODEL_STRESS_H
#define TUNEFORK_MODEL_STRESS_H

#include "model/problem.h"

/* The support kernels switch on these numbers. */
typedef enum {
    TWIST_NONE,
    TWIST_NEGATIVE,
    TWIST_POSITIVE,
    TWIST_ABOVE,
    TWIST_BELOW,
    TWIST_SCALE,
    TWIST_ENDS,
    TWIST_WIDE,
    TWIST_ROWS,
    TWIST_BALANCE,
    TWIST_VARY,
    TWIST_INTEGERS,
    TWIST_NAN,
    TWIST_INFINITY,
    TWIST_MINUS_INFINITY,
} Twist;

typedef struct {
    const char *name;
    Twist twist;
    double magnitude; /* how far the twist goes */
    size_t target;    /* for a value that is not finite: 0 puts it in the largest input, 1 in the next */
    bool is_relative; /* a variant must pass it only if the default variant does */
    bool by_element;  /* even an element far smaller than its neighbours must be right */
} StressSet;

enum { STRESS_SET_LIMIT = 19, STRESS_CAUTION_LIMIT = 2 };

/* Fills in those that change an input of this problem, and returns their number. */
size_t stress_sets(const Problem *problem, StressSet sets[STRESS_SET_LIMIT]);
/* The twist that one tensor gets. A reference may be undefined for a variance below zero, so a `caution` of 1 keeps the
 * sign of inputs that are declared positive, and makes no row zero; 2 also that of inputs that are never negative. */
Twist stress_twist(const Problem *problem, const StressSet *set, const Tensor *tensor, int caution);
/* The size of a random input's values. */
double stress_spread(const Distribution *distribution);

#endif
