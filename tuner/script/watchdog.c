#include "script/watchdog.h"

#include <lauxlib.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"

/* A call is charged for the processor time that it gets, so a busy machine or a full pipe is not taken for a stuck
 * script. Each tick costs at least a tenth of its length, which also ends a call that waits for ever. */
enum { TICK_MS = 250, LEAST_CHARGE_MS = TICK_MS / 10, LIMIT_MS = 10000, LAST_MS = 12000 };
#define OVERDUE(seconds) "the script ran past the limit of " seconds " seconds for one call; is there an endless loop?"

static _Atomic(lua_State *) running_state;
static _Atomic(const char *) running_path;
static volatile sig_atomic_t charged_ms, limit_scale = 1;
static timer_t timer;
static int user_count;

int watchdog_enforce(lua_State *state) {
    if (charged_ms < LIMIT_MS * limit_scale)
        return 0;
    lua_pushfstring(state, OVERDUE("%d"), LIMIT_MS / 1000 * limit_scale);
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

static int charge_since_last_tick_ms(void) {
    static long long before_ms;
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    long long now_ms = used.tv_sec * 1000LL + used.tv_nsec / 1000000, charge_ms = now_ms - before_ms;
    before_ms = now_ms;
    return charge_ms < LEAST_CHARGE_MS ? LEAST_CHARGE_MS : charge_ms > TICK_MS ? TICK_MS : (int)charge_ms;
}

static void on_tick(int signal_number) {
    (void)signal_number;
    lua_State *state = running_state;
    int charge_ms = charge_since_last_tick_ms();
    if (state)
        charged_ms += charge_ms;
    if (!state || charged_ms < LIMIT_MS * limit_scale)
        return;
    /* Lua allows this one call from a signal handler. */
    lua_sethook(state, on_instruction, LUA_MASKCOUNT, 1);
    if (charged_ms >= LAST_MS * limit_scale) {
        say("tune: ");
        say(running_path);
        say(limit_scale > 1 ? ": " OVERDUE("its graph's") "\n" : ": " OVERDUE("10") "\n");
        _exit(STATUS_BAD_INPUT);
    }
}

void watchdog_start(void) {
    if (user_count++)
        return;
    struct sigaction action = {.sa_handler = on_tick, .sa_flags = SA_RESTART};
    sigaction(SIGRTMIN, &action, NULL);
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGRTMIN};
    const struct timespec period = {.tv_nsec = TICK_MS * 1000000L};
    if (timer_create(CLOCK_MONOTONIC, &event, &timer) == 0)
        timer_settime(timer, 0, &(struct itimerspec){period, period}, NULL);
}

void watchdog_stop(void) {
    if (--user_count == 0)
        timer_delete(timer);
}

void watchdog_enter(lua_State *state, const char *path, int scale) {
    charged_ms = 0;
    limit_scale = scale;
    atomic_store_explicit(&running_path, path, memory_order_relaxed);
    atomic_store_explicit(&running_state, state, memory_order_release);
}

void watchdog_leave(void) {
    atomic_store_explicit(&running_state, NULL, memory_order_release);
}
