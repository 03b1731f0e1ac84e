#include "model/plan.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const buffer_names[BUFFER_KIND_COUNT] = {"null", "tensor", "scratch", "expected"};
static const char *const step_names[STEP_KIND_COUNT] = {"launch", "fill", "copy", "constant", "library"};
static const char *const work_unit_names[WORK_UNIT_COUNT] = {"fp32", "fp64", "tf32", "fp16"};

static cJSON *address_encode(const Address *address) {
    cJSON *json = cJSON_CreateObject();
    json_set_string(json, "buffer", buffer_names[address->kind]);
    json_set_integer(json, "index", (int64_t)address->index);
    json_set_integer(json, "offset_bytes", address->offset_bytes);
    return json;
}

static Address address_decode(Decoder *decoder, const cJSON *json, const Plan *plan) {
    Address address = {.kind = (BufferKind)decode_choice(decoder, json, "buffer", buffer_names, BUFFER_KIND_COUNT)};
    address.index = (size_t)decode_size(decoder, json, "index");
    address.offset_bytes = decode_size(decoder, json, "offset_bytes");
    if (address.kind == BUFFER_SCRATCH && address.index >= plan->scratch_count)
        decode_fail(decoder, "index", "that of a scratch buffer");
    return address;
}

/* The bits go as hexadecimal text, since a JSON number holds neither 64 bits nor a NaN. */
static cJSON *scalar_encode(const Scalar *scalar) {
    char bits[24];
    snprintf(bits, sizeof bits, "0x%" PRIx64, scalar->bits);
    cJSON *json = cJSON_CreateObject();
    json_set_string(json, "type", element_names[scalar->type]);
    json_set_string(json, "bits", bits);
    return json;
}

static Scalar scalar_decode(Decoder *decoder, const cJSON *json) {
    Scalar scalar = {.type = (ElementType)decode_choice(decoder, json, "type", element_names, ELEMENT_TYPE_COUNT)};
    const char *bits = json_string(json, "bits", "");
    char *end = NULL;
    errno = 0;
    scalar.bits = strtoull(bits, &end, 16);
    if (end == bits || *end || errno)
        decode_fail(decoder, "bits", "a hexadecimal number");
    return scalar;
}

static cJSON *tensor_map_encode(const TensorMap *map) {
    cJSON *json = cJSON_CreateObject();
    json_set_string(json, "type", element_names[map->type]);
    json_set_integers(json, "dims", map->dims, map->rank);
    json_set_integers(json, "strides_bytes", map->strides_bytes, map->rank - 1);
    json_set_integers(json, "box", map->box, map->rank);
    json_set_integers(json, "element_strides", map->element_strides, map->rank);
    json_set_integer(json, "swizzle_bytes", map->swizzle_bytes);
    json_set_integer(json, "l2_promotion_bytes", map->l2_promotion_bytes);
    json_set_bool(json, "round_to_tf32", map->round_to_tf32);
    json_set_bool(json, "nan_fill", map->nan_fill);
    return json;
}

static TensorMap *tensor_map_decode(Decoder *decoder, const cJSON *json) {
    TensorMap *map = arena_new(decoder->arena, 1, sizeof *map);
    map->type = (ElementType)decode_choice(decoder, json, "type", element_names, ELEMENT_TYPE_COUNT);
    map->rank = decode_sizes(decoder, json, "dims", map->dims, TENSOR_MAP_MAX_RANK);
    if (decode_sizes(decoder, json, "strides_bytes", map->strides_bytes, TENSOR_MAP_MAX_RANK - 1) + 1 != map->rank ||
        decode_sizes(decoder, json, "box", map->box, TENSOR_MAP_MAX_RANK) != map->rank ||
        decode_sizes(decoder, json, "element_strides", map->element_strides, TENSOR_MAP_MAX_RANK) != map->rank)
        decode_fail(decoder, "tensor_map", "of one rank throughout");
    map->swizzle_bytes = decode_size(decoder, json, "swizzle_bytes");
    map->l2_promotion_bytes = decode_size(decoder, json, "l2_promotion_bytes");
    map->round_to_tf32 = json_flag(json, "round_to_tf32");
    map->nan_fill = json_flag(json, "nan_fill");
    return map;
}

