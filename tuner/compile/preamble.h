/* What stands before a unit's source when it is compiled. */
#ifndef TUNEFORK_COMPILE_PREAMBLE_H
#define TUNEFORK_COMPILE_PREAMBLE_H

#include "model/plan.h"

/* Appends the unit's macros as #define lines. As -D options they would also rewrite the compiler's own header,
 * where names such as `block` are common. */
void preamble_write(const Unit *unit, Text *text);
/* Appends the line for one of them. */
void preamble_define(const char *define, Text *text);

#endif
