/* The energy of one launch: its summary, when to stop measuring it, and when two cannot be told apart. A sample is the
 * mean over a window of many launches; gpu/energy_window.h says how one is taken. */
#ifndef TUNEFORK_MODEL_ENERGY_H
#define TUNEFORK_MODEL_ENERGY_H

#include "base/json.h"

/* However wide the intervals, a greater ratio is no tie. */
#define ENERGY_WIDEST_TIE 1.03

/* A zeroed Energy was not measured. A nanojoule is a watt for a nanosecond. */
typedef struct {
    double median_nj;
    double low_nj, high_nj; /* its 95% confidence interval */
    double spread_nj;       /* half the distance between the quartiles */
    double power_w;         /* the board's mean draw meanwhile */
    size_t samples;
} Energy;

/* Sorts the samples. */
Energy energy_summarise(double *samples_nj, size_t count, double power_w);

/* Whether a trial of a search needs another window. `rival_nj` is the energy to beat, or 0. */
bool energy_search_goes_on(const Energy *so_far, double rival_nj);
/* Whether a finalist does. `least_nj` is the lowest of the finalists that it competes with. */
bool energy_finals_go_on(const Energy *so_far, double least_nj, bool hurried);
/* Whether `other` does not measurably use more than `best`. */
bool energy_ties(const Energy *best, const Energy *other);

/* The fields of trials and of entries alike, in microjoules; none for an energy that was not measured. */
void energy_encode(const Energy *energy, cJSON *object);
Energy energy_decode(Decoder *decoder, const cJSON *json);
/* "412 uJ", "1.25 mJ". */
Label energy_label(double energy_nj);

#endif
