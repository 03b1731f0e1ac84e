#include "export/launch_tables.h"

#include <stdlib.h>
#include <string.h>

const char *const launch_table_names[TABLE_COUNT] = {"gpus",  "symbols", "variants",  "sizes", "shapes",
                                                     "nodes", "steps",   "arguments", "maps"};

/* The launcher switches on positions in this list. */
static const char *const step_kinds[] = {"launch", "fill", "copy", "constant"};

/* After the tensors comes the memory that the steps of `once` prepare. */
enum { BASE_NONE, BASE_WORKSPACE, BASE_FIRST_TENSOR };
/* What an argument's row has in place of a tensor map. A struct's number is the position of its first word among the
 * step's rows. A member's number is stored over those words, at the byte and with the width that its bits give. */
enum { ROW_VALUE = -1, ROW_STRUCT = -2, ROW_MEMBER = -3 };
enum { STEP_WIDTH = 16, MAP_HEAD = 5, MAP_WIDTH = MAP_HEAD + 4 * TENSOR_MAP_MAX_RANK };
/* Scratch buffers keep the alignment that scripts are promised. */
enum { ALIGNMENT_BYTES = 256 };
enum { PORTABLE_CLUSTER_LIMIT = 8, MAX_GRID_YZ = 65535, MAX_BLOCK_Z = 64 };

typedef struct {
    LaunchTables *tables;
    const LaunchVariant *variant;
    size_t first_node;
    int64_t *traced;          /* the number that stands for each node of the trace */
    int64_t *scratch_offsets; /* numbers */
    const bool *is_prepared;
    int64_t prepared_bytes; /* a number */
} Lowering;

size_t launch_tables_width(TableKind kind) {
    static const size_t widths[TABLE_COUNT] = {3, 6, 12, 3, 1, 3, STEP_WIDTH, 5, MAP_WIDTH};
    return widths[kind];
}

static int64_t *launch_tables_row(const LaunchTables *tables, TableKind kind, size_t row) {
    return tables->rows[kind].cells + row * launch_tables_width(kind);
}

static int64_t row_count(const LaunchTables *tables, TableKind kind) {
    return (int64_t)tables->rows[kind].count;
}

static int64_t add_row(LaunchTables *tables, TableKind kind, const int64_t *cells, const char *label) {
    Rows *rows = &tables->rows[kind];
    size_t width = launch_tables_width(kind);
    rows->cells = memory_reserve(rows->cells, &rows->cell_capacity, (rows->count + 1) * width, sizeof *cells);
    memcpy(rows->cells + rows->count * width, cells, width * sizeof *cells);
    ARRAY_PUSH(rows->labels, rows->count, rows->label_capacity, label);
    return (int64_t)rows->count - 1;
}

static void raise_to(size_t *most, int64_t value) {
    *most = (size_t)value > *most ? (size_t)value : *most;
}

static int64_t add_node(Lowering *lowering, const char *operation, int64_t left, int64_t right) {
    const int64_t cells[] = {text_find(operation, trace_operations, TRACE_OPERATION_COUNT), left, right};
    return -1 - (add_row(lowering->tables, TABLE_NODES, cells, NULL) - (int64_t)lowering->first_node);
}

static int64_t sum(Lowering *lowering, int64_t left, int64_t right) {
    return (left >= 0 && right >= 0) || !left || !right ? left + right : add_node(lowering, "add", left, right);
}

static int64_t product(Lowering *lowering, int64_t left, int64_t right) {
    return (left >= 0 && right >= 0) || left == 1 || right == 1 ? left * right : add_node(lowering, "mul", left, right);
}

static int64_t aligned(Lowering *lowering, int64_t bytes) {
    int64_t padded = sum(lowering, bytes, ALIGNMENT_BYTES - 1);
    return product(lowering,
                   padded >= 0 ? padded / ALIGNMENT_BYTES : add_node(lowering, "div", padded, ALIGNMENT_BYTES),
                   ALIGNMENT_BYTES);
}

