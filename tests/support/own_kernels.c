#include "support/own_kernels.h"

#include <string.h>

#include "base/file.h"

enum { COUNT = FILE_TASK_ROWS * FILE_TASK_COLUMNS };

static void write_and_free(const char *name, Text *content) {
    Error error;
    bool written = file_replace(test_path(name), content->data, content->length, FILE_DISPOSABLE, &error);
    text_free(content);
    assert_true(written);
}

void test_write_npy(const char *name, const char *dictionary, const void *elements, size_t bytes) {
    Text content = {0};
    uint16_t length = (uint16_t)(strlen(dictionary) + 1);
    text_add_bytes(&content, "\x93NUMPY\1\0", 8);
    text_add_bytes(&content, &length, sizeof length);
    text_format(&content, "%s\n", dictionary);
    text_add_bytes(&content, elements, bytes);
    write_and_free(name, &content);
}

void test_write_tensor_files(void) {
    double x[COUNT], answer[COUNT];
    float weight_and_y[2][COUNT];
    int64_t signs[COUNT];
    for (int i = 0; i < COUNT; i++) {
        x[i] = (i * 37 % 101 - 50) / 8.0;
        weight_and_y[0][i] = (float)(i % 13 + 1);
        weight_and_y[1][i] = (float)(i % 7);
        answer[i] = weight_and_y[1][i] + x[i] * weight_and_y[0][i];
        signs[i] = x[i] > 0;
    }
    test_write_npy("x.npy", "{'descr': '<f8', 'fortran_order': False, 'shape': (20, 50), }", x, sizeof x);
    test_write_npy("y.npy", "{'descr': '<f8', 'fortran_order': False, 'shape': (20, 50), }", answer, sizeof answer);
    test_write_npy("signs.npy", "{'descr': '<i8', 'fortran_order': False, 'shape': (1000,), }", signs, sizeof signs);
    const char *header = "{\"__metadata__\":{\"format\":\"pt\"},"
                         "\"layer.weight\":{\"dtype\":\"F32\",\"shape\":[20,50],\"data_offsets\":[0,4000]},"
                         "\"y\":{\"dtype\":\"F32\",\"shape\":[20,50],\"data_offsets\":[4000,8000]}} ";
    uint64_t length = strlen(header);
    Text content = {0};
    text_add_bytes(&content, &length, sizeof length);
    text_add(&content, header);
    text_add_bytes(&content, weight_and_y, sizeof weight_and_y);
    write_and_free("model.safetensors", &content);
}

void test_write_file_task(const char *x_source, const char *reference) {
    test_write("update.cu",
               "__global__ void update(float *y, int *signs, const float *x, const float *weight, int n) {\n"
               "    int i = blockIdx.x * blockDim.x + threadIdx.x;\n"
               "    if (i >= n) return;\n"
               "    y[i] += x[i] * weight[i] + (FLAW == 1 && i == 777);\n"
               "    signs[i] = (x[i] > 0) + (FLAW == 2 && i == 777);\n"
               "}\n");
    test_write("files.lua",
               test_format("return task { name = 'files', shapes = { only = { n = 1000 } },\n"
                           "  tensors = function(s) return { x = input('f32', 20, 50):from(%s),\n"
                           "    weight = input('f32', s.n):from(safetensors('model.safetensors', 'layer.weight')),\n"
                           "    y = inout('f32', 20, 50):from(safetensors('model.safetensors')),\n"
                           "    signs = output('i32', s.n) } end,\n"
                           "  reference = %s,\n"
                           "  params = { block = { 64, 128 }, FLAW = { 1, 0, 2 } },\n"
                           "  constraints = { warps = function(block) return block %% 32 == 0 end },\n"
                           "  plan = function(p, s, t) return launch { source = 'update.cu', block = p.block,\n"
                           "    problem_size = s.n, args = { t.y, t.signs, t.x, t.weight, s.n } } end }\n",
                           x_source, reference));
}