static cJSON *argument_encode(const Argument *argument) {
    if (argument->kind == ARGUMENT_SCALAR)
        return scalar_encode(&argument->scalar);
    if (argument->kind == ARGUMENT_STRUCT) {
        cJSON *head = cJSON_CreateObject();
        json_set_integer(head, "members", (int64_t)argument->member_count);
        return head;
    }
    cJSON *json = address_encode(&argument->address);
    if (argument->kind == ARGUMENT_TENSOR_MAP)
        json_set(json, "tensor_map", tensor_map_encode(argument->tensor_map));
    if (argument->is_typed)
        json_set_string(json, "element", element_names[argument->element]);
    return json;
}

static void argument_decode(Decoder *decoder, const cJSON *json, void *item, const void *plan) {
    Argument *argument = item;
    if (json_get(json, "members")) {
        *argument = (Argument){.kind = ARGUMENT_STRUCT, .member_count = (size_t)decode_size(decoder, json, "members")};
        return;
    }
    const cJSON *map = json_get(json, "tensor_map");
    argument->kind = map ? ARGUMENT_TENSOR_MAP : json_get(json, "buffer") ? ARGUMENT_ADDRESS : ARGUMENT_SCALAR;
    if (argument->kind == ARGUMENT_SCALAR)
        argument->scalar = scalar_decode(decoder, json);
    else
        argument->address = address_decode(decoder, json, plan);
    if (map)
        argument->tensor_map = tensor_map_decode(decoder, map);
    argument->is_typed = argument->kind == ARGUMENT_ADDRESS && json_get(json, "element");
    if (argument->is_typed)
        argument->element = (ElementType)decode_choice(decoder, json, "element", element_names, ELEMENT_TYPE_COUNT);
}

static cJSON *step_encode(const Step *step, const Plan *plan) {
    cJSON *json = cJSON_CreateObject();
    json_set_string(json, "step", step_names[step->kind]);
    if (step->kind == STEP_LAUNCH || step->kind == STEP_CONSTANT) {
        const Unit *unit = &plan->units[step->unit];
        json_set_integer(json, "unit", (int64_t)step->unit);
        json_set_string(json, "name", (step->kind == STEP_LAUNCH ? unit->kernels : unit->symbols)[step->name]);
    }
    if (step->kind == STEP_LAUNCH) {
        json_set_integers(json, "grid", step->grid, 3);
        json_set_integers(json, "block", step->block, 3);
        json_set_integers(json, "cluster", step->cluster, 3);
        json_set_integer(json, "shared_bytes", step->shared_bytes);
        json_set_bool(json, "dependent", step->dependent);
        json_set_bool(json, "cooperative", step->cooperative);
        if (step->prefers_shared)
            json_set_bool(json, "prefers_shared", true);
    }
    if (step->kind == STEP_LIBRARY) {
        json_set_string(json, "operation", step->operation);
        json_set_string(json, "attributes", step->attributes);
    }
    if (step->kind == STEP_LAUNCH || step->kind == STEP_LIBRARY) {
        cJSON *arguments = json_set(json, "arguments", cJSON_CreateArray());
        for (size_t i = 0; i < step->argument_count; i++)
            json_push(arguments, argument_encode(&step->arguments[i]));
        return json;
    }
    if (step->kind == STEP_FILL)
        json_set(json, "value", scalar_encode(&step->value));
    else
        json_set(json, "from", address_encode(&step->from));
    if (step->kind != STEP_CONSTANT)
        json_set(json, "to", address_encode(&step->to));
    json_set_integer(json, "bytes", step->bytes);
    return json;
}

