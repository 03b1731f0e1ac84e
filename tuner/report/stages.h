/* A network's time and speed-up by stage. */
#ifndef TUNEFORK_REPORT_STAGES_H
#define TUNEFORK_REPORT_STAGES_H

#include "report/document.h"

/* Writes nothing for a winner that calls no stage. Beyond the `most` longest, problems share one row. */
void stages_write_result(const Document *document, const Result *result, size_t most, int indent);

#endif
