#include "schedule/network/transfer.h"

#include <math.h>

#include "script/stages.h"

/* Siblings whose sizes are within a factor of two share a pilot. */
static const double PILOT_DISTANCE = 0.95;
enum { BORROWED_CHOICES = 4 };

bool transfer_are_siblings(const Part *left, const Part *right) {
    return left != right && left->testbed->instance->space == right->testbed->instance->space;
}

/* A size of 0 is usually a switch that is off, which is far from one that is on. */
double transfer_log_size(double size) {
    return log2(fmax(size, 0.25));
}

double transfer_distance(const Part *left, const Part *right) {
    double sum = 0;
    for (size_t i = 0; i < left->dimension_count; i++)
        sum += fabs(left->log_sizes[i] - right->log_sizes[i]);
    return sum;
}

static void add_earlier_choice(Part *part, const Config *config) {
    ARRAY_PUSH(part->earlier, part->earlier_count, part->earlier_capacity, *config);
}

/* What was chosen for this very problem and, for a pilot, a few choices for the stage at other sizes. */
static void collect_earlier_choices(Part *part, const Winners *winners) {
    Instance *stage = part->testbed->instance;
    const char *prefix = arena_format(&stage->arena, "%s(", stage->space->name);
    size_t count = winners ? winners->count : 0;
    Config config;
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < winners->results[i]->family_count; j++)
            if (stages_find_choice(winners->results[i]->families[j].stages, stage, &config))
                add_earlier_choice(part, &config);
    for (size_t i = 0; i < count; i++) {
        const cJSON *choices = part->pilot == part ? winners->results[i]->winner->stages : NULL;
        JSON_EACH (choice, choices) {
            const char *problem = cJSON_GetStringValue(cJSON_GetArrayItem(json_get(choice, "problems"), 0));
            if (part->earlier_count < BORROWED_CHOICES && problem && text_starts_with(problem, prefix) &&
                instance_read_config(stage, choice, &config))
                add_earlier_choice(part, &config);
        }
    }
}

void transfer_add_part(const Parts *parts, const Winners *winners) {
    Part *part = parts->list[parts->count - 1];
    Instance *stage = part->testbed->instance;
    SCOPED(json_free) cJSON *sizes = cJSON_Parse(stage->shape.sizes);
    part->log_sizes = arena_new(&stage->arena, json_count(sizes), sizeof(double));
    JSON_EACH (size, sizes)
        part->log_sizes[part->dimension_count++] = transfer_log_size(size->valuedouble);
    for (size_t i = 1; i + 1 < parts->count && !part->pilot; i++) {
        Part *other = parts->list[i];
        if (other->pilot == other && transfer_are_siblings(part, other) &&
            transfer_distance(part, other) <= PILOT_DISTANCE)
            part->pilot = other;
        part->pilot_number += other->pilot == other;
    }
    part->pilot_number = part->pilot ? part->pilot->pilot_number : part->pilot_number;
    part->pilot = part->pilot ? part->pilot : part;
    collect_earlier_choices(part, winners);
}

bool transfer_are_fellow_pilots(const Part *left, const Part *right) {
    return left->pilot == left && right->pilot == right && left->search && right->search &&
           transfer_are_siblings(left, right);
}

void transfer_tell(const Parts *parts, const Part *part, const Config *config, double cost) {
    for (size_t i = 1; i < parts->count && isfinite(cost); i++)
        if (transfer_are_fellow_pilots(part, parts->list[i]))
            search_prime(parts->list[i]->search, config, cost, part->pilot_number);
}

void transfer_exchange(const Parts *parts, Part *part) {
    for (size_t i = 0; i < part->variant_count; i++)
        transfer_tell(parts, part, &part->variants[i].config, part->variants[i].cost);
    for (size_t i = 1; i < parts->count; i++) {
        const Part *other = parts->list[i];
        for (size_t j = 0; transfer_are_fellow_pilots(part, other) && j < other->variant_count; j++)
            search_prime(part->search, &other->variants[j].config, other->variants[j].cost, other->pilot_number);
    }
}