/* What does not depend on the shape was checked when the plan was built. */
static void require_at_most(Lowering *lowering, int64_t value, int64_t limit) {
    if (value < 0)
        add_node(lowering, "require", add_node(lowering, "le", value, limit), 0);
}

static int64_t number_of(Lowering *lowering, const cJSON *json) {
    if (cJSON_IsObject(json))
        return lowering->traced[(size_t)json_number(json, "node", 0)];
    int64_t value = (int64_t)json->valuedouble;
    return value >= 0 ? value : add_node(lowering, "sub", 0, -value);
}

static int64_t field(Lowering *lowering, const cJSON *json, const char *key) {
    return number_of(lowering, json_get(json, key));
}

static void list_numbers(Lowering *lowering, const cJSON *json, const char *key, int64_t *numbers) {
    JSON_EACH (item, json_get(json, key))
        *numbers++ = number_of(lowering, item);
}

static void lower_trace(Lowering *lowering, const cJSON *trace) {
    size_t count = 0;
    JSON_EACH (node, json_get(trace, "nodes")) {
        int64_t left = field(lowering, node, "left"), right = field(lowering, node, "right");
        lowering->traced[count++] = add_node(lowering, json_string(node, "op", ""), left, right);
    }
    JSON_EACH (condition, json_get(trace, "conditions"))
        add_node(lowering, "require", number_of(lowering, condition), 0);
}

/* The driver's enumerations, by value, since tune includes no CUDA header. */
static int64_t lower_map(Lowering *lowering, const cJSON *json, const TensorMap *map) {
    static const int64_t types[ELEMENT_TYPE_COUNT] = {
        [ELEMENT_I16] = 1, [ELEMENT_U16] = 1, [ELEMENT_I32] = 2, [ELEMENT_U32] = 2, [ELEMENT_I64] = 4,
        [ELEMENT_U64] = 4, [ELEMENT_F16] = 6, [ELEMENT_F32] = 7, [ELEMENT_F64] = 8, [ELEMENT_BF16] = 9};
    enum { TYPE_TFLOAT32 = 11 };
    int64_t cells[MAP_WIDTH] = {map->round_to_tf32 ? TYPE_TFLOAT32 : types[map->type], (int64_t)map->rank,
                                map->swizzle_bytes ? __builtin_ctzll((uint64_t)map->swizzle_bytes / 16) : 0,
                                map->l2_promotion_bytes ? __builtin_ctzll((uint64_t)map->l2_promotion_bytes / 32) : 0,
                                map->nan_fill};
    const char *const keys[] = {"dims", "strides_bytes", "box", "element_strides"};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        list_numbers(lowering, json, keys[i], cells + MAP_HEAD + i * TENSOR_MAP_MAX_RANK);
    return add_row(lowering->tables, TABLE_MAPS, cells, NULL);
}

static void add_argument(Lowering *lowering, int64_t base, int64_t map, int64_t number, uint64_t bits) {
    const int64_t cells[] = {base, map, number, (int64_t)(bits & UINT32_MAX), (int64_t)(bits >> 32)};
    add_row(lowering->tables, TABLE_ARGUMENTS, cells, NULL);
}

static void lower_address(Lowering *lowering, const cJSON *json, const Address *address, int64_t map) {
    int64_t offset = field(lowering, json, "offset_bytes");
    int64_t base_prepared = BASE_FIRST_TENSOR + (int64_t)lowering->variant->problem->tensor_count;
    if (address->kind == BUFFER_SCRATCH)
        add_argument(lowering, lowering->is_prepared[address->index] ? base_prepared : BASE_WORKSPACE, map,
                     sum(lowering, lowering->scratch_offsets[address->index], offset), 0);
    else
        add_argument(lowering, address->kind == BUFFER_NULL ? BASE_NONE : BASE_FIRST_TENSOR + (int64_t)address->index,
                     map, offset, 0);
}

static void lower_scalar(Lowering *lowering, const cJSON *json, const Scalar *scalar) {
    bool is_traced = !cJSON_IsString(json_get(json, "bits"));
    add_argument(lowering, BASE_NONE, -1, is_traced ? field(lowering, json, "bits") : 0, is_traced ? 0 : scalar->bits);
}

