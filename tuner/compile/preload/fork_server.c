/* Preloaded into nvcc's front end, to hold it where it opens the file that differs between variants. See
 * worker/front_end.h. For each byte that arrives, a copy of the process goes on from there, and a byte tells whether it
 * succeeded. */
#include "compile/preload/fork_server.h"

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* Returns only in the copies. */
static void serve(void) {
    bool succeeded = true;
    while (write(FORK_SERVER_DESCRIPTOR, &succeeded, 1) == 1 &&
           TEMP_FAILURE_RETRY(read(FORK_SERVER_DESCRIPTOR, &(char){0}, 1)) == 1) {
        int status = -1;
        pid_t copy = fork();
        if (copy == 0)
            return;
        succeeded = copy > 0 && TEMP_FAILURE_RETRY(waitpid(copy, &status, 0)) == copy && status == 0;
        if (!WIFEXITED(status))
            fputs("error: nvcc's front end died\n", stderr);
    }
    _exit(1);
}

FILE *fopen(const char *restrict filename, const char *restrict modes) {
    /* It opens the file again to quote a line in a message. */
    static bool has_served;
    if (!has_served && !strcmp(basename(filename), FORK_SERVER_FILE)) {
        has_served = true;
        serve();
    }
    return fopen64(filename, modes);
}
