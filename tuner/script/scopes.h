/* Which uses of a name in C++ mean a tuning parameter, and which mean something that the code declares for itself. */
#ifndef TUNEFORK_SCRIPT_SCOPES_H
#define TUNEFORK_SCRIPT_SCOPES_H

#include "base/text.h"

typedef struct {
    bool is_free;   /* somewhere, nothing round it declares it */
    bool is_local;  /* a function, class or template declares it */
    bool is_global; /* a namespace does */
    bool is_member; /* it follows ".", "->" or "::" */
    bool is_tested; /* by #if or its like, so the file expects a macro */
} NameUses;

/* A name that a function, class or template declares anywhere is its own throughout. Unless `output` is NULL, the text
 * is appended to it with `prefix` before each free use. */
NameUses scopes_find(const char *text, const char *name, const char *prefix, Text *output);

#endif