static void step_name_decode(Decoder *decoder, const cJSON *json, Step *step, const Plan *plan) {
    step->unit = (size_t)decode_size(decoder, json, "unit");
    if (step->unit >= plan->unit_count) {
        decode_fail(decoder, "unit", "one of the plan's units");
        return;
    }
    const Unit *unit = &plan->units[step->unit];
    bool launch = step->kind == STEP_LAUNCH;
    step->name = (size_t)decode_choice(decoder, json, "name", launch ? unit->kernels : unit->symbols,
                                       launch ? unit->kernel_count : unit->symbol_count);
}

static void launch_decode(Decoder *decoder, const cJSON *json, Step *step) {
    const char *const keys[] = {"grid", "block", "cluster"};
    int64_t *const sizes[] = {step->grid, step->block, step->cluster};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (decode_sizes(decoder, json, keys[i], sizes[i], 3) != 3)
            decode_fail(decoder, keys[i], "three sizes");
    step->shared_bytes = decode_size(decoder, json, "shared_bytes");
    step->dependent = json_flag(json, "dependent");
    step->cooperative = json_flag(json, "cooperative");
    step->prefers_shared = json_flag(json, "prefers_shared");
    step->place = json_get(json, "place") ? decode_string(decoder, json, "place") : NULL;
}

static void check_members(Decoder *decoder, const Step *step) {
    size_t left = 0;
    for (size_t i = 0; i < step->argument_count; i++) {
        if (left && step->arguments[i].kind == ARGUMENT_STRUCT)
            break;
        left = left ? left - 1 : step->arguments[i].member_count;
    }
    if (left)
        decode_fail(decoder, "members", "the number of scalars, addresses and tensor maps that follow");
}

static void step_decode(Decoder *decoder, const cJSON *json, void *item, const void *plan) {
    Step *step = item;
    step->kind = (StepKind)decode_choice(decoder, json, "step", step_names, STEP_KIND_COUNT);
    if (step->kind == STEP_LAUNCH || step->kind == STEP_CONSTANT)
        step_name_decode(decoder, json, step, plan);
    if (step->kind == STEP_LAUNCH)
        launch_decode(decoder, json, step);
    if (step->kind == STEP_LIBRARY) {
        step->operation = decode_string(decoder, json, "operation");
        step->attributes = decode_string(decoder, json, "attributes");
    }
    if (step->kind == STEP_LAUNCH || step->kind == STEP_LIBRARY) {
        step->arguments =
            decode_array(decoder, json, "arguments", &step->argument_count, sizeof(Argument), argument_decode, plan);
        check_members(decoder, step);
        return;
    }
    if (step->kind == STEP_FILL)
        step->value = scalar_decode(decoder, json_get(json, "value"));
    else
        step->from = address_decode(decoder, json_get(json, "from"), plan);
    if (step->kind != STEP_CONSTANT)
        step->to = address_decode(decoder, json_get(json, "to"), plan);
    step->bytes = decode_size(decoder, json, "bytes");
}

cJSON *unit_encode(const Unit *unit) {
    cJSON *json = cJSON_CreateObject();
    json_set_string(json, "source", unit->source.name);
    json_set_digest(json, "digest", unit->source.digest);
    json_set_strings(json, "defines", unit->defines, unit->define_count);
    json_set_strings(json, "options", unit->options, unit->option_count);
    json_set_strings(json, "kernels", unit->kernels, unit->kernel_count);
    json_set_strings(json, "symbols", unit->symbols, unit->symbol_count);
    if (unit->link_count)
        json_set_integer(json, "links", (int64_t)unit->link_count);
    if (unit->needs_types)
        json_set_bool(json, "needs_types", true);
    return json;
}