static int64_t symbol_of(Lowering *lowering, const Step *step) {
    const LaunchVariant *variant = lowering->variant;
    const Binary *binary = variant->binaries[step->unit];
    bool is_constant = step->kind == STEP_CONSTANT;
    const int64_t cells[] = {(int64_t)variant->gpu, (int64_t)variant->units[step->unit], is_constant, 0, 0, 0};
    Digest key = digest_join(digest_bytes(cells, sizeof cells), digest_bytes(&step->name, sizeof step->name));
    size_t row = 0;
    if (!digest_map_get(&lowering->tables->symbol_rows, key, &row)) {
        row = (size_t)add_row(lowering->tables, TABLE_SYMBOLS, cells,
                              is_constant ? binary->lowered_symbols[step->name]
                                          : binary->kernels[step->name].lowered_name);
        digest_map_put(&lowering->tables->symbol_rows, key, row);
    }
    return (int64_t)row;
}

/* All the blocks of a cooperative launch run at once, and validation has shown room for so many on a multiprocessor. */
static void require_room(Lowering *lowering, int64_t blocks) {
    const LaunchVariant *variant = lowering->variant;
    if (blocks <= 1)
        return;
    int64_t each = (blocks + variant->device->sm_count - 1) / variant->device->sm_count;
    int64_t sm_count = add_node(lowering, "dimension", (int64_t)json_count(variant->sizes), 0);
    add_node(lowering, "require", add_node(lowering, "le", blocks, product(lowering, each, sm_count)), 0);
}

/* `extents` gets the grid, the block, the cluster and the shared bytes. */
static void lower_extents(Lowering *lowering, const cJSON *json, const Step *step, int64_t *extents) {
    const Device *device = lowering->variant->device;
    int64_t *grid = extents, *block = extents + 3, *cluster = extents + 6;
    list_numbers(lowering, json, "grid", grid);
    list_numbers(lowering, json, "block", block);
    list_numbers(lowering, json, "cluster", cluster);
    int64_t shared_bytes = extents[9] = field(lowering, json, "shared_bytes");
    int64_t room_bytes =
        device->max_shared_bytes - lowering->variant->binaries[step->unit]->kernels[step->name].static_shared_bytes;
    int64_t cluster_blocks = product(lowering, product(lowering, cluster[0], cluster[1]), cluster[2]);
    for (size_t i = 0; i < 3; i++) {
        require_at_most(lowering, grid[i], i ? MAX_GRID_YZ : INT32_MAX);
        if (cluster[i] != 1 && (grid[i] < 0 || cluster[i] < 0))
            require_at_most(lowering, add_node(lowering, "mod", grid[i], cluster[i]), 0);
    }
    require_at_most(lowering, product(lowering, product(lowering, block[0], block[1]), block[2]),
                    device->max_threads_per_block);
    require_at_most(lowering, block[2], MAX_BLOCK_Z);
    require_at_most(lowering, cluster_blocks, device->arch >= 90 ? PORTABLE_CLUSTER_LIMIT : 1);
    require_at_most(lowering, shared_bytes, room_bytes);
    if (step->cooperative)
        require_room(lowering, product(lowering, product(lowering, grid[0], grid[1]), grid[2]));
    int64_t row = symbol_of(lowering, step), *symbol = launch_tables_row(lowering->tables, TABLE_SYMBOLS, (size_t)row);
    int64_t wanted_bytes = shared_bytes < 0 ? room_bytes : shared_bytes;
    if (wanted_bytes > symbol[SYMBOL_SHARED_BYTES])
        symbol[SYMBOL_SHARED_BYTES] = wanted_bytes;
    symbol[SYMBOL_LARGE_CLUSTER] |= cluster_blocks > PORTABLE_CLUSTER_LIMIT;
    symbol[SYMBOL_PREFERS_SHARED] |= step->prefers_shared;
}

static int64_t words_in(const KernelParameter *parameter) {
    return (parameter->bytes + 7) / 8;
}

