#include "model/problem.h"

const char *const role_names[ROLE_COUNT] = {"input", "output", "inout"};
static const char *const draw_names[DRAW_KIND_COUNT] = {"normal", "uniform", "integers", "constant", "file"};

static cJSON *tensor_encode(const Tensor *tensor) {
    cJSON *json = cJSON_CreateObject();
    json_set_string(json, "name", tensor->name);
    json_set_string(json, "role", role_names[tensor->role]);
    json_set_string(json, "type", element_names[tensor->type]);
    json_set_string(json, "expected_type", element_names[tensor->expected_type]);
    json_set_integers(json, "shape", tensor->shape, tensor->rank);
    json_set_bool(json, "promised", tensor->is_promised);
    json_set_bool(json, "weight", tensor->is_weight);
    json_set_bool(json, "declared", tensor->is_declared);
    json_set_integer(json, "summed_dimension", tensor->summed_dimension);
    if (tensor->role != ROLE_INPUT) {
        json_set_bool(json, "infinite", tensor->may_be_infinite);
        json_set_number(json, "bound", tensor->bound);
        json_set_number(json, "unit", tensor->unit);
    }
    if (tensor_has_allowance(tensor)) {
        json_set_number(json, "absolute_allowance", tensor->absolute_allowance);
        json_set_number(json, "relative_allowance", tensor->relative_allowance);
    }
    return json;
}

static void tensor_decode(Decoder *decoder, const cJSON *json, void *item, const void *context) {
    (void)context;
    Tensor *tensor = item;
    tensor->name = decode_string(decoder, json, "name");
    tensor->role = (TensorRole)decode_choice(decoder, json, "role", role_names, ROLE_COUNT);
    tensor->type = (ElementType)decode_choice(decoder, json, "type", element_names, ELEMENT_TYPE_COUNT);
    tensor->expected_type =
        (ElementType)decode_choice(decoder, json, "expected_type", element_names, ELEMENT_TYPE_COUNT);
    tensor->rank = decode_sizes(decoder, json, "shape", tensor->shape, TENSOR_MAX_RANK);
    tensor->is_promised = json_flag(json, "promised");
    tensor->is_weight = json_flag(json, "weight");
    tensor->is_declared = json_flag(json, "declared");
    if (json_get(json, "summed_dimension"))
        tensor->summed_dimension =
            (int)decode_integer(decoder, json, "summed_dimension", -(int64_t)tensor->rank, (int64_t)tensor->rank);
    tensor->may_be_infinite = json_flag(json, "infinite");
    tensor->bound = json_number(json, "bound", 0);
    tensor->unit = json_number(json, "unit", 0);
    tensor->absolute_allowance = json_number(json, "absolute_allowance", 0);
    tensor->relative_allowance = json_number(json, "relative_allowance", 0);
    tensor->count = 1;
    for (size_t i = 0; i < tensor->rank; i++) {
        if (tensor->shape[i] < 1 || tensor->shape[i] > ((int64_t)1 << 50) / tensor->count)
            decode_fail(decoder, "shape", "from 1 to 2^50 elements");
        else
            tensor->count *= tensor->shape[i];
    }
}

static cJSON *distribution_encode(const Distribution *distribution, bool with_path) {
    cJSON *json = cJSON_CreateObject();
    json_set_string(json, "kind", draw_names[distribution->kind]);
    json_set_number(json, "a", distribution->a);
    json_set_number(json, "b", distribution->b);
    json_set_number(json, "scale", distribution->scale);
    json_set_bool(json, "ramped", distribution->ramped);
    json_set_bool(json, "extreme", distribution->extreme);
    if (distribution->kind == DRAW_FILE) {
        cJSON *file = json_set(json, "file", cJSON_CreateObject());
        json_set_string(file, "path", with_path ? distribution->path : "");
        json_set_integer(file, "offset_bytes", with_path ? distribution->offset_bytes : 0);
        json_set_string(file, "stored", element_names[distribution->stored]);
        json_set_digest(file, "digest", distribution->digest);
        if (distribution->captured)
            json_set_bool(file, "captured", true);
    }
    return json;
}

static void distribution_decode(Decoder *decoder, const cJSON *json, void *item, const void *context) {
    (void)context;
    Distribution *distribution = item;
    distribution->kind = (DrawKind)decode_choice(decoder, json, "kind", draw_names, DRAW_KIND_COUNT);
    distribution->a = decode_number(decoder, json, "a");
    distribution->b = decode_number(decoder, json, "b");
    distribution->scale = decode_number(decoder, json, "scale");
    distribution->ramped = json_flag(json, "ramped");
    distribution->extreme = json_flag(json, "extreme");
    if (distribution->kind == DRAW_FILE) {
        const cJSON *file = json_get(json, "file");
        distribution->path = decode_string(decoder, file, "path");
        distribution->offset_bytes = decode_size(decoder, file, "offset_bytes");
        distribution->stored = (ElementType)decode_choice(decoder, file, "stored", element_names, ELEMENT_TYPE_COUNT);
        distribution->digest = decode_digest(decoder, file, "digest");
        distribution->captured = json_flag(file, "captured");
    }
}