void unit_decode(Decoder *decoder, const cJSON *json, Unit *unit) {
    unit->source =
        (Source){.name = decode_string(decoder, json, "source"), .digest = decode_digest(decoder, json, "digest")};
    unit->defines = decode_strings(decoder, json, "defines", &unit->define_count);
    unit->options = decode_strings(decoder, json, "options", &unit->option_count);
    unit->kernels = decode_strings(decoder, json, "kernels", &unit->kernel_count);
    unit->symbols = decode_strings(decoder, json, "symbols", &unit->symbol_count);
    unit->link_count = json_get(json, "links") ? (size_t)decode_size(decoder, json, "links") : 0;
    unit->needs_types = json_flag(json, "needs_types");
}

static void unit_item_decode(Decoder *decoder, const cJSON *json, void *item, const void *context) {
    (void)context;
    unit_decode(decoder, json, item);
}

static void size_item_decode(Decoder *decoder, const cJSON *json, void *item, const void *context) {
    (void)context;
    *(int64_t *)item = decode_size(decoder, json, NULL);
}

cJSON *plan_encode(const Plan *plan) {
    cJSON *json = cJSON_CreateObject();
    if (*plan->label)
        json_set_string(json, "label", plan->label);
    if (plan->rejection)
        json_set_string(json, "rejection", plan->rejection);
    cJSON *units = json_set(json, "units", cJSON_CreateArray());
    for (size_t i = 0; i < plan->unit_count; i++)
        json_push(units, unit_encode(&plan->units[i]));
    json_set_integers(json, "scratch_bytes", plan->scratch_bytes, plan->scratch_count);
    cJSON *steps = json_set(json, "steps", cJSON_CreateArray());
    for (size_t i = 0; i < plan->step_count; i++)
        json_push(steps, step_encode(&plan->steps[i], plan));
    if (plan->once_count)
        json_set_integer(json, "once_count", (int64_t)plan->once_count);
    cJSON *work = json_set(json, "work", cJSON_CreateObject());
    json_set_number(work, "bytes", plan->work.bytes);
    json_set_number(work, "flops", plan->work.flops);
    json_set_string(work, "unit", work_unit_names[plan->work.unit]);
    return json;
}

cJSON *plan_encode_outline(const Plan *plan) {
    cJSON *json = plan_encode(plan), *calls = json_set(json, "calls", cJSON_CreateArray());
    for (const Call *call = plan->calls; call < plan->calls + plan->call_count; call++) {
        cJSON *item = json_push(calls, cJSON_CreateObject());
        json_set_string(item, "label", call->label);
        json_set_string(item, "stage", call->stage);
        json_set_string(item, "problem", call->problem);
        json_set_string(item, "sizes", call->sizes);
        json_set_integer(item, "first_step", (int64_t)call->first_step);
        json_set_integer(item, "step_count", (int64_t)call->step_count);
        cJSON *tensors = json_set(item, "tensors", cJSON_CreateArray());
        for (size_t i = 0; i < call->tensor_count; i++)
            json_push(tensors, address_encode(&call->tensors[i]));
    }
    return json;
}

static void address_item_decode(Decoder *decoder, const cJSON *json, void *item, const void *plan) {
    *(Address *)item = address_decode(decoder, json, plan);
}

static void call_decode(Decoder *decoder, const cJSON *json, void *item, const void *context) {
    const Plan *plan = context;
    Call *call = item;
    call->label = decode_string(decoder, json, "label");
    call->stage = decode_string(decoder, json, "stage");
    call->problem = decode_string(decoder, json, "problem");
    call->sizes = decode_string(decoder, json, "sizes");
    call->first_step = (size_t)decode_size(decoder, json, "first_step");
    call->step_count = (size_t)decode_size(decoder, json, "step_count");
    if (call->first_step + call->step_count > plan->step_count)
        decode_fail(decoder, "first_step", "within the plan");
    call->tensors =
        decode_array(decoder, json, "tensors", &call->tensor_count, sizeof(Address), address_item_decode, plan);
}