/* Appends a row for each word of the struct, which is an address or holds fixed members, then one for each member that
 * depends on the shape or is a tensor map. A map's fixed bits say how many bytes before its own word the member lies.
 * `first` is the step's first row. */
static void lower_struct(Lowering *lowering, const cJSON *json, const Argument *head, const KernelParameter *parameter,
                         int64_t first) {
    int64_t start = row_count(lowering->tables, TABLE_ARGUMENTS);
    for (int64_t word = 0; word < words_in(parameter); word++) {
        const cJSON *item = json->next;
        unsigned char bytes[8] = {0};
        for (size_t i = 0; i < head->member_count; i++, item = item->next) {
            const Member *member = &parameter->members[i];
            int64_t at = member->offset_bytes - 8 * word;
            if (member->is_pointer && !at)
                lower_address(lowering, item, &head[1 + i].address, ROW_VALUE);
            for (int64_t j = 0; cJSON_IsString(json_get(item, "bits")) && j < member->bytes; j++)
                if (at + j >= 0 && at + j < 8)
                    bytes[at + j] = (unsigned char)(head[1 + i].scalar.bits >> 8 * j);
        }
        uint64_t bits = 0;
        memcpy(&bits, bytes, sizeof bits);
        if (row_count(lowering->tables, TABLE_ARGUMENTS) == start + word)
            add_argument(lowering, BASE_NONE, ROW_VALUE, 0, bits);
    }
    for (size_t i = 0; i < head->member_count; i++) {
        const Member *member = &parameter->members[i];
        json = json->next;
        if (head[1 + i].tensor_map) {
            int64_t row = row_count(lowering->tables, TABLE_ARGUMENTS);
            lower_address(lowering, json, &head[1 + i].address,
                          lower_map(lowering, json_get(json, "tensor_map"), head[1 + i].tensor_map));
            launch_tables_row(lowering->tables, TABLE_ARGUMENTS, (size_t)row)[3] =
                8 * (row - start) - member->offset_bytes;
        } else if (!member->is_pointer && !cJSON_IsString(json_get(json, "bits"))) {
            add_argument(lowering, BASE_NONE, ROW_MEMBER, field(lowering, json, "bits"),
                         (uint64_t)(8 * (start - first) + member->offset_bytes) | (uint64_t)member->bytes << 32);
        }
    }
}

/* A row for each parameter, and after those the structs' own. */
static void lower_arguments(Lowering *lowering, const cJSON *json, const Step *step) {
    LaunchTables *tables = lowering->tables;
    const KernelParameter *parameters = lowering->variant->binaries[step->unit]->kernels[step->name].parameters;
    int64_t first_map = row_count(tables, TABLE_MAPS), first = row_count(tables, TABLE_ARGUMENTS);
    const cJSON *item = json_get(json, "arguments")->child;
    for (size_t i = 0, skipped = 0; item; item = item->next, i++) {
        const Argument *argument = &step->arguments[i];
        if (skipped) {
            skipped--;
        } else if (argument->kind == ARGUMENT_STRUCT) {
            add_argument(lowering, BASE_NONE, ROW_STRUCT, 0, 0);
            skipped = argument->member_count;
        } else if (argument->kind == ARGUMENT_SCALAR) {
            lower_scalar(lowering, item, &argument->scalar);
        } else {
            lower_address(lowering, item, &argument->address,
                          argument->tensor_map ? lower_map(lowering, json_get(item, "tensor_map"), argument->tensor_map)
                                               : ROW_VALUE);
        }
    }
    item = json_get(json, "arguments")->child;
    for (size_t i = 0, members = 0; item; item = item->next, i++) {
        if (step->arguments[i].kind != ARGUMENT_STRUCT)
            continue;
        launch_tables_row(tables, TABLE_ARGUMENTS, (size_t)first + i - members)[2] =
            row_count(tables, TABLE_ARGUMENTS) - first;
        lower_struct(lowering, item, &step->arguments[i], &parameters[i - members], first);
        members += step->arguments[i].member_count;
    }
    raise_to(&tables->most_maps, row_count(tables, TABLE_MAPS) - first_map);
}

