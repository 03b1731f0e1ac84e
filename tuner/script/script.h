/* The Lua state of one script, and the only ways into it. Every entry is protected and runs under the time and
 * memory limits, so a script can fail but cannot hang or crash the tuner. */
#ifndef TUNEFORK_SCRIPT_SCRIPT_H
#define TUNEFORK_SCRIPT_SCRIPT_H

#include "script/state.h"

/* Reads no more than the API: host.load runs the script. `text` stands in for the file's content unless NULL. */
Script *script_open(const char *path, const char *text, Error *error);
void script_close(Script *script);

/* Calls a function of api/host.lua. Takes over `request`; the caller deletes the reply. */
cJSON *script_call(Script *script, const char *function, cJSON *request, Error *error);
/* Asks one of host.tests about its parameters' values. */
bool script_test(Script *script, int instance, int test, const Value *const *values, size_t count, bool *allowed,
                 Error *error);

#endif