void plan_decode(Decoder *decoder, const cJSON *json, Plan *plan) {
    *plan = (Plan){.label = json_get(json, "label") ? decode_string(decoder, json, "label") : ""};
    if (!cJSON_IsObject(json))
        decode_fail(decoder, "plan", "an object");
    if (json_get(json, "rejection"))
        plan->rejection = decode_string(decoder, json, "rejection");
    plan->units = decode_array(decoder, json, "units", &plan->unit_count, sizeof(Unit), unit_item_decode, NULL);
    plan->scratch_bytes =
        decode_array(decoder, json, "scratch_bytes", &plan->scratch_count, sizeof(int64_t), size_item_decode, NULL);
    plan->steps = decode_array(decoder, json, "steps", &plan->step_count, sizeof(Step), step_decode, plan);
    if (json_get(json, "once_count"))
        plan->once_count = (size_t)decode_integer(decoder, json, "once_count", 0, (int64_t)plan->step_count);
    plan->calls = decode_array(decoder, json, "calls", &plan->call_count, sizeof(Call), call_decode, plan);
    const cJSON *work = json_get(json, "work");
    if (work) {
        plan->work.bytes = decode_number(decoder, work, "bytes");
        plan->work.flops = decode_number(decoder, work, "flops");
        plan->work.unit = (WorkUnit)decode_choice(decoder, work, "unit", work_unit_names, WORK_UNIT_COUNT);
    }
}

/* With these options a cubin holds the names of files and the numbers of lines. */
static Digest source_key(const Unit *unit) {
    static const char *const debugging[] = {"-G", "--device-debug", "-lineinfo", "--generate-line-info"};
    bool exact = !digest_is_set(unit->source.token_digest);
    for (size_t i = 0; i < unit->option_count; i++)
        exact |= text_find(unit->options[i], debugging, COUNT_OF(debugging)) >= 0;
    for (size_t i = 0; i < unit->define_count; i++)
        exact |= strstr(unit->defines[i], "__LINE__") != NULL;
    return exact ? unit->source.digest : unit->source.token_digest;
}

Digest plan_key(const Plan *plan) {
    SCOPED(json_free) cJSON *json = plan_encode(plan);
    cJSON *encoded = json_get(json, "units")->child;
    for (size_t i = 0; i < plan->unit_count; i++, encoded = encoded->next) {
        cJSON_DeleteItemFromObjectCaseSensitive(encoded, "source");
        json_set_digest(encoded, "digest", source_key(&plan->units[i]));
    }
    cJSON_DeleteItemFromObjectCaseSensitive(json, "work");
    return json_digest(json);
}

Digest plan_sources_digest(const Plan *plan) {
    Digest digest = digest_add((Digest){0}, "sources");
    for (size_t i = 0; i < plan->unit_count; i++)
        digest = digest_join(digest, source_key(&plan->units[i]));
    return digest;
}

static void note_prepared(const Address *address, bool *is_prepared) {
    if (address->kind == BUFFER_SCRATCH)
        is_prepared[address->index] = true;
}

bool *plan_find_prepared(const Plan *plan, Arena *arena) {
    bool *is_prepared = arena_new(arena, plan->scratch_count, sizeof *is_prepared);
    for (size_t i = 0; i < plan->once_count; i++) {
        const Step *step = &plan->steps[i];
        note_prepared(&step->from, is_prepared);
        note_prepared(&step->to, is_prepared);
        for (size_t j = 0; j < step->argument_count; j++)
            note_prepared(&step->arguments[j].address, is_prepared);
    }
    return is_prepared;
}

int64_t plan_prepared_bytes(const Plan *plan) {
    SCOPED(arena_free) Arena arena = {0};
    const bool *is_prepared = plan_find_prepared(plan, &arena);
    int64_t bytes = 0;
    for (size_t i = 0; i < plan->scratch_count; i++)
        bytes += is_prepared[i] ? plan->scratch_bytes[i] : 0;
    return bytes;
}

bool plan_is_first_call(const Plan *plan, const Call *call) {
    const Call *first = plan->calls;
    while (!text_equal(first->problem, call->problem))
        first++;
    return first == call;
}
