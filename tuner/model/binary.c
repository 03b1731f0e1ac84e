#include "model/binary.h"

#include <string.h>

#include "base/file.h"
#include "model/cubin.h"

/* A fully unrolled kernel can reach a few megabytes. */
#define BINARY_LIMIT_BYTES MEGABYTES(512)

static const char *const passed_names[PASSED_KIND_COUNT] = {"integer", "float", "opaque"};

static cJSON *kernel_encode(const Kernel *kernel) {
    cJSON *json = cJSON_CreateObject();
    json_set_string(json, "lowered_name", kernel->lowered_name);
    json_set_integer(json, "registers", kernel->registers);
    json_set_integer(json, "spill_bytes", kernel->spill_bytes);
    json_set_integer(json, "stack_bytes", kernel->stack_bytes);
    json_set_integer(json, "static_shared_bytes", kernel->static_shared_bytes);
    cJSON *parameters = json_set(json, "parameters", cJSON_CreateArray());
    for (size_t i = 0; i < kernel->parameter_count; i++) {
        cJSON *parameter = json_push(parameters, cJSON_CreateObject());
        json_set_string(parameter, "kind", passed_names[kernel->parameters[i].kind]);
        json_set_integer(parameter, "bytes", kernel->parameters[i].bytes);
        if (kernel->parameters[i].pointee)
            json_set_string(parameter, "pointee", kernel->parameters[i].pointee->name);
    }
    return json;
}

static void parameter_decode(Decoder *decoder, const cJSON *json, void *item, const void *context) {
    (void)context;
    KernelParameter *parameter = item;
    parameter->kind = (PassedKind)decode_choice(decoder, json, "kind", passed_names, PASSED_KIND_COUNT);
    parameter->bytes = decode_size(decoder, json, "bytes");
    parameter->pointee = pointee_find(json_string(json, "pointee", ""));
}

static void kernel_decode(Decoder *decoder, const cJSON *json, void *item, const void *context) {
    (void)context;
    Kernel *kernel = item;
    kernel->lowered_name = decode_string(decoder, json, "lowered_name");
    kernel->registers = decode_size(decoder, json, "registers");
    kernel->spill_bytes = decode_size(decoder, json, "spill_bytes");
    kernel->stack_bytes = decode_size(decoder, json, "stack_bytes");
    kernel->static_shared_bytes = decode_size(decoder, json, "static_shared_bytes");
    kernel->parameters = decode_array(decoder, json, "parameters", &kernel->parameter_count, sizeof(KernelParameter),
                                      parameter_decode, NULL);
}

bool binary_write(const char *path, const Binary *binary, Error *error) {
    cJSON *json = cJSON_CreateObject();
    cJSON *kernels = json_set(json, "kernels", cJSON_CreateArray());
    for (size_t i = 0; i < binary->kernel_count; i++)
        json_push(kernels, kernel_encode(&binary->kernels[i]));
    json_set_strings(json, "lowered_symbols", binary->lowered_symbols, binary->symbol_count);
    json_set_string(json, "warnings", binary->warnings);
    json_set_bool(json, "writes_variables", binary->writes_variables);
    json_set_strings(json, "headers", binary->headers, binary->header_count);
    json_set_digest(json, "headers_digest", binary->headers_digest);
    Text content = {0};
    Digest digest = {0};
    text_add_bytes(&content, &digest, sizeof digest);
    json_print(&content, json, JSON_COMPACT);
    text_add(&content, "\n");
    text_add_bytes(&content, binary->cubin, binary->cubin_bytes);
    digest = digest_bytes(content.data + sizeof digest, content.length - sizeof digest);
    memcpy(content.data, &digest, sizeof digest);
    bool written = file_replace(path, content.data, content.length, FILE_DISPOSABLE, error);
    text_free(&content);
    cJSON_Delete(json);
    return written;
}

/* Parameters count, since they decide whether a launch is refused. */
static Digest find_code_digest(const Binary *binary, const char *cubin, Arena *arena) {
    size_t count = binary->kernel_count + binary->symbol_count;
    const char **names = arena_new(arena, count, sizeof *names);
    for (size_t i = 0; i < count; i++)
        names[i] = i < binary->kernel_count ? binary->kernels[i].lowered_name
                                            : binary->lowered_symbols[i - binary->kernel_count];
    Digest digest = cubin_code_digest(cubin, binary->cubin_bytes, names, count);
    for (size_t i = 0; i < binary->kernel_count; i++) {
        cJSON *kernel = kernel_encode(&binary->kernels[i]);
        digest = digest_join(digest, json_digest(json_get(kernel, "parameters")));
        cJSON_Delete(kernel);
        /* Two expressions may name one kernel. */
        digest = digest_join(digest, (Digest){.low = (uint64_t)text_find(names[i], names, count)});
    }
    return digest;
}

