/* The binary keys of the plans that a context depends on, such as a reference that is a kernel. The journal remembers
 * them, so that a finished job costs no compile. */
#ifndef TUNEFORK_SCHEDULE_BINARY_KEYS_H
#define TUNEFORK_SCHEDULE_BINARY_KEYS_H

#include "schedule/testbed.h"
#include "store/store.h"

/* A plan that has no kernels, or does not compile, stands for itself: it gets its plan key. */
bool binary_key_find(Store *store, const Testbed *testbed, const Plan *plan, Digest *key, Error *error);
/* Sets the testbed's reference_key, which its context needs. */
bool binary_key_of_reference(Store *store, Testbed *testbed, Error *error);

#endif
