/* Finds the operation that a library step names, and owns the call that it prepares. */
#include "references/library.h"

#include <stdio.h>
#include <stdlib.h>

#include "references/call.h"

static const Operation *const operations[] = {&matmul_operation, &solve_operation, &convolution_operation,
                                              &batch_norm_operation};
static const char *const math_names[MATH_COUNT] = {"fp64", "fp32", "tf32", "fp16", "bf16"};
static const char *const math_descriptions[MATH_COUNT] = {
    "fp64",
    "fp32 without tf32 or emulation",
    "tf32 products, fp32 sums",
    "fp16 operands, fp32 sums",
    "bf16 operands, fp32 sums",
};

Library *library_create(CUstream stream) {
    /* Each of these would overrule the math mode that a call asks for and records. */
    unsetenv("NVIDIA_TF32_OVERRIDE");
    unsetenv("CUBLAS_EMULATE_SINGLE_PRECISION");
    unsetenv("CUBLAS_EMULATE_DOUBLE_PRECISION");
    Library *library = memory_new(1, sizeof *library);
    library->stream = stream;
    return library;
}

/* Both libraries give major * 10000 + minor * 100 + patch. */
static void set_version(cJSON *object, const char *key, size_t version) {
    Label label;
    snprintf(label.text, sizeof label.text, "%zu.%zu.%zu", version / 10000, version / 100 % 100, version % 100);
    json_set_string(object, key, label.text);
}

void library_versions(cJSON *object) {
    set_version(object, "cublas", cublasLtGetVersion());
    set_version(object, "cudnn", cudnnGetVersion());
}

LibraryCall *library_prepare(Library *library, const char *operation, const cJSON *attributes,
                             const CUdeviceptr *buffers, size_t buffer_count, Error *error) {
    const Operation *found = NULL;
    for (size_t i = 0; i < COUNT_OF(operations); i++) {
        found = text_equal(operations[i]->name, operation) ? operations[i] : found;
    }
    if (!found || found->buffer_count != buffer_count)
        return error_null(error, STATUS_BAD_INPUT, "no library operation '%s' takes %zu buffers", operation,
                          buffer_count);
    LibraryCall *call = memory_new(1, sizeof *call);
    *call = (LibraryCall){.library = library, .operation = found, .state = memory_new(1, found->state_bytes)};
    for (size_t i = 0; i < buffer_count; i++) {
        call->buffers[i] = (void *)buffers[i];
    }
    call->algorithm_limit = json_flag(attributes, "first_algorithm") ? 1 : CALL_ALGORITHM_LIMIT;
    Decoder decoder = {.error = error};
    call->math = decode_choice(&decoder, attributes, "math", math_names, MATH_COUNT);
    if (decoder.failed || !found->prepare(call, attributes, error)) {
        error_prefix(error, "%s", operation);
        library_release(call);
        return NULL;
    }
    return call;
}

size_t library_algorithm_count(const LibraryCall *call) {
    return call->algorithm_count;
}

Label library_describe(const LibraryCall *call, size_t algorithm) {
    Label label;
    snprintf(label.text, sizeof label.text, "%.120s (%.32s)", call->algorithms[algorithm].text,
             math_descriptions[call->math]);
    return label;
}

bool library_run(LibraryCall *call, size_t algorithm, Error *error) {
    return call->operation->run(call, algorithm, error) ||
           error_wrap(error, "%s", library_describe(call, algorithm).text);
}

void library_release(LibraryCall *call) {
    if (!call) {
        return;
    }
    if (call->operation->release) {
        call->operation->release(call);
    }
    Workspace *workspace = call->workspace;
    if (workspace && --workspace->users == 0) {
        if (call->library->largest_workspace == workspace) {
            call->library->largest_workspace = NULL;
        }
        cuMemFree((CUdeviceptr)workspace->memory);
        free(workspace);
    }
    free(call->state);
    free(call);
}
