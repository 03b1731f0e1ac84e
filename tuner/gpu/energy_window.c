#include "gpu/energy_window.h"

/* Clocks and the sensor take this long to follow a new load. It is also the slowest counter's period. */
static const double SETTLING_S = 0.1;
/* Two of those periods, less what polling may take from them. */
static const double LEAST_LENGTH_S = 0.18;
enum { LEAST_EDGES = 3 };
static const double PATIENCE_S = 5;

static void trend_add(Trend *trend, double at_s, double value) {
    if (!trend->count++) {
        trend->first_s = at_s;
        trend->first_value = value;
    }
    double rise = value - trend->first_value;
    trend->length_s = at_s - trend->first_s;
    trend->time_sum += trend->length_s;
    trend->value_sum += rise;
    trend->square_sum += trend->length_s * trend->length_s;
    trend->product_sum += trend->length_s * rise;
}

static double trend_slope(const Trend *trend) {
    double count = (double)trend->count;
    return (count * trend->product_sum - trend->time_sum * trend->value_sum) /
           (count * trend->square_sum - trend->time_sum * trend->time_sum);
}

void energy_window_note_reading(EnergyWindow *window, double at_s, double total_j) {
    double edge_s = (window->read_s + at_s) / 2;
    /* Edges count from the end of a launch, so that each phase of a long plan has its due weight. */
    bool counts = window->has_reading && window->launches.count && edge_s >= window->launches.first_s;
    if (counts && total_j > window->read_j)
        trend_add(&window->joules, edge_s, total_j);
    else if (total_j < window->read_j)
        window->joules = (Trend){0};
    window->has_reading = true;
    window->read_s = at_s;
    window->read_j = total_j;
}

void energy_window_note_launches(EnergyWindow *window, double at_s, double total) {
    if (at_s >= window->started_s + SETTLING_S)
        trend_add(&window->launches, at_s, total);
}

bool energy_window_is_complete(const EnergyWindow *window) {
    return window->joules.count >= LEAST_EDGES && window->joules.length_s >= LEAST_LENGTH_S &&
           window->launches.length_s >= LEAST_LENGTH_S;
}

bool energy_window_is_hopeless(const EnergyWindow *window) {
    return window->launches.length_s > PATIENCE_S && !energy_window_is_complete(window);
}

double energy_window_power_w(const EnergyWindow *window) {
    return trend_slope(&window->joules);
}

double energy_window_launch_nj(const EnergyWindow *window) {
    return 1e9 * energy_window_power_w(window) / trend_slope(&window->launches);
}
