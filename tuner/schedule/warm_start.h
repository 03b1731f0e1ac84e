/* Lets a table recorded for another problem, perhaps by another tuner, guide a search among `families`. */
#ifndef TUNEFORK_SCHEDULE_WARM_START_H
#define TUNEFORK_SCHEDULE_WARM_START_H

#include "import/table.h"
#include "search/search.h"

/* Whether any of its rows would be of use. */
bool warm_start_can_guide(const Table *related, const Family *families, size_t family_count);
void warm_start_prime(Search *search, const Table *related, const Family *families, size_t family_count, size_t origin);

#endif
