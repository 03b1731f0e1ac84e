#include "report/document.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

static void write_text(const Document *document, const char *text) {
    for (const char *at = text; *at; at++) {
        /* An underscore inside a word is not emphasis, and most names have one. */
        bool inside_word = *at == '_' && at > text && isalnum((unsigned char)at[-1]) && isalnum((unsigned char)at[1]);
        if (document->markdown && !inside_word && strchr("\\`*_[]<>|&~#$", *at))
            fputc('\\', document->stream);
        fputc((unsigned char)*at < ' ' ? ' ' : *at, document->stream);
    }
}

static size_t write_formatted(const Document *document, const char *format, va_list arguments) {
    char text[4096];
    vsnprintf(text, sizeof text, format, arguments);
    write_text(document, text);
    return strlen(text);
}

void document_heading(const Document *document, int level, const char *format, ...) {
    if (document->markdown)
        fprintf(document->stream, "%.*s ", level, "######");
    va_list arguments;
    va_start(arguments, format);
    size_t width = write_formatted(document, format, arguments);
    va_end(arguments);
    if (!document->markdown) {
        fputc('\n', document->stream);
        while (width--)
            fputc(level < 3 ? '=' : '-', document->stream);
    }
    fputs("\n\n", document->stream);
}

void document_paragraph(const Document *document, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    write_formatted(document, format, arguments);
    va_end(arguments);
    fputs("\n\n", document->stream);
}

static void write_markdown_table(const Document *document, Grid *grid) {
    size_t columns = strlen(grid->alignment);
    for (size_t i = 0; i < grid->cell_count; i++) {
        fputs("| ", document->stream);
        write_text(document, grid->cells[i]);
        fputs((i + 1) % columns ? " " : " |\n", document->stream);
        if (i + 1 != columns)
            continue;
        for (size_t column = 0; column < columns; column++)
            fputs(grid->alignment[column] == 'r' ? "|--:" : "|---", document->stream);
        fputs("|\n", document->stream);
    }
    free(grid->cells);
    arena_free(&grid->arena);
    *grid = (Grid){.alignment = grid->alignment};
}

void document_table(const Document *document, Grid *grid) {
    if (document->markdown)
        write_markdown_table(document, grid);
    else
        grid_print(grid, document->stream, 0);
    fputc('\n', document->stream);
}

void document_name_result(Text *name, const char *task, const Result *result) {
    text_format(name, "%s %s %s%s", task, result->shape, precision_names[result->precision],
                result_mode_label(result).text);
}

void document_add_span(Grid *grid, double span_ns) {
    grid_add(grid, "%s", span_ns > 0 ? label_span(span_ns).text : "-");
}

void document_add_ratio(Grid *grid, const char *format, double dividend, double divisor) {
    if (dividend > 0 && divisor > 0)
        grid_add(grid, format, dividend / divisor);
    else
        grid_add(grid, "-");
}
