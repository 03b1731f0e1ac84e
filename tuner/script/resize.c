#include "script/resize.h"

#include <math.h>
#include <stdlib.h>

static const double SMALL_ELEMENTS = 1 << 19;
/* A script may rely on what divides a dimension without saying so. Halving keeps the remainder by the first of these,
 * and stops at the second. */
enum { KEPT_MULTIPLE = 256, LEAST_HALVED = 32 };
/* A dimension that the constraints refuse is tried at 2, 4 and so on times the step, up to this power of two. */
enum { DOUBLINGS = 8 };

static Instance *open_if_allowed(const Instance *original, const cJSON *sizes, const cJSON *entry,
                                 bool with_reference) {
    Instance *instance = instance_open_resized(original, sizes, with_reference);
    SCOPED(arena_free) Arena arena = {0};
    SCOPED(text_free) Text why = {0};
    Plan plan;
    if (instance && !(instance_plan_stored(instance, entry, true, &arena, &plan, &(Error){0}) &&
                      device_accepts(&instance->device, &plan, &why))) {
        instance_close(instance);
        instance = NULL;
    }
    return instance;
}

static double count_elements(const Instance *instance) {
    double count = 0;
    for (size_t i = 0; i < instance->problem.tensor_count; i++)
        count += (double)instance->problem.tensors[i].count;
    return count;
}

static int64_t halved(int64_t size) {
    if (size >= 2 * KEPT_MULTIPLE)
        return size / KEPT_MULTIPLE / 2 * KEPT_MULTIPLE + size % KEPT_MULTIPLE;
    return size >= LEAST_HALVED && size % 2 == 0 ? size / 2 : size;
}

/* Of the dimensions that are not named in `kept`. Returns the one that it halved, if any. */
static const cJSON *halve_largest(cJSON *sizes, const cJSON *kept) {
    cJSON *largest = NULL;
    for (cJSON *size = sizes->child; size; size = size->next)
        if (!json_get(kept, size->string) && halved((int64_t)size->valuedouble) < (int64_t)size->valuedouble &&
            (!largest || size->valuedouble > largest->valuedouble))
            largest = size;
    if (largest)
        cJSON_SetNumberValue(largest, (double)halved((int64_t)largest->valuedouble));
    return largest;
}

/* Many halvings are tried at once until that fails, since each try runs the script. */
Instance *resize_smaller(const Instance *original, const cJSON *entry) {
    Instance *best = NULL;
    SCOPED(json_free) cJSON *kept = cJSON_CreateObject();
    for (bool is_careful = false, can_halve = true; can_halve;) {
        const Instance *present = best ? best : original;
        int halvings = (int)ceil(log2(count_elements(present) / SMALL_ELEMENTS));
        SCOPED(json_free) cJSON *sizes = cJSON_Parse(present->shape.sizes);
        const cJSON *first = halvings > 0 ? halve_largest(sizes, kept) : NULL;
        for (int i = 1; !is_careful && i < halvings; i++)
            halve_largest(sizes, kept);
        Instance *smaller = first ? open_if_allowed(original, sizes, entry, false) : NULL;
        if (smaller) {
            instance_close(best);
            best = smaller;
        } else if (first && is_careful) {
            json_set_bool(kept, first->string, true);
        }
        is_careful |= !smaller;
        can_halve = first != NULL;
    }
    return best;
}

/* The size that a style starts from, and its first step from there. */
static void choose_step(size_t style, size_t dimension, int64_t moderate, int64_t *base, int64_t *step) {
    static const int64_t small[] = {3, 7, 5, 13, 11}, middling[] = {37, 67, 19, 131, 23};
    const int64_t steps[RESIZE_AWKWARD_LIMIT] = {1, small[dimension % COUNT_OF(small)],
                                                 middling[dimension % COUNT_OF(middling)], -1, 2};
    *step = steps[style];
    *base = style >= 3 ? moderate : 0;
    if (style == 2 && *step > moderate)
        *step = moderate | 1;
}

/* Dimensions are changed one by one, each as far toward the style as is allowed, unless all can be at once. */
static Instance *open_in_style(const Instance *original, const char *moderate, const cJSON *entry, size_t style) {
    SCOPED(json_free) cJSON *sizes = cJSON_Parse(moderate), *all = cJSON_Parse(moderate);
    int64_t base = 0, step = 0;
    size_t dimension = 0;
    for (cJSON *size = all->child; size; size = size->next) {
        choose_step(style, dimension++, (int64_t)size->valuedouble, &base, &step);
        cJSON_SetNumberValue(size, base + step > 0 ? (double)(base + step) : size->valuedouble);
    }
    Instance *best = open_if_allowed(original, all, entry, true);
    dimension = 0;
    for (cJSON *size = best ? NULL : sizes->child; size; size = size->next) {
        double before = size->valuedouble;
        Instance *found = NULL;
        choose_step(style, dimension++, (int64_t)before, &base, &step);
        for (int i = 0; i <= DOUBLINGS && !found && base + step > 0 && (i == 0 || (double)llabs(step) < before);
             i++, step *= 2) {
            cJSON_SetNumberValue(size, (double)(base + step));
            found = open_if_allowed(original, sizes, entry, true);
        }
        if (found) {
            instance_close(best);
            best = found;
        } else {
            cJSON_SetNumberValue(size, before);
        }
    }
    return best;
}

size_t resize_awkwardly(const Instance *original, const cJSON *entry, Instance *found[RESIZE_AWKWARD_LIMIT]) {
    Instance *smaller = resize_smaller(original, entry);
    size_t count = 0;
    for (size_t style = 0; style < RESIZE_AWKWARD_LIMIT; style++) {
        Instance *instance = open_in_style(original, (smaller ? smaller : original)->shape.sizes, entry, style);
        bool is_new = instance && !text_equal(instance->shape.sizes, original->shape.sizes);
        for (size_t i = 0; i < count && is_new; i++)
            is_new = !text_equal(instance->shape.sizes, found[i]->shape.sizes);
        if (is_new)
            found[count++] = instance;
        else
            instance_close(instance);
    }
    instance_close(smaller);
    return count;
}
