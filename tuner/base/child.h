/* Worker processes, and the channel to them: one JSON object a line, over a socket.
 *
 * A child dies with its parent, however the parent ends. It has its own process group, so a terminal's Ctrl-C
 * reaches the parent alone. What it prints goes to a file in memory, from which its last words can be read. */
#ifndef TUNEFORK_BASE_CHILD_H
#define TUNEFORK_BASE_CHILD_H

#include <sys/types.h>

#include "base/json.h"

/* A worker finds its end of the channel here, which leaves standard output to printf in kernels and libraries. */
enum { CHANNEL_WORKER_DESCRIPTOR = 3 };

typedef struct {
    int descriptor;
    Text received; /* bytes not yet taken as messages */
    bool closed;   /* by the other end, or because it sent something that is not a message */
} Channel;

/* False when the other end is gone or has stopped reading. */
bool channel_send(Channel *channel, const cJSON *message);
/* The next whole message, without waiting; NULL when there is none yet, or never will be (`closed`). */
cJSON *channel_take(Channel *channel);
/* Waits for the next message; NULL once the channel is closed. */
cJSON *channel_receive(Channel *channel);

/* A zeroed Child is not running. */
typedef struct {
    pid_t process;
    Channel channel;
    int output_descriptor;
} Child;

/* `arguments` ends with NULL; the first is looked for on PATH unless it has a slash. */
bool child_start(Child *child, const char *const *arguments, Error *error);
/* Kills the child's process group and reaps it. `cause`, unless NULL, gets how it ended and its last words. */
void child_stop(Child *child, Text *cause);
/* Sends the kill alone, so that several children can end at once. Each must still be stopped. */
void child_kill(const Child *child);
/* Whether a child whose channel has closed was ended by SIGKILL: by a person, a scheduler or the kernel when memory
 * ran out, rather than by what it was doing. Ask before stopping it. */
bool child_was_killed(const Child *child);
/* As child_stop, after giving it `patience_s` to end by itself on seeing its channel close. Returns its exit status,
 * or -1 if it did not exit. */
int child_finish(Child *child, double patience_s, Text *cause);

#endif
