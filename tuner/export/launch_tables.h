/* Plans lowered to tables of integers, which the launcher walks. runtime/tables.h names the same columns.
 *
 * A cell that the comments call a number is that value if it is not negative, and otherwise the value of the
 * variant's node -1 - cell. So a tuned plan and a traced one have one form. */
#ifndef TUNEFORK_EXPORT_LAUNCH_TABLES_H
#define TUNEFORK_EXPORT_LAUNCH_TABLES_H

#include "export/reach.h"
#include "model/binary.h"
#include "model/device.h"
#include "model/problem.h"

typedef enum {
    TABLE_GPUS,     /* arch, multiprocessors, most shared bytes; the label is its name */
    TABLE_SYMBOLS,  /* see SYMBOL_*; the label is its name in the cubin */
    TABLE_VARIANTS, /* the label describes it. The first that fits a launch is taken */
    TABLE_SIZES,    /* each variant's dimensions, then its multiprocessors: the least, the most, and as tuned */
    TABLE_SHAPES,   /* one cell: each variant's tensors, as a rank and that many numbers */
    TABLE_NODES,    /* operation, and two numbers */
    TABLE_STEPS,
    TABLE_ARGUMENTS, /* base, tensor map or ROW_*, a number, low and high bits: the value is the sum */
    TABLE_MAPS,      /* type, rank, swizzle, promotion, fill; then five numbers each of dims, strides, box, steps */
    TABLE_COUNT,
} TableKind;

enum { SYMBOL_GPU, SYMBOL_UNIT, SYMBOL_IS_CONSTANT, SYMBOL_SHARED_BYTES, SYMBOL_LARGE_CLUSTER, SYMBOL_PREFERS_SHARED };

typedef struct {
    int64_t *cells;
    const char **labels;
    size_t count, cell_capacity, label_capacity;
} Rows;

/* Zeroed tables are empty. */
typedef struct {
    Rows rows[TABLE_COUNT];
    DigestMap symbol_rows;
    size_t most_nodes, most_arguments, most_maps; /* in one variant, one step and one step */
} LaunchTables;

typedef struct {
    const char *description;
    size_t gpu; /* its row */
    const Device *device;
    Precision precision;
    const cJSON *sizes;
    const Problem *problem;
    const Plan *plan;
    const Reach *reach;
    const size_t *units;           /* for each of the plan's units, its number in the whole export */
    const Binary *const *binaries; /* and what it compiled to */
} LaunchVariant;

void launch_tables_add_gpu(LaunchTables *tables, const Device *device);
/* The variant's strings must outlive the tables. */
void launch_tables_add_variant(LaunchTables *tables, const LaunchVariant *variant);
void launch_tables_free(LaunchTables *tables);

extern const char *const launch_table_names[TABLE_COUNT];
size_t launch_tables_width(TableKind kind);
/* Appends one line a row, between the two characters of `brackets`. */
void launch_tables_print(const LaunchTables *tables, TableKind kind, const char *brackets, Text *output);

#endif
