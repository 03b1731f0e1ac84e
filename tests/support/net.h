/* The toy task as a network of stages: see data/stages/net.lua. It is run and read with what toy.h has. */
#ifndef TUNEFORK_TESTS_NET_H
#define TUNEFORK_TESTS_NET_H

#include "support/toy.h"

/* `changes` is Lua that may alter `net`. */
void net_write(const char *changes);
/* The `v` that an entry chose for a problem, such as "dense(size=100)". */
int net_choice(const cJSON *entry, const char *problem);
/* The journal's trials of a problem. */
cJSON *net_trials(const char *problem);

#endif
