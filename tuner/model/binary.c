#include "model/binary.h"

#include <string.h>

#include "base/file.h"
#include "model/cubin.h"

/* A fully unrolled kernel can reach a few megabytes. */
#define BINARY_LIMIT_BYTES MEGABYTES(512)

static const char *const passed_names[PASSED_KIND_COUNT] = {"integer", "float", "opaque"};

cJSON *member_encode(const Member *member) {
    cJSON *json = cJSON_CreateObject();
    json_set_string(json, "name", member->name);
    json_set_string(json, "type", member->type);
    json_set_integer(json, "offset_bytes", member->offset_bytes);
    json_set_integer(json, "bytes", member->bytes);
    json_set_bool(json, "is_pointer", member->is_pointer);
    json_set_bool(json, "is_const", member->is_const);
    if (member->element < ELEMENT_TYPE_COUNT)
        json_set_string(json, "element", element_names[member->element]);
    json_set_integer(json, "count", member->count);
    return json;
}

static void member_decode(Decoder *decoder, const cJSON *json, void *item, const void *context) {
    (void)context;
    int element = text_find(json_string(json, "element", ""), element_names, ELEMENT_TYPE_COUNT);
    *(Member *)item = (Member){.name = decode_string(decoder, json, "name"),
                               .type = decode_string(decoder, json, "type"),
                               .offset_bytes = decode_size(decoder, json, "offset_bytes"),
                               .bytes = decode_size(decoder, json, "bytes"),
                               .is_pointer = json_flag(json, "is_pointer"),
                               .is_const = json_flag(json, "is_const"),
                               .element = element < 0 ? ELEMENT_TYPE_COUNT : (ElementType)element,
                               .count = decode_size(decoder, json, "count")};
}

cJSON *kernel_encode(const Kernel *kernel) {
    cJSON *json = cJSON_CreateObject();
    json_set_string(json, "lowered_name", kernel->lowered_name);
    json_set_integer(json, "registers", kernel->registers);
    json_set_integer(json, "spill_bytes", kernel->spill_bytes);
    json_set_integer(json, "stack_bytes", kernel->stack_bytes);
    json_set_integer(json, "static_shared_bytes", kernel->static_shared_bytes);
    json_set_integer(json, "most_threads", kernel->most_threads);
    json_set_integers(json, "block", kernel->block, 3);
    json_set_integers(json, "cluster", kernel->cluster, 3);
    cJSON *parameters = json_set(json, "parameters", cJSON_CreateArray());
    for (size_t i = 0; i < kernel->parameter_count; i++) {
        cJSON *parameter = json_push(parameters, cJSON_CreateObject());
        json_set_string(parameter, "kind", passed_names[kernel->parameters[i].kind]);
        json_set_integer(parameter, "bytes", kernel->parameters[i].bytes);
        if (kernel->parameters[i].pointee)
            json_set_string(parameter, "pointee", kernel->parameters[i].pointee->name);
        if (!kernel->parameters[i].name)
            continue;
        json_set_string(parameter, "name", kernel->parameters[i].name);
        json_set_string(parameter, "type", kernel->parameters[i].type);
        cJSON *members = json_set(parameter, "members", cJSON_CreateArray());
        for (size_t j = 0; j < kernel->parameters[i].member_count; j++)
            json_push(members, member_encode(&kernel->parameters[i].members[j]));
    }
    return json;
}

static void parameter_decode(Decoder *decoder, const cJSON *json, void *item, const void *context) {
    (void)context;
    KernelParameter *parameter = item;
    parameter->kind = (PassedKind)decode_choice(decoder, json, "kind", passed_names, PASSED_KIND_COUNT);
    parameter->bytes = decode_size(decoder, json, "bytes");
    parameter->pointee = pointee_find(json_string(json, "pointee", ""));
    if (!json_get(json, "name"))
        return;
    parameter->name = decode_string(decoder, json, "name");
    parameter->type = decode_string(decoder, json, "type");
    parameter->members =
        decode_array(decoder, json, "members", &parameter->member_count, sizeof(Member), member_decode, NULL);
}