static void set_decode(Decoder *decoder, const cJSON *json, void *item, const void *context) {
    const Problem *problem = context;
    InputSet *set = item;
    size_t count = 0;
    set->name = decode_string(decoder, json, "name");
    set->magnitude = decode_number(decoder, json, "magnitude");
    set->inputs = decode_array(decoder, json, "inputs", &count, sizeof(Distribution), distribution_decode, NULL);
    if (count != problem->tensor_count)
        decode_fail(decoder, "inputs", "one a tensor");
}

static cJSON *encode_data(const Problem *problem, bool with_paths) {
    cJSON *json = cJSON_CreateObject();
    json_set_number(json, "tolerance", problem->tolerance);
    json_set_number(json, "operand_unit", problem->operand_unit);
    json_set_string(json, "stored_type", element_names[problem->stored_type]);
    json_set_number(json, "least_magnitude", problem->magnitudes[0]);
    json_set_number(json, "greatest_magnitude", problem->magnitudes[1]);
    json_set_integer(json, "longest_sum", problem->longest_sum);
    json_set_bool(json, "has_products", problem->has_products);
    if (problem->is_region)
        json_set_bool(json, "is_region", true);
    cJSON *tensors = json_set(json, "tensors", cJSON_CreateArray());
    for (size_t i = 0; i < problem->tensor_count; i++)
        json_push(tensors, tensor_encode(&problem->tensors[i]));
    cJSON *sets = json_set(json, "sets", cJSON_CreateArray());
    for (size_t i = 0; i < problem->set_count; i++) {
        cJSON *set = json_push(sets, cJSON_CreateObject());
        json_set_string(set, "name", problem->sets[i].name);
        json_set_number(set, "magnitude", problem->sets[i].magnitude);
        cJSON *inputs = json_set(set, "inputs", cJSON_CreateArray());
        for (size_t j = 0; j < problem->tensor_count; j++)
            json_push(inputs, distribution_encode(&problem->sets[i].inputs[j], with_paths));
    }
    json_set_string(json, "reference_identity", problem->reference_identity);
    cJSON *answers = problem->answers ? json_set(json, "answers", cJSON_CreateArray()) : NULL;
    for (size_t i = 0; answers && i < problem->tensor_count; i++)
        json_push(answers, distribution_encode(&problem->answers[i], with_paths));
    return json;
}

cJSON *problem_encode(const Problem *problem) {
    cJSON *json = encode_data(problem, true);
    if (problem->has_reference)
        json_set(json, "reference", plan_encode(&problem->reference));
    return json;
}

void problem_decode(Decoder *decoder, const cJSON *json, Problem *problem) {
    *problem = (Problem){.tolerance = decode_number(decoder, json, "tolerance")};
    problem->operand_unit = decode_number(decoder, json, "operand_unit");
    problem->stored_type = (ElementType)decode_choice(decoder, json, "stored_type", element_names, ELEMENT_TYPE_COUNT);
    problem->magnitudes[0] = decode_number(decoder, json, "least_magnitude");
    problem->magnitudes[1] = decode_number(decoder, json, "greatest_magnitude");
    problem->longest_sum = decode_size(decoder, json, "longest_sum");
    problem->has_products = json_flag(json, "has_products");
    problem->is_region = json_flag(json, "is_region");
    problem->tensors =
        decode_array(decoder, json, "tensors", &problem->tensor_count, sizeof(Tensor), tensor_decode, NULL);
    problem->sets = decode_array(decoder, json, "sets", &problem->set_count, sizeof(InputSet), set_decode, problem);
    if (!problem->set_count)
        decode_fail(decoder, "sets", "at least one input set");
    problem->reference_identity = arena_string(decoder->arena, json_string(json, "reference_identity", ""));
    size_t answer_count = problem->tensor_count;
    if (json_get(json, "answers"))
        problem->answers =
            decode_array(decoder, json, "answers", &answer_count, sizeof(Distribution), distribution_decode, NULL);
    if (answer_count != problem->tensor_count)
        decode_fail(decoder, "answers", "one a tensor");
    problem->has_reference = json_get(json, "reference") != NULL;
    if (problem->has_reference)
        plan_decode(decoder, json_get(json, "reference"), &problem->reference);
}

Digest problem_key(const Problem *problem) {
    SCOPED(json_free) cJSON *json = encode_data(problem, false);
    return json_digest(json);
}

const Plan *problem_kernel_reference(const Problem *problem) {
    return problem->has_reference && !*problem->reference_identity && !problem->answers ? &problem->reference : NULL;
}

int64_t tensor_bytes(const Tensor *tensor) {
    return tensor->count * element_bytes(tensor->type);
}

bool tensor_has_allowance(const Tensor *tensor) {
    return tensor->absolute_allowance > 0 || tensor->relative_allowance > 0;
}

bool problem_has_operators(const Problem *problem) {
    return problem->reference_identity && *problem->reference_identity;
}

double problem_traffic_bytes(const Problem *problem) {
    double bytes = 0;
    for (size_t i = 0; i < problem->tensor_count; i++)
        bytes += (double)tensor_bytes(&problem->tensors[i]) * (problem->tensors[i].role == ROLE_INOUT ? 2 : 1);
    return bytes;
}
