/* `tune`: picks the command, and is the one place that prints an error. It links no CUDA library. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/install.h"
#include "cli/command.h"

static const Command *find_command(const char *name, Arena *arena, Error *error) {
    size_t count = 0;
    for (; commands[count]; count++)
        if (text_equal(commands[count]->name, name))
            return commands[count];
    const char **names = arena_new(arena, count, sizeof *names);
    for (size_t i = 0; i < count; i++)
        names[i] = commands[i]->name;
    Label suggestion = label_suggestion(name, names, count);
    return error_null(error, STATUS_BAD_INPUT, "unknown command '%s'%s", name,
                      text_ends_with(name, ".lua") ? "; a script is named with --space"
                      : *suggestion.text           ? suggestion.text
                                                   : "; see 'tune --help'");
}

static bool run(int count, char **words, Arena *arena, Error *error) {
    if (count == 1 && text_equal(words[0], "--version")) {
        printf("tune %s\n", install_version());
        return true;
    }
    int named = count > 0 && words[0][0] != '-';
    const Command *command = find_command(named ? words[0] : "", arena, error);
    Arguments arguments;
    if (!command || !arguments_parse(&arguments, command, count - named, words + named, arena, error))
        return false;
    arguments.commands = commands;
    if (!arguments.wants_help)
        return command->run(&arguments, arena, error);
    command_print_help(command, commands);
    return true;
}

static void prepare_process(void) {
    /* A file-size limit should be an error with a cause, like a full disk. */
    signal(SIGXFSZ, SIG_IGN);
    /* If it were inherited as ignored, how a worker ended could not be learnt. */
    signal(SIGCHLD, SIG_DFL);
    /* A closed stream's number would go to a journal or a worker's channel. Writing to it still fails. */
    for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; descriptor++)
        if (fcntl(descriptor, F_GETFD) < 0)
            open("/dev/null", O_RDONLY);
}

int main(int count, char **words) {
    prepare_process();
    SCOPED(arena_free) Arena arena = {0};
    Error error = {0};
    bool done = run(count - 1, words + 1, &arena, &error);
    const char *cause = fflush(stdout) != 0 ? strerror(errno) : ferror(stdout) ? "it is full or closed" : NULL;
    if (cause && done)
        done = error_set(&error, STATUS_BAD_INPUT, "cannot write to standard output: %s", cause);
    if (!done)
        fprintf(stderr, "tune: %s\n", error.message);
    return done ? STATUS_DONE : (int)error.status;
}
