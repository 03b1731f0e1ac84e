/* The types that a kernel's pointer may be known to point to, and whether a tensor's elements can be read as them. */
#ifndef TUNEFORK_MODEL_POINTEE_H
#define TUNEFORK_MODEL_POINTEE_H

#include "model/element.h"

typedef struct {
    const char *name; /* in CUDA C++ */
    ElementType lane; /* itself, or a vector's element */
    bool is_vector;
    const char *macro; /* defined where the type is; NULL for one that is built in */
} Pointee;

/* Ends with a NULL name. void, char and structures are not among them: anything may be read as those. */
extern const Pointee pointees[];
/* NULL when there is none. */
const Pointee *pointee_find(const char *name);

typedef enum { READING_RIGHT, READING_DOUBTFUL, READING_WRONG } Reading;
Reading pointee_reading(const Pointee *pointee, ElementType element);

#endif
