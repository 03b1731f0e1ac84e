/* Spans from made-up activity records. */
#include <string.h>

#include "gpu/activity.h"
#include "support/test.h"

/* Two samples of two launches, out of order and with other work between them. The second's launches overlap. */
static const Activity recorded[] = {
    {ACTIVITY_WORK, 1100, 1900},         {ACTIVITY_CLOSES_SAMPLE, 2000, 2010},
    {ACTIVITY_OPENS_SAMPLE, 100, 110},   {ACTIVITY_WORK, 400, 700},
    {ACTIVITY_WORK, 200, 300},           {ACTIVITY_CLOSES_SAMPLE, 800, 810},
    {ACTIVITY_OPENS_SAMPLE, 1000, 1010}, {ACTIVITY_WORK, 1200, 1500},
    {ACTIVITY_WORK, 850, 950},
};
enum { COUNT = COUNT_OF(recorded), IN_SAMPLES = COUNT - 1 };

static Activity *fresh_copy(void) {
    return memcpy(arena_new(test_arena(), 1, sizeof recorded), recorded, sizeof recorded);
}

DEFINE_TEST(a_span_runs_from_the_first_start_to_the_last_end) {
    double spans_ns[2];
    assert_true(activity_spans(fresh_copy(), COUNT, 2, spans_ns, 2));
    assert_true(spans_ns[0] == 500 && spans_ns[1] == 800);
}

DEFINE_TEST(any_dropped_or_empty_record_is_noticed) {
    double spans_ns[3];
    for (size_t i = 0; i < IN_SAMPLES; i++) {
        Activity *records = fresh_copy();
        records[i] = records[COUNT - 1];
        assert_false(activity_spans(records, COUNT - 1, 0, spans_ns, 2));
        records = fresh_copy();
        records[i].start_ns = records[i].end_ns = 0;
        assert_false(activity_spans(records, COUNT, 2, spans_ns, 2) && recorded[i].kind == ACTIVITY_WORK);
        records = fresh_copy();
        records[i].end_ns = 0;
        assert_int_equal(activity_spans(records, COUNT, 2, spans_ns, 2), recorded[i].kind != ACTIVITY_WORK);
    }
    assert_false(activity_spans(NULL, 0, 0, spans_ns, 1));
    assert_false(activity_spans(fresh_copy(), COUNT, 3, spans_ns, 2));
    assert_false(activity_spans(fresh_copy(), COUNT, 2, spans_ns, 1));
    assert_false(activity_spans(fresh_copy(), COUNT, 2, spans_ns, 3));
}

DEFINE_TEST(steps_add_up_to_the_span_however_they_overlap) {
    Activity records[] = {{ACTIVITY_WORK, 10, 20},   {ACTIVITY_OPENS_SAMPLE, 50, 60},
                          {ACTIVITY_WORK, 100, 400}, {ACTIVITY_WORK, 150, 900},
                          {ACTIVITY_WORK, 500, 800}, {ACTIVITY_CLOSES_SAMPLE, 950, 960}};
    double steps_ns[3] = {0};
    activity_steps(records, COUNT_OF(records), steps_ns, 2);
    assert_true(steps_ns[0] == 0);
    activity_steps(records, COUNT_OF(records), steps_ns, 3);
    assert_true(steps_ns[0] == 300 && steps_ns[1] == 500 && steps_ns[2] == 0);
}

RUN_TESTS(TEST(steps_add_up_to_the_span_however_they_overlap), TEST(a_span_runs_from_the_first_start_to_the_last_end),
          TEST(any_dropped_or_empty_record_is_noticed))
