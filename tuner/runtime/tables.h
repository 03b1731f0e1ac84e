/* The launcher walks tables of integers, which tuner/export/launch_tables.c makes of plans. It is C99 and C++.
 * An exported header holds this text with its own name for the prefix; an exported module holds it compiled. */
#ifndef LAUNCHER_TABLES_H
#define LAUNCHER_TABLES_H

#include <cuda.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* An exported header has declared these, with a member for each dimension and each tensor. */
#ifndef LAUNCHER_H
typedef int launcher_precision;
typedef int64_t launcher_shape;
typedef uint64_t launcher_tensors;
typedef struct launcher_handle launcher_handle;
typedef struct {
    void *memory;
    uint64_t key;
} launcher_prepared;
#endif

/* A number in a table is itself, or if it is negative the value of its variant's node -1 - number. */
typedef int64_t launcher_number;

typedef struct {
    int64_t arch, sm_count, shared_bytes;
} launcher_gpu_row;

typedef struct {
    int64_t gpu, unit, is_constant, shared_bytes, large_cluster, prefers_shared;
} launcher_symbol_row;

typedef struct {
    int64_t gpu, served_classes, takes_turns;
    launcher_number scratch_bytes;
    int64_t first_size, first_shape, first_node, node_count, first_step, step_count, once_count;
    launcher_number prepared_bytes;
} launcher_variant_row;

typedef struct {
    int64_t least, most, tuned;
} launcher_size_row;

enum {
    LAUNCHER_OP_DIMENSION,
    LAUNCHER_OP_REQUIRE,
    LAUNCHER_OP_ADD,
    LAUNCHER_OP_SUB,
    LAUNCHER_OP_MUL,
    LAUNCHER_OP_DIV,
    LAUNCHER_OP_MOD,
    LAUNCHER_OP_MIN,
    LAUNCHER_OP_MAX,
    LAUNCHER_OP_LT,
    LAUNCHER_OP_LE,
    LAUNCHER_OP_EQ
};
typedef struct {
    int64_t operation;
    launcher_number left, right;
} launcher_node_row;

enum { LAUNCHER_STEP_LAUNCH, LAUNCHER_STEP_FILL, LAUNCHER_STEP_COPY, LAUNCHER_STEP_CONSTANT };
typedef struct {
    int64_t kind, symbol, first_argument, argument_count, dependent, cooperative;
    launcher_number extents[10]; /* the grid, the block, the cluster and the shared bytes */
} launcher_step_row;

/* An address is an offset from a base: nothing, the workspace, one of the tensors, or last what was prepared. */
enum { LAUNCHER_BASE_WORKSPACE = 1, LAUNCHER_BASE_TENSORS };
/* In the place of a tensor map's row. */
enum { LAUNCHER_ROW_STRUCT = -2, LAUNCHER_ROW_MEMBER = -3 };
typedef struct {
    int64_t base, map;
    launcher_number number;
    int64_t low, high; /* fixed bits. A tensor map in a struct lies `low` bytes before this row's word */
} launcher_argument_row;

typedef struct {
    int64_t type, rank, swizzle, promotion, fill;
    launcher_number dims[5], strides[5], box[5], element_strides[5];
} launcher_map_row;

typedef struct {
    const launcher_gpu_row *gpus;
    const launcher_symbol_row *symbols;
    const launcher_variant_row *variants;
    const launcher_size_row *sizes;
    const launcher_number *shapes; /* each tensor's rank, then its sizes */
    const launcher_node_row *nodes;
    const launcher_step_row *steps;
    const launcher_argument_row *arguments;
    const launcher_map_row *maps;
    const char *const *gpu_labels, *const *symbol_labels, *const *variant_labels;
    const void *const *cubins;
    int64_t driver_version;
    int64_t precision_count, gpu_count, unit_count, symbol_count, variant_count, step_count, argument_count, map_count;
    int64_t dimension_count, tensor_count;
    int64_t most_nodes, most_arguments, most_maps; /* in one variant, one step and one step */
} launcher_tables;

#endif
