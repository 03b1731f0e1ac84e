/* What the preloaded library and the compile worker agree on. */
#ifndef TUNEFORK_COMPILE_PRELOAD_FORK_SERVER_H
#define TUNEFORK_COMPILE_PRELOAD_FORK_SERVER_H

#define FORK_SERVER_LIBRARY "tune-fork-server.so"
#define FORK_SERVER_FILE "tunefork_variant.ii"
/* A socket. */
enum { FORK_SERVER_DESCRIPTOR = 3 };

#endif
