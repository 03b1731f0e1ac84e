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

Label document_oddities(const cJSON *result) {
    static const char *const unusual[][2] = {
        {"stage", "main"}, {"cache", "cold"}, {"timer", "cupti"}, {"objective", "time"}};
    Label label = {""};
    for (size_t i = 0; i < COUNT_OF(unusual); i++) {
        const char *value = json_string(result, unusual[i][0], unusual[i][1]);
        size_t used = strlen(label.text);
        if (!text_equal(value, unusual[i][1]))
            snprintf(label.text + used, sizeof label.text - used, " (%s)", value);
    }
    return label;
}

void document_name_result(Text *name, const cJSON *result) {
    text_format(name, "%s %s %s%s", json_string(result, "task", ""), json_string(result, "shape", ""),
                json_string(result, "precision", ""), document_oddities(result).text);
}

void document_add_subject(Grid *grid, const cJSON *result) {
    Text name = {0};
    document_name_result(&name, result);
    grid_add(grid, "%s", name.data);
    grid_add(grid, "%s", json_string(result, "gpu", ""));
    text_free(&name);
}

void document_add_span(Grid *grid, double span_us) {
    grid_add(grid, "%s", span_us > 0 ? label_span(1000 * span_us).text : "-");
}

void document_add_ratio(Grid *grid, const char *format, double dividend, double divisor) {
    if (dividend > 0 && divisor > 0)
        grid_add(grid, format, dividend / divisor);
    else
        grid_add(grid, "-");
}
