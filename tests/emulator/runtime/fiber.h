/* Stacks that take turns on one host thread. */
#ifndef TUNEFORK_EMULATOR_FIBER_H
#define TUNEFORK_EMULATOR_FIBER_H

typedef struct Fiber Fiber;

/* The stack that the process began on. */
Fiber *fiber_of_host(void);
/* An idle fiber, which goes on where it was released, or else a new one, which starts in `body`. That never returns. */
Fiber *fiber_take(void (*body)(void));
void fiber_release(Fiber *fiber);
/* Returns when another fiber switches back to the calling one. */
void fiber_switch(Fiber *from, Fiber *to);

#endif
