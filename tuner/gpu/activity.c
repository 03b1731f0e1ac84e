#include "gpu/activity.h"

#include <stdlib.h>

static int earliest_first(const void *left, const void *right) {
    uint64_t a = ((const Activity *)left)->start_ns, b = ((const Activity *)right)->start_ns;
    return (a > b) - (a < b);
}

bool activity_spans(Activity *records, size_t record_count, size_t least_records, double *spans_ns,
                    size_t sample_count) {
    if (record_count)
        qsort(records, record_count, sizeof *records, earliest_first);
    size_t found = 0, usual_count = 0;
    for (size_t i = 0; i < record_count; i++) {
        if (records[i].kind == ACTIVITY_CLOSES_SAMPLE)
            return false;
        if (records[i].kind != ACTIVITY_OPENS_SAMPLE)
            continue;
        size_t first = ++i;
        uint64_t end_ns = 0;
        for (; i < record_count && records[i].kind == ACTIVITY_WORK; i++) {
            if (records[i].end_ns <= records[i].start_ns)
                return false;
            end_ns = records[i].end_ns > end_ns ? records[i].end_ns : end_ns;
        }
        usual_count = found ? usual_count : i - first;
        if (i == record_count || records[i].kind != ACTIVITY_CLOSES_SAMPLE || i == first || i - first < least_records ||
            i - first != usual_count || found == sample_count)
            return false;
        spans_ns[found++] = (double)(end_ns - records[first].start_ns);
    }
    return found == sample_count;
}

void activity_steps(const Activity *records, size_t record_count, double *steps_ns, size_t step_count) {
    size_t first = 1, end = 0;
    while (first < record_count && records[first - 1].kind != ACTIVITY_OPENS_SAMPLE)
        first++;
    for (end = first; end < record_count && records[end].kind == ACTIVITY_WORK;)
        end++;
    if (end - first != step_count || !step_count)
        return;
    uint64_t reached_ns = records[first].start_ns;
    for (size_t i = 0; i < step_count; i++) {
        uint64_t end_ns = records[first + i].end_ns > reached_ns ? records[first + i].end_ns : reached_ns;
        steps_ns[i] = (double)(end_ns - reached_ns);
        reached_ns = end_ns;
    }
}
