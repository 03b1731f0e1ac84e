/* From readings of a GPU's energy counter, taken while a plan runs over and over, to the energy of one launch. It is
 * apart from NVML so that it can be tested on made-up counters.
 *
 * The counter steps only every 20 to 100 ms, so a reading is stale by an unknown time, except at an edge: the moment
 * when it changes. Power is the slope through the edges, the rate is the slope through the counts of finished
 * launches, and their quotient is the energy. */
#ifndef TUNEFORK_GPU_ENERGY_WINDOW_H
#define TUNEFORK_GPU_ENERGY_WINDOW_H

#include <stdbool.h>
#include <stddef.h>

/* A least-squares line through points that come in order of time. The sums are of distances from the first. */
typedef struct {
    size_t count;
    double first_s, first_value, length_s;
    double time_sum, value_sum, square_sum, product_sum;
} Trend;

/* Set `started_s` to when the load began, and zero the rest. */
typedef struct {
    double started_s;
    double read_s, read_j; /* the latest reading */
    bool has_reading;
    Trend joules, launches;
} EnergyWindow;

void energy_window_note_reading(EnergyWindow *window, double at_s, double total_j);
void energy_window_note_launches(EnergyWindow *window, double at_s, double total);

bool energy_window_is_complete(const EnergyWindow *window);
/* Launches have been finishing for seconds, and the counter has not kept up. */
bool energy_window_is_hopeless(const EnergyWindow *window);

/* Both are of a complete window. */
double energy_window_power_w(const EnergyWindow *window);
double energy_window_launch_nj(const EnergyWindow *window);

#endif