static bool decode_content(const Text *content, bool with_cubin, Decoder *decoder, Binary *binary) {
    Digest digest;
    if (content->length < sizeof digest)
        return false;
    memcpy(&digest, content->data, sizeof digest);
    const char *line = content->data + sizeof digest, *end = content->data + content->length;
    const char *line_end = memchr(line, '\n', (size_t)(end - line));
    if (!line_end || !digest_equal(digest, digest_bytes(line, (size_t)(end - line))))
        return false;
    cJSON *json = json_parse(line, (size_t)(line_end - line), decoder->error);
    *binary =
        (Binary){.warnings = decode_string(decoder, json, "warnings"), .cubin_bytes = (size_t)(end - line_end - 1)};
    binary->kernels =
        decode_array(decoder, json, "kernels", &binary->kernel_count, sizeof(Kernel), kernel_decode, NULL);
    binary->lowered_symbols = decode_strings(decoder, json, "lowered_symbols", &binary->symbol_count);
    binary->writes_variables = json_flag(json, "writes_variables");
    binary->headers = decode_strings(decoder, json, "headers", &binary->header_count);
    binary->headers_digest = json_digest_field(json, "headers_digest");
    binary->code_digest = find_code_digest(binary, line_end + 1, decoder->arena);
    if (with_cubin)
        binary->cubin = arena_slice(decoder->arena, line_end + 1, binary->cubin_bytes);
    cJSON_Delete(json);
    return !decoder->failed;
}

bool binary_read(const char *path, bool with_cubin, Arena *arena, Binary *binary, Error *error) {
    Text content = {0};
    bool done = file_read(path, BINARY_LIMIT_BYTES, &content, error) &&
                (decode_content(&content, with_cubin, &(Decoder){.arena = arena, .error = error}, binary) ||
                 error_set(error, STATUS_ENVIRONMENT, "%s is damaged", path));
    text_free(&content);
    return done;
}

static Reading reading_of(const Kernel *kernel, const Step *launch, size_t index) {
    const Pointee *pointee = kernel->parameters[index].pointee;
    const Argument *argument = &launch->arguments[index];
    return pointee && argument->is_typed ? pointee_reading(pointee, argument->element) : READING_RIGHT;
}

static bool reads_elements(const Kernel *kernel, const char *name, const Step *launch, Text *why) {
    Reading worst = READING_RIGHT;
    for (size_t i = 0; i < launch->argument_count; i++)
        worst = reading_of(kernel, launch, i) > worst ? reading_of(kernel, launch, i) : worst;
    for (size_t i = 0; worst != READING_RIGHT && i < launch->argument_count; i++)
        if (reading_of(kernel, launch, i) == worst)
            text_format(why,
                        "%sargument %zu of %s points to %s, but the plan passes a tensor of %s; if that is meant, pass "
                        "reinterpret(TENSOR)",
                        why->length ? "\n" : "", i + 1, name, kernel->parameters[i].pointee->name,
                        element_names[launch->arguments[i].element]);
    return worst != READING_WRONG;
}

bool kernel_takes(const Kernel *kernel, const char *name, const Step *launch, Text *why) {
    if (kernel->parameter_count != launch->argument_count) {
        text_format(why, "%s takes %zu arguments, but the plan passes %zu", name, kernel->parameter_count,
                    launch->argument_count);
        return false;
    }
    for (size_t i = 0; i < launch->argument_count; i++) {
        const Argument *argument = &launch->arguments[i];
        KernelParameter wanted = kernel->parameters[i], given = {.kind = PASSED_INTEGER, .bytes = sizeof(uint64_t)};
        const char *given_name = "an address";
        if (argument->kind == ARGUMENT_TENSOR_MAP) {
            given = (KernelParameter){.kind = PASSED_OPAQUE, .bytes = TENSOR_MAP_BYTES};
            given_name = "a tensor map";
        } else if (argument->kind == ARGUMENT_SCALAR) {
            ElementType type = argument->scalar.type;
            given = (KernelParameter){.kind = element_is_float(type) ? PASSED_FLOAT : PASSED_INTEGER,
                                      .bytes = element_bytes(type)};
            given_name = element_names[type];
        }
        if (wanted.bytes != given.bytes || (wanted.kind != PASSED_OPAQUE && wanted.kind != given.kind)) {
            static const char *const descriptions[PASSED_KIND_COUNT] = {"an integer or pointer", "a float", "a value"};
            text_format(why, "argument %zu of %s must be %s of %lld bytes, but the plan passes %s (%lld bytes)", i + 1,
                        name, descriptions[wanted.kind], (long long)wanted.bytes, given_name, (long long)given.bytes);
            return false;
        }
    }
    return reads_elements(kernel, name, launch, why);
}
