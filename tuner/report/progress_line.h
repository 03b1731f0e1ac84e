/* Progress on standard error: one line redrawn in place on a terminal, and otherwise a plain line now and then. */
#ifndef TUNEFORK_REPORT_PROGRESS_LINE_H
#define TUNEFORK_REPORT_PROGRESS_LINE_H

#include "model/progress.h"

/* A zeroed ProgressLine has shown nothing. */
typedef struct {
    double shown_s;
} ProgressLine;

/* Cheap to call often. NULL takes the line down. */
void progress_show(ProgressLine *line, const Progress *progress);

#endif
