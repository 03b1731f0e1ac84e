#include "model/energy.h"

#include <stdio.h>

#include "model/statistics.h"

/* A window takes a few tenths of a second, so a variant this far behind gets the fewest. */
static const double CLEAR_LOSER = 1.15;
enum { SEARCH_WINDOWS = 3, LOSER_WINDOWS = 3, LEAST_FINAL_WINDOWS = 6, MOST_FINAL_WINDOWS = 12 };
/* The interval's half-width over the median that is good enough. */
static const double TIGHTNESS = 0.01;
/* Leakage follows the chip's temperature, so this and the widest tie are twice as wide as for spans. */
static const double SAME_ENERGY = 1.01;

Energy energy_summarise(double *samples_nj, size_t count, double power_w) {
    Timing summary = timing_summarise(samples_nj, count);
    return (Energy){summary.span_ns, summary.low_ns, summary.high_ns, summary.spread_ns, power_w, count};
}

static bool is_clear_loser(const Energy *energy, double rival_nj) {
    return rival_nj > 0 && energy->low_nj > CLEAR_LOSER * rival_nj;
}

bool energy_search_goes_on(const Energy *so_far, double rival_nj) {
    return so_far->samples < (is_clear_loser(so_far, rival_nj) ? 1 : SEARCH_WINDOWS);
}

bool energy_finals_go_on(const Energy *so_far, double least_nj, bool hurried) {
    if (hurried)
        return so_far->samples == 0;
    if (is_clear_loser(so_far, least_nj))
        return so_far->samples < LOSER_WINDOWS;
    bool tight = so_far->high_nj - so_far->low_nj <= 2 * TIGHTNESS * so_far->median_nj;
    return so_far->samples < (tight ? LEAST_FINAL_WINDOWS : MOST_FINAL_WINDOWS);
}

bool energy_ties(const Energy *best, const Energy *other) {
    return other->median_nj <= best->median_nj * SAME_ENERGY ||
           (other->low_nj <= best->high_nj && other->median_nj <= best->median_nj * ENERGY_WIDEST_TIE);
}

void energy_encode(const Energy *energy, cJSON *object) {
    if (!energy->samples)
        return;
    json_set_rounded(object, "energy_uj", energy->median_nj / 1000, 5);
    json_set_rounded(object, "energy_low_uj", energy->low_nj / 1000, 5);
    json_set_rounded(object, "energy_high_uj", energy->high_nj / 1000, 5);
    json_set_rounded(object, "energy_spread_uj", energy->spread_nj / 1000, 2);
    json_set_integer(object, "energy_samples", (int64_t)energy->samples);
    json_set_rounded(object, "power_w", energy->power_w, 3);
}

Energy energy_decode(Decoder *decoder, const cJSON *json) {
    Energy energy = {0};
    if (!json_get(json, "energy_uj"))
        return energy;
    energy.median_nj = 1000 * decode_number(decoder, json, "energy_uj");
    if (energy.median_nj <= 0)
        decode_fail(decoder, "energy_uj", "above zero");
    energy.low_nj = 1000 * decode_number(decoder, json, "energy_low_uj");
    energy.high_nj = 1000 * decode_number(decoder, json, "energy_high_uj");
    energy.spread_nj = 1000 * decode_number(decoder, json, "energy_spread_uj");
    energy.samples = (size_t)decode_integer(decoder, json, "energy_samples", 1, INT32_MAX);
    energy.power_w = decode_number(decoder, json, "power_w");
    return energy;
}

Label energy_label(double energy_nj) {
    Label label;
    const char *unit = energy_nj < 1e6 ? "uJ" : energy_nj < 1e9 ? "mJ" : "J";
    double value = energy_nj / (energy_nj < 1e6 ? 1e3 : energy_nj < 1e9 ? 1e6 : 1e9);
    snprintf(label.text, sizeof label.text, "%.*f %s", value < 10 ? 2 : value < 100, value, unit);
    return label;
}
