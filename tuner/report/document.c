#include "report/document.h"

#include <ctype.h>
#include <string.h>

enum { LONGEST_PARAGRAPH = 4096 };

static void write_text(const Document *document, const char *text) {
    for (const char *at = text; *at; at++) {
        /* An underscore inside a word is not emphasis, and most names have one. */
        bool inside_word = *at == '_' && at > text && isalnum((unsigned char)at[-1]) && isalnum((unsigned char)at[1]);
        if (document->markdown && !inside_word && strchr("\\`*_[]<>|&~#$", *at))
            fputc('\\', document->stream);
        fputc((unsigned char)*at < ' ' ? ' ' : *at, document->stream);
    }
}

void document_heading(const Document *document, int level, const char *format, ...) {
    if (document->markdown)
        fprintf(document->stream, "%.*s ", level, "######");
    char text[LONGEST_PARAGRAPH];
    PRINT_ARGUMENTS(text, format);
    write_text(document, text);
    if (!document->markdown) {
        fputc('\n', document->stream);
        for (size_t width = strlen(text); width; width--)
            fputc(level < 3 ? '=' : '-', document->stream);
    }
    fputs("\n\n", document->stream);
}

void document_paragraph(const Document *document, const char *format, ...) {
    char text[LONGEST_PARAGRAPH];
    PRINT_ARGUMENTS(text, format);
    write_text(document, text);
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
    grid_free(grid);
}

void document_table(const Document *document, Grid *grid) {
    if (document->markdown)
        write_markdown_table(document, grid);
    else
        grid_print(grid, document->stream, 0);
    fputc('\n', document->stream);
}

char *document_name_result(Arena *arena, const char *task, const Result *result) {
    return arena_format(arena, "%s %s %s%s", task, result->shape, precision_names[result->precision],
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
