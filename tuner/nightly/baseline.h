/* What a night is compared with: the winners of the last complete night, and a baseline that lasts. A result enters the
 * baseline when it is first seen, and again whenever it improves on it; a slower one only when the user accepts it.
 *
 * A file that cannot be read is passed over, so that it concerns its own task alone. */
#ifndef TUNEFORK_NIGHTLY_BASELINE_H
#define TUNEFORK_NIGHTLY_BASELINE_H

#include "nightly/night.h"
#include "store/catalog.h"

/* Before a night: takes the stored winners for the last night's, where that left none. */
bool baseline_begin(const Night *night, Error *error);
/* Fills `lines`, a list as comparison_encode gives. `failures` gets a sentence for each file that cannot be read, and
 * for each result that has failed or is no longer validated. */
bool baseline_compare(const Night *night, const Catalog *tonight, cJSON *lines, cJSON *failures, Error *error);
/* After a night: the stored winners become the last night's. */
bool baseline_advance(const Night *night, Error *error);
/* Makes the stored winners the baseline, and says how many they are. */
bool baseline_accept(const Night *night, size_t *count, Error *error);

#endif