/* A fill's arguments are the bytes, the place, the value and its width; a copy's the bytes, the source and the place,
 * which for a constant is the step's symbol. */
static void lower_transfer(Lowering *lowering, const cJSON *json, const Step *step) {
    add_argument(lowering, BASE_NONE, -1, field(lowering, json, "bytes"), 0);
    if (step->kind != STEP_FILL)
        lower_address(lowering, json_get(json, "from"), &step->from, -1);
    if (step->kind != STEP_CONSTANT)
        lower_address(lowering, json_get(json, "to"), &step->to, -1);
    if (step->kind == STEP_FILL) {
        lower_scalar(lowering, json_get(json, "value"), &step->value);
        add_argument(lowering, BASE_NONE, -1, element_bytes(step->value.type), 0);
    }
}

/* The numbers come from `json`, which may be traced, and all else from `step`. */
static void lower_step(Lowering *lowering, const cJSON *json, const Step *step, bool follows_launch) {
    enum { KIND, SYMBOL, FIRST_ARGUMENT, ARGUMENT_COUNT, DEPENDENT, COOPERATIVE, EXTENTS };
    LaunchTables *tables = lowering->tables;
    int64_t cells[STEP_WIDTH] = {
        [KIND] = text_find(json_string(json, "step", ""), step_kinds, COUNT_OF(step_kinds)),
        [SYMBOL] = step->kind == STEP_LAUNCH || step->kind == STEP_CONSTANT ? symbol_of(lowering, step) : 0,
        [FIRST_ARGUMENT] = row_count(tables, TABLE_ARGUMENTS),
        /* Only a kernel can let the next one start early. */
        [DEPENDENT] = step->dependent && follows_launch,
        [COOPERATIVE] = step->cooperative};
    if (step->kind == STEP_LAUNCH) {
        lower_extents(lowering, json, step, cells + EXTENTS);
        lower_arguments(lowering, json, step);
    } else {
        lower_transfer(lowering, json, step);
    }
    cells[ARGUMENT_COUNT] = row_count(tables, TABLE_ARGUMENTS) - cells[FIRST_ARGUMENT];
    raise_to(&tables->most_arguments, cells[ARGUMENT_COUNT]);
    add_row(tables, TABLE_STEPS, cells, NULL);
}

/* Returns the workspace's bytes, without what is prepared. */
static int64_t lower_plan(Lowering *lowering, const cJSON *plan) {
    int64_t end = 0;
    size_t index = 0;
    JSON_EACH (bytes, json_get(plan, "scratch_bytes")) {
        int64_t *own = lowering->is_prepared[index] ? &lowering->prepared_bytes : &end;
        lowering->scratch_offsets[index++] = *own;
        *own = sum(lowering, *own, aligned(lowering, number_of(lowering, bytes)));
    }
    const Step *first = lowering->variant->plan->steps, *step = first;
    for (const cJSON *json = json_get(plan, "steps")->child; json; json = json->next, step++)
        lower_step(lowering, json, step, step > first && step[-1].kind == STEP_LAUNCH);
    return end;
}

static void lower_sizes(Lowering *lowering) {
    const Reach *reach = lowering->variant->reach;
    JSON_EACH (size, lowering->variant->sizes) {
        int64_t tuned = (int64_t)size->valuedouble;
        Bounds bounds = reach->is_general                                                ? BOUNDLESS
                        : reach->dimension && text_equal(size->string, reach->dimension) ? reach->sizes
                                                                                         : (Bounds){tuned, tuned};
        add_row(lowering->tables, TABLE_SIZES, (const int64_t[]){bounds.low, bounds.high, tuned}, NULL);
    }
    add_row(lowering->tables, TABLE_SIZES,
            (const int64_t[]){reach->sm_counts.low, reach->sm_counts.high, lowering->variant->device->sm_count}, NULL);
}

