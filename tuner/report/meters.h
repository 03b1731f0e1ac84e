/* The tables of what is measured only on request: energy, and hardware counters. */
#ifndef TUNEFORK_REPORT_METERS_H
#define TUNEFORK_REPORT_METERS_H

#include "report/document.h"

/* Each writes a table for the energies and one for the counters, where any entry has them. */
void meters_write_result(const Document *document, const Result *result, int indent);
void meters_write_bench(const Document *document, const Retiming *retimings, size_t count);

#endif
