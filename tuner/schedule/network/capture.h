/* Getting the inputs that parts meet in their networks. A GPU writes them to a file in the cache folder, which outlives
 * a worker and serves every GPU, and is deleted when the search ends. */
#ifndef TUNEFORK_SCHEDULE_NETWORK_CAPTURE_H
#define TUNEFORK_SCHEDULE_NETWORK_CAPTURE_H

#include "schedule/network/sketch.h"

/* For all the parts whose source this is. A sketch whose own launches fail is recorded and broken. The GPUs must be
 * idle. An interruption leaves the parts uncaptured. */
bool capture_sketch(Sketches *sketches, Sketch *sketch, Error *error);
void capture_close(Sketches *sketches);

#endif
