#include "report/progress_line.h"

#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"

static const double REDRAW_S = 0.1, LOG_INTERVAL_S = 30;

static void describe(const Progress *progress, Text *text) {
    text_format(text, "%s %s: %zu", progress->shape, progress->precision, progress->trials);
    if (progress->planned != SIZE_MAX)
        text_format(text, "/%zu", progress->planned);
    text_add(text, " trials");
    if (progress->best_cost > 0)
        text_format(text, ", best %s", objective_label(progress->objective, progress->best_cost).text);
    if (progress->left_s >= 0)
        text_format(text, ", %s left", label_duration(progress->left_s).text);
    if (progress->stage)
        text_format(text, ", tuning %s", progress->stage);
    for (size_t i = 0; i < OUTCOME_COUNT; i++)
        if (progress->outcome_counts[i])
            text_format(text, ", %zu %s", progress->outcome_counts[i], outcome_names[i]);
}

void progress_show(ProgressLine *line, const Progress *progress) {
    double now_s = clock_now_s();
    if (progress && now_s - line->shown_s < REDRAW_S)
        return;
    bool live = isatty(STDERR_FILENO);
    if (!progress || (!live && line->shown_s == 0)) {
        fputs(live ? "\r\033[K" : "", stderr);
        line->shown_s = progress ? now_s : 0;
        return;
    }
    if (!live && now_s - line->shown_s < LOG_INTERVAL_S)
        return;
    SCOPED(text_free) Text text = {0};
    describe(progress, &text);
    /* A line that wrapped could not be redrawn. */
    struct winsize window = {0};
    int columns =
        live && ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col ? window.ws_col - 1 : (int)text.length;
    fprintf(stderr, live ? "\r%.*s\033[K" : "%.*s\n", columns, text.data);
    line->shown_s = now_s;
}
