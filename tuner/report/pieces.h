/* Which variant serves which sizes of a range. */
#ifndef TUNEFORK_REPORT_PIECES_H
#define TUNEFORK_REPORT_PIECES_H

#include "report/document.h"

/* A table, indented for a terminal or else as part of the document. Nothing for a result that is of no range. */
void pieces_write_result(const Document *document, const Result *result, int indent);

#endif
