/* The time limit on a call into a script. A timer ticks for as long as a script is open, so that entering costs two
 * stores: constraints are entered millions of times. */
#ifndef TUNEFORK_SCRIPT_WATCHDOG_H
#define TUNEFORK_SCRIPT_WATCHDOG_H

#include <lua.h>

void watchdog_start(void);
void watchdog_stop(void);

/* `path` is named if the process has to be ended, because the script is stuck where Lua runs no hooks. The limit
 * is `scale` times the usual. */
void watchdog_enter(lua_State *state, const char *path, int scale);
void watchdog_leave(void);
/* Raises the Lua error for an overdue call, if this one is. */
int watchdog_enforce(lua_State *state);

#endif
