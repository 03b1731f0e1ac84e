/* Which variant serves a shape, and the numbers that follow from that shape. */
#ifndef LAUNCHER_DISPATCH_H
#define LAUNCHER_DISPATCH_H

#include "runtime/tables.h"

/* Memory until the function returns: a launch takes none from the heap. */
#define LAUNCHER_LOCAL(type, count) ((type *)__builtin_alloca((size_t)(count) * sizeof(type)))

static inline int64_t launcher_value(const int64_t *values, launcher_number number) {
    return number < 0 ? values[-1 - number] : number;
}

/* Division rounds down, as in the script. What cannot be computed gives INT64_MAX. */
static inline int64_t launcher_operate(int64_t operation, int64_t a, int64_t b) {
    double product = (double)a * (double)b;
    switch (operation) {
    case LAUNCHER_OP_REQUIRE:
        return a ? 0 : INT64_MAX;
    case LAUNCHER_OP_ADD:
        return a + b;
    case LAUNCHER_OP_SUB:
        return a - b;
    case LAUNCHER_OP_MUL:
        return product > 1e18 || product < -1e18 ? INT64_MAX : a * b;
    case LAUNCHER_OP_DIV:
        return b ? a / b - (a % b != 0 && (a < 0) != (b < 0)) : INT64_MAX;
    case LAUNCHER_OP_MOD:
        return b ? a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0) : INT64_MAX;
    case LAUNCHER_OP_MIN:
        return a < b ? a : b;
    case LAUNCHER_OP_MAX:
        return a > b ? a : b;
    case LAUNCHER_OP_LT:
        return a < b;
    case LAUNCHER_OP_LE:
        return a <= b;
    case LAUNCHER_OP_EQ:
        return a == b;
    default:
        return a != b;
    }
}

/* Whether the variant is valid at `shape`, or without one at the shape that it was tuned at. If so, `values` holds
 * those of its nodes. The multiprocessor count is taken as one more dimension. */
static inline int launcher_fits(const launcher_tables *tables, const launcher_variant_row *variant,
                                const launcher_shape *shape, int64_t sm_count, int64_t *values) {
    const int64_t largest = (int64_t)1 << 53, count = tables->dimension_count;
    int64_t *sizes = LAUNCHER_LOCAL(int64_t, count + 1);
    for (int64_t i = 0; i <= count; i++) {
        const launcher_size_row *bounds = &tables->sizes[variant->first_size + i];
        sizes[i] = i < count ? bounds->tuned : sm_count;
        if (shape && i < count)
            memcpy(&sizes[i], (const char *)shape + (size_t)i * sizeof *sizes, sizeof *sizes);
        if (sizes[i] < bounds->least || sizes[i] > bounds->most)
            return 0;
    }
    for (int64_t i = 0; i < variant->node_count; i++) {
        const launcher_node_row *node = &tables->nodes[variant->first_node + i];
        values[i] = node->operation == LAUNCHER_OP_DIMENSION
                        ? sizes[node->left]
                        : launcher_operate(node->operation, launcher_value(values, node->left),
                                           launcher_value(values, node->right));
        if (values[i] > largest || values[i] < -largest)
            return 0;
    }
    return 1;
}

/* The first variant of that tuned GPU that serves the class and fits. NULL if there is none. */
static inline const launcher_variant_row *launcher_choose(const launcher_tables *tables, int64_t gpu, int64_t sm_count,
                                                          const launcher_shape *shape, int64_t classes,
                                                          int64_t *values) {
    for (const launcher_variant_row *it = tables->variants; it < tables->variants + tables->variant_count; it++)
        if (it->gpu == gpu && (it->served_classes & classes) && launcher_fits(tables, it, shape, sm_count, values))
            return it;
    return NULL;
}

#endif
