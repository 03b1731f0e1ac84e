/* What a variant's leading steps make of the weights. */
#ifndef LAUNCHER_PREPARING_H
#define LAUNCHER_PREPARING_H

#include "runtime/turns.h"

static inline uint64_t launcher_mix(uint64_t key, const int64_t *values, const void *numbers, size_t bytes) {
    for (size_t i = 0; i < bytes / sizeof(launcher_number); i++) {
        key = (key ^ (uint64_t)launcher_value(values, ((const launcher_number *)numbers)[i])) * 0x9E3779B97F4A7C15;
        key ^= key >> 29;
    }
    return key;
}

/* Of all that those steps do but for where the buffers are, so equal keys mean equal contents. */
static inline uint64_t launcher_key_of_prepared(const launcher_tables *tables, const launcher_variant_row *variant,
                                                const int64_t *values) {
    uint64_t key = launcher_mix(1, values, &variant->prepared_bytes, sizeof variant->prepared_bytes);
    for (int64_t row = 0; row < variant->once_count; row++) {
        launcher_step_row step = tables->steps[variant->first_step + row];
        for (int64_t i = 0; i < step.argument_count; i++) {
            const launcher_argument_row *argument = &tables->arguments[step.first_argument + i];
            const launcher_number numbers[4] = {argument->base, argument->number, argument->low, argument->high};
            key = launcher_mix(key, values, numbers, sizeof numbers);
            if (argument->map >= 0)
                key = launcher_mix(key, values, &tables->maps[argument->map], sizeof *tables->maps);
        }
        const launcher_number action[2] = {step.kind, step.symbol};
        key = launcher_mix(launcher_mix(key, values, action, sizeof action), values, step.extents, sizeof step.extents);
    }
    return key;
}

/* Whether those steps use the base. Their arguments are consecutive rows. */
static inline int launcher_prepares_with(const launcher_tables *tables, const launcher_variant_row *variant,
                                         int64_t base) {
    const launcher_step_row *steps = tables->steps + variant->first_step;
    for (int64_t row = steps->first_argument; row < steps[variant->once_count].first_argument; row++)
        if (tables->arguments[row].base == base)
            return 1;
    return 0;
}

#endif