static void kernel_decode(Decoder *decoder, const cJSON *json, void *item, const void *context) {
    (void)context;
    Kernel *kernel = item;
    kernel->lowered_name = decode_string(decoder, json, "lowered_name");
    kernel->registers = decode_size(decoder, json, "registers");
    kernel->spill_bytes = decode_size(decoder, json, "spill_bytes");
    kernel->stack_bytes = decode_size(decoder, json, "stack_bytes");
    kernel->static_shared_bytes = decode_size(decoder, json, "static_shared_bytes");
    kernel->most_threads = decode_size(decoder, json, "most_threads");
    decode_sizes(decoder, json, "block", kernel->block, 3);
    decode_sizes(decoder, json, "cluster", kernel->cluster, 3);
    kernel->parameters = decode_array(decoder, json, "parameters", &kernel->parameter_count, sizeof(KernelParameter),
                                      parameter_decode, NULL);
}

bool binary_write(const char *path, const Binary *binary, Error *error) {
    SCOPED(json_free) cJSON *json = cJSON_CreateObject();
    cJSON *kernels = json_set(json, "kernels", cJSON_CreateArray());
    for (size_t i = 0; i < binary->kernel_count; i++)
        json_push(kernels, kernel_encode(&binary->kernels[i]));
    json_set_strings(json, "lowered_symbols", binary->lowered_symbols, binary->symbol_count);
    if (binary->compiler)
        json_set_string(json, "compiler", binary->compiler);
    json_set_string(json, "warnings", binary->warnings);
    json_set_bool(json, "writes_variables", binary->writes_variables);
    json_set_strings(json, "headers", binary->headers, binary->header_count);
    json_set_digest(json, "headers_digest", binary->headers_digest);
    SCOPED(text_free) Text content = {0};
    Digest digest = {0};
    text_add_bytes(&content, &digest, sizeof digest);
    json_print(&content, json, JSON_COMPACT);
    text_add(&content, "\n");
    text_add_bytes(&content, binary->cubin, binary->cubin_bytes);
    digest = digest_bytes(content.data + sizeof digest, content.length - sizeof digest);
    memcpy(content.data, &digest, sizeof digest);
    return file_replace(path, content.data, content.length, FILE_DISPOSABLE, error);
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
    return binary->compiler ? digest_add(digest, binary->compiler) : digest;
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
    SCOPED(json_free) cJSON *json = json_parse(line, (size_t)(line_end - line), decoder->error);
    *binary =
        (Binary){.warnings = decode_string(decoder, json, "warnings"), .cubin_bytes = (size_t)(end - line_end - 1)};
    binary->kernels =
        decode_array(decoder, json, "kernels", &binary->kernel_count, sizeof(Kernel), kernel_decode, NULL);
    binary->lowered_symbols = decode_strings(decoder, json, "lowered_symbols", &binary->symbol_count);
    binary->compiler = json_get(json, "compiler") ? decode_string(decoder, json, "compiler") : NULL;
    binary->writes_variables = json_flag(json, "writes_variables");
    binary->headers = decode_strings(decoder, json, "headers", &binary->header_count);
    binary->headers_digest = json_digest_field(json, "headers_digest");
    binary->code_digest = find_code_digest(binary, line_end + 1, decoder->arena);
    if (with_cubin)
        binary->cubin = arena_slice(decoder->arena, line_end + 1, binary->cubin_bytes);
    return !decoder->failed;
}

bool binary_read(const char *path, bool with_cubin, Arena *arena, Binary *binary, Error *error) {
    SCOPED(text_free) Text content = {0};
    return file_read(path, BINARY_LIMIT_BYTES, &content, error) &&
           (decode_content(&content, with_cubin, &(Decoder){.arena = arena, .error = error}, binary) ||
            error_set(error, STATUS_ENVIRONMENT, "%s is damaged", path));
}
