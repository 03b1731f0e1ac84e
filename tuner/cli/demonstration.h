/* What `tune` does on a machine with no GPU when none was asked for: it really compiles a few variants, then replays
 * a run that was recorded on an H100. It writes no result. */
#ifndef TUNEFORK_CLI_DEMONSTRATION_H
#define TUNEFORK_CLI_DEMONSTRATION_H

#include "cli/selection.h"

/* On entry `error` says why there is no GPU. */
bool demonstration_run(const Selection *selection, CompilerSettings compiler, bool as_json, Error *error);

#endif
