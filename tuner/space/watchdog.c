#include "space/watchdog.h"

#include <lauxlib.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"

/* Counting ticks, not reading a clock, keeps a suspended job from being taken for a stuck script. */
enum { TICKS_PER_SECOND = 4, LIMIT_TICKS = 10 * TICKS_PER_SECOND, LAST_TICK = 12 * TICKS_PER_SECOND };
#define OVERDUE "the script ran past the limit of 10 seconds for one call; is there an endless loop?"

static _Atomic(lua_State *) running_state;
static _Atomic(const char *) running_path;
static volatile sig_atomic_t ticks;
static timer_t timer;
static int user_count;

int watchdog_enforce(lua_State *state) {
    if (ticks < LIMIT_TICKS)
        return 0;
    lua_pushliteral(state, OVERDUE);
    return lua_error(state);
}

static void on_instruction(lua_State *state, lua_Debug *event) {
    (void)event;
    watchdog_enforce(state);
    lua_sethook(state, NULL, 0, 0);
}

static void say(const char *text) {
    file_write_all(STDERR_FILENO, text, strlen(text));
}

static void on_tick(int signal_number) {
    (void)signal_number;
    lua_State *state = running_state;
    if (!state || ++ticks < LIMIT_TICKS)
        return;
    /* Lua allows this one call from a signal handler. */
    lua_sethook(state, on_instruction, LUA_MASKCOUNT, 1);
    if (ticks >= LAST_TICK) {
        say("tune: ");
        say(running_path);
        say(": " OVERDUE "\n");
        _exit(STATUS_BAD_INPUT);
    }
}

void watchdog_start(void) {
    if (user_count++)
        return;
    struct sigaction action = {.sa_handler = on_tick, .sa_flags = SA_RESTART};
    sigaction(SIGRTMIN, &action, NULL);
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGRTMIN};
    const struct timespec period = {.tv_nsec = 1000000000 / TICKS_PER_SECOND};
    if (timer_create(CLOCK_MONOTONIC, &event, &timer) == 0)
        timer_settime(timer, 0, &(struct itimerspec){period, period}, NULL);
}

void watchdog_stop(void) {
    if (--user_count == 0)
        timer_delete(timer);
}

void watchdog_enter(lua_State *state, const char *path) {
    ticks = 0;
    atomic_store_explicit(&running_path, path, memory_order_relaxed);
    atomic_store_explicit(&running_state, state, memory_order_release);
}

void watchdog_leave(void) {
    atomic_store_explicit(&running_state, NULL, memory_order_release);
}