static void lower_shapes(Lowering *lowering) {
    const LaunchVariant *variant = lowering->variant;
    for (size_t i = 0; i < variant->problem->tensor_count; i++) {
        const Tensor *tensor = &variant->problem->tensors[i];
        const cJSON *traced = cJSON_GetArrayItem(json_get(variant->reach->trace, "shapes"), (int)i);
        add_row(lowering->tables, TABLE_SHAPES, &(int64_t){(int64_t)tensor->rank}, NULL);
        for (size_t axis = 0; axis < tensor->rank; axis++) {
            int64_t size = traced ? number_of(lowering, cJSON_GetArrayItem(traced, (int)axis)) : tensor->shape[axis];
            add_row(lowering->tables, TABLE_SHAPES, &size, NULL);
        }
    }
}

/* A bit for each class. */
static int64_t served_classes(Precision precision) {
    int64_t bits = 0;
    for (int wanted = 0; wanted < PRECISION_COUNT; wanted++)
        bits |= (int64_t)precision_serves(precision, (Precision)wanted) << wanted;
    return bits;
}

/* Whether it writes memory of a module, which launches on other streams would share. */
static bool takes_turns(const LaunchVariant *variant) {
    const Plan *plan = variant->plan;
    for (const Step *step = plan->steps; step < plan->steps + plan->step_count; step++)
        if (step->kind == STEP_CONSTANT ||
            (step->kind == STEP_LAUNCH && variant->binaries[step->unit]->writes_variables))
            return true;
    return false;
}

void launch_tables_add_variant(LaunchTables *tables, const LaunchVariant *variant) {
    SCOPED(arena_free) Arena arena = {0};
    Lowering lowering = {.tables = tables,
                         .variant = variant,
                         .first_node = tables->rows[TABLE_NODES].count,
                         .traced =
                             arena_new(&arena, json_count(json_get(variant->reach->trace, "nodes")), sizeof(int64_t)),
                         .is_prepared = plan_find_prepared(variant->plan, &arena),
                         .scratch_offsets = arena_new(&arena, variant->plan->scratch_count, sizeof(int64_t))};
    int64_t first_size = row_count(tables, TABLE_SIZES), first_shape = row_count(tables, TABLE_SHAPES),
            first_step = row_count(tables, TABLE_STEPS);
    SCOPED(json_free) cJSON *encoded = plan_encode(variant->plan);
    if (variant->reach->trace)
        lower_trace(&lowering, variant->reach->trace);
    int64_t workspace_bytes =
        lower_plan(&lowering, variant->reach->trace ? json_get(variant->reach->trace, "plan") : encoded);
    lower_sizes(&lowering);
    lower_shapes(&lowering);
    int64_t node_count = row_count(tables, TABLE_NODES) - (int64_t)lowering.first_node;
    const int64_t cells[] = {(int64_t)variant->gpu,
                             served_classes(variant->precision),
                             takes_turns(variant),
                             workspace_bytes,
                             first_size,
                             first_shape,
                             (int64_t)lowering.first_node,
                             node_count,
                             first_step,
                             (int64_t)variant->plan->step_count,
                             (int64_t)variant->plan->once_count,
                             lowering.prepared_bytes};
    add_row(tables, TABLE_VARIANTS, cells, variant->description);
    raise_to(&tables->most_nodes, node_count);
}

void launch_tables_add_gpu(LaunchTables *tables, const Device *device) {
    add_row(tables, TABLE_GPUS, (const int64_t[]){device->arch, device->sm_count, device->max_shared_bytes},
            device->name);
}

void launch_tables_print(const LaunchTables *tables, TableKind kind, const char *brackets, Text *output) {
    for (size_t row = 0; row < tables->rows[kind].count; row++) {
        text_format(output, "    %c", brackets[0]);
        for (size_t i = 0; i < launch_tables_width(kind); i++)
            text_format(output, "%s%lld", i ? ", " : "", (long long)launch_tables_row(tables, kind, row)[i]);
        text_format(output, "%c,\n", brackets[1]);
    }
}

void launch_tables_free(LaunchTables *tables) {
    for (size_t i = 0; i < TABLE_COUNT; i++) {
        free(tables->rows[i].cells);
        free(tables->rows[i].labels);
    }
    digest_map_free(&tables->symbol_rows);
    *tables = (LaunchTables){0};
}
