/* What `tune replay` reads: CSV, T4, Kernel Tuner caches and journals, gzipped or not. */
#include "import/table.h"
#include "support.h"

void fuzz_one(const char *input, size_t length, Arena *arena) {
    (void)arena;
    Error error;
    Table table = {0};
    bool read = table_read(fuzz_write("table", input, length), (TableChoice){0}, &table, &error);
    if (!read)
        fuzz_check_refusal(&error);
    for (size_t i = 0; read && i < table.row_count; i++) {
        const TableRow *row = &table.rows[i];
        const Family *family = &table.families[row->config.family];
        REQUIRE(row->time_ms > 0 && table_find(&table, &row->config, family->parameter_count) == row);
        cJSON_Delete(config_encode(family, &row->config));
    }
    table_free(&table);
}
