#include "schedule/warm_start.h"

/* Families correspond by name, by being the only ones, or when the table's has no name, as in other tuners' files. They
 * must have a parameter in common. */
static bool are_related(const Family *family, size_t family_count, const Table *related, const Family *other) {
    if (*other->name && !text_equal(family->name, other->name) && (family_count > 1 || related->family_count > 1))
        return false;
    for (size_t i = 0; i < family->parameter_count; i++)
        if (family_find_parameter(other, family->parameters[i].name) >= 0)
            return true;
    return false;
}

bool warm_start_can_guide(const Table *related, const Family *families, size_t family_count) {
    for (size_t i = 0; i < family_count; i++)
        for (size_t k = 0; k < related->family_count; k++)
            if (are_related(&families[i], family_count, related, &related->families[k]))
                return true;
    return false;
}

void warm_start_prime(Search *search, const Table *related, const Family *families, size_t family_count,
                      size_t origin) {
    for (size_t i = 0; i < related->row_count; i++) {
        const TableRow *row = &related->rows[i];
        const Family *other = &related->families[row->config.family];
        SCOPED(json_free) cJSON *values = config_encode(other, &row->config);
        for (size_t family = 0; family < family_count; family++) {
            if (!are_related(&families[family], family_count, related, other))
                continue;
            Config config = {.family = (uint16_t)family};
            config_approximate(&families[family], values, &config);
            search_prime(search, &config, row->time_ms, origin);
        }
    }
}
