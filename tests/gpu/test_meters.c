/* Hardware counters and energies of kernels whose answers are known. Where the machine does not permit one or the
 * other, the program ends as skipped. */
#include <math.h>

#include "gpu/suite.h"

enum { SKIPPED = 77 };
static const double ELEMENTS = 1 << 25, TENSOR_BYTES = 4 << 25;
static bool any_skipped;

static void skip_if_said(const Tuned *tuned, const char *part) {
    if (tuned->run.status != 0 || !strstr(tuned->run.err, part))
        return;
    fputs(tuned->run.err, stderr);
    any_skipped = true;
    skip();
}

static const cJSON *entry_of(const Tuned *tuned, const char *family) {
    const cJSON *families = json_get(tuned->results->child, "families"), *entry = NULL;
    cJSON_ArrayForEach(entry, families) {
        if (field_is(entry, "family", family))
            break;
    }
    return entry;
}

static void expect_between(Tuned *tuned, const cJSON *holder, const char *key, double low, double high) {
    double value = json_number(holder, key, NAN);
    expect(tuned, value >= low && value <= high, "%s should be from %g to %g in %s", key, low, high, shown(holder));
}

DEFINE_TEST(counters_show_traffic_bank_conflicts_and_tensor_cores) {
    Tuned tuned = suite_tune("meters", "--profile", 0);
    skip_if_said(&tuned, "not permitted");
    skip_if_said(&tuned, "is using them");
    const cJSON *plain = json_get(entry_of(&tuned, "plain"), "counters"),
                *conflicted = json_get(entry_of(&tuned, "conflicted"), "counters"),
                *wasteful = json_get(entry_of(&tuned, "wasteful"), "counters");
    printf("plain %s\nconflicted %s\nwasteful %s\n", shown(plain), shown(conflicted), shown(wasteful));
    double l2_bytes = json_number(tuned.device, "l2_bytes", 0), planted = 62 * ELEMENTS / 32;
    expect_between(&tuned, plain, "dram_read_bytes", 0.95 * TENSOR_BYTES, 1.2 * TENSOR_BYTES);
    expect_between(&tuned, plain, "dram_write_bytes", 0.95 * TENSOR_BYTES - l2_bytes, 1.2 * TENSOR_BYTES);
    /* A request that crosses between L2's partitions is counted in both. */
    expect_between(&tuned, plain, "l2_bytes", 1.9 * TENSOR_BYTES, 5 * TENSOR_BYTES);
    expect_between(&tuned, plain, "bank_conflicts", 0, 0.01 * planted);
    expect_between(&tuned, conflicted, "bank_conflicts", 0.95 * planted, 1.2 * planted);
    expect_between(&tuned, conflicted, "shared_wavefronts", planted, 1.3 * planted);
    /* The compiler sends a few ordinary instructions down the tensor pipe. */
    expect_between(&tuned, plain, "tensor_active", 0, 0.1);
    expect_between(&tuned, wasteful, "tensor_active", 0.2, 1.01);
    conclude(&tuned);
}

DEFINE_TEST(a_wasteful_variant_loses_by_energy) {
    Tuned tuned = suite_tune("meters", "--objective energy --family plain --family wasteful", 0);
    skip_if_said(&tuned, "cannot measure energy");
    const cJSON *plain = entry_of(&tuned, "plain"), *wasteful = entry_of(&tuned, "wasteful");
    printf("plain %s\nwasteful %s\n", shown(plain), shown(wasteful));
    expect(&tuned, field_is(tuned.results->child, "objective", "energy"), "the result is not by energy");
    expect_winner(&tuned, "large", "plain");
    double energy_uj = json_number(plain, "energy_uj", NAN);
    expect_between(&tuned, wasteful, "energy_uj", 1.2 * energy_uj, INFINITY);
    expect_between(&tuned, plain, "power_w", 15, 1500);
    expect_between(&tuned, plain, "energy_spread_uj", 0, 0.05 * energy_uj);
    /* The rate of the loop and the span are measured by different means, and must agree. */
    double paced_us = energy_uj / json_number(plain, "power_w", NAN);
    expect_between(&tuned, plain, "span_us", 0.7 * paced_us, 1.2 * paced_us);
    conclude(&tuned);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(counters_show_traffic_bank_conflicts_and_tensor_cores),
                                       TEST(a_wasteful_variant_loses_by_energy)};
    test_apply_filter();
    if (cmocka_run_group_tests(tests, NULL, NULL))
        return 1;
    return any_skipped ? SKIPPED : 0;
}
