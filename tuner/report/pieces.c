#include "report/pieces.h"

#include "model/config.h"

static void add_piece(Grid *grid, const ResultPiece *piece, Arena *arena) {
    const ResultEntry *entry = piece->result->winner;
    grid_add(grid, "%s", range_text(&piece->sizes, arena));
    grid_add(grid, "%s", entry->family);
    document_add_span(grid, entry->trial.timing.span_ns);
    grid_add(grid, "%.0f", json_number(piece->result->sizes, piece->sizes.dimension, 0));
    grid_add(grid, "%zu", json_count(json_get(entry->json, "validated_at")));
    grid_add(grid, "%s%s", result_entry_stands(entry) ? config_text(arena, entry->config) : entry->trial.detail,
             result_entry_caveat(entry).text);
}

void pieces_write_result(const Document *document, const Result *result, int indent) {
    if (!result->piece_count)
        return;
    SCOPED(arena_free) Arena arena = {0};
    Grid grid = GRID("llrrrl", "sizes", "family", "span", "at", "sizes validated", "configuration");
    for (size_t i = 0; i < result->piece_count; i++)
        add_piece(&grid, &result->pieces[i], &arena);
    if (indent)
        grid_print(&grid, document->stream, indent);
    else
        document_table(document, &grid);
}
