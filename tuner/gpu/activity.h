/* From the GPU's own records of what ran when, to one span a sample. It is apart from CUPTI so that it can be tested
 * on made-up records. */
#ifndef TUNEFORK_GPU_ACTIVITY_H
#define TUNEFORK_GPU_ACTIVITY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum { ACTIVITY_WORK, ACTIVITY_OPENS_SAMPLE, ACTIVITY_CLOSES_SAMPLE } ActivityKind;

typedef struct {
    ActivityKind kind;
    uint64_t start_ns, end_ns;
} Activity;

/* Sorts the records, and gives each sample the time from its first work's start to its last work's end. False unless
 * there are exactly `sample_count` samples, each of the same number of records and at least `least_records`, all
 * with real times: a missing record must never pass for a short span. */
bool activity_spans(Activity *records, size_t record_count, size_t least_records, double *spans_ns,
                    size_t sample_count);
/* From records that activity_spans accepted: how far each record of the first sample moved the end of its work, which
 * adds up to the span however they overlap. Does nothing unless there is one record for each of the steps. */
void activity_steps(const Activity *records, size_t record_count, double *steps_ns, size_t step_count);

#endif
