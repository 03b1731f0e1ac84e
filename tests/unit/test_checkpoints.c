/* Checkpoints in shards and folders, complex arrays, and numbers that do not fit their tensor. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "script/space.h"
#include "support/own_kernels.h"

static void free_space(void *space) {
    space_free(space);
}

static void close_instance(void *instance) {
    instance_close(instance);
}

/* Of the input `w`, which `declaration` makes. NULL with the error if it is refused. */
static const Distribution *open_input(const char *declaration, const char *weights, Error *error) {
    test_write("task.lua", test_format("return task { name = 'task', shapes = { only = {} },\n"
                                       "  tensors = function() return { w = %s, y = output('f32', 1) } end,\n"
                                       "  plan = function(p, s, t) return fill { buffer = t.y, value = 0 } end }",
                                       declaration));
    Space *space = space_load("task.lua", error);
    test_defer(free_space, space);
    Shape shape;
    Device device;
    assert_true(space && space_shape(space, "only", &shape, error) && device_typical("sm_90", &device, error));
    assert_true(!weights || space_use_weights(space, weights, error));
    Instance *instance = instance_open(space, &shape, PRECISION_FP32, &device, WHOLE_SPACE, error);
    test_defer(close_instance, instance);
    return instance ? &instance->problem.sets[0].inputs[0] : NULL;
}

static const char *refusal_of(const char *declaration, const char *weights) {
    Error error = {0};
    open_input(declaration, weights, &error);
    return test_format("%s", error.message);
}

/* Its first two floats, as the GPU worker would read them, or the error. */
static const char *floats_of(const char *declaration, const char *weights) {
    Error error = {0};
    const Distribution *input = open_input(declaration, weights, &error);
    if (!input)
        return test_format("%s", error.message);
    Text content = {0};
    float values[2];
    assert_int_equal(input->stored, ELEMENT_F32);
    assert_true(file_read(input->path, MEGABYTES(128), &content, &error));
    memcpy(values, content.data + input->offset_bytes, sizeof values);
    text_free(&content);
    return test_format("%g %g", values[0], values[1]);
}

static const char *weight_in(const char *path) {
    return floats_of("input('f32', 2):weight()", path);
}

static void write_safetensors(const char *path, const char *header, const void *elements, size_t bytes) {
    uint64_t length = strlen(header);
    Text content = {0};
    Error error;
    text_add_bytes(&content, &length, sizeof length);
    text_add(&content, header);
    text_add_bytes(&content, elements, bytes);
    bool written = file_replace(path, content.data, content.length, FILE_DISPOSABLE, &error);
    text_free(&content);
    assert_true(written);
}

static const char *entry(const char *name, const char *type, int count, int bytes) {
    return test_format("\"%s\":{\"dtype\":\"%s\",\"shape\":[%d],\"data_offsets\":[0,%d]}", name, type, count, bytes);
}

static void write_shard(const char *path, const char *name, float first) {
    write_safetensors(path, test_format("{%s}", entry(name, "F32", 2, 8)), (float[]){first, first + 1}, 8);
}

static const char INDEX[] = "net/model.safetensors.index.json";

static void write_index(const char *name, const char *shard) {
    test_write(INDEX, test_format("\xEF\xBB\xBF{\r\n \"metadata\": {\"total_size\": 16},\r\n \"weight_map\": "
                                  "{\"v\": \"1.safetensors\", \"%s\": \"%s\"}\r\n}\r\n",
                                  name, shard));
}

DEFINE_TEST(a_sharded_checkpoint_is_read_by_its_index_or_its_folder) {
    write_shard("net/1.safetensors", "v", 1);
    write_shard("net/2.safetensors", "w", 3);
    assert_string_equal(weight_in("net"), "3 4");
    write_shard("net/consolidated.safetensors", "w", 5);
    assert_contains(weight_in("net"), "consolidated.safetensors have 'w'; name one of them");
    write_index("w", "2.safetensors");
    assert_string_equal(weight_in("net"), "3 4");
    assert_string_equal(weight_in(INDEX), "3 4");
    assert_string_equal(floats_of("input('f32', 2):from(safetensors('net', 'v'))", NULL), "1 2");
    write_shard("net/model.safetensors", "w", 7);
    assert_string_equal(weight_in("net"), "7 8");
    test_write_npy("net/w.npy", "{'descr': '<f4', 'shape': (2,)}", (float[]){9, 10}, 8);
    assert_string_equal(weight_in("net"), "9 10");
}

DEFINE_TEST(the_shards_lie_beside_an_index_that_is_a_link) {
    write_index("w", "2.safetensors");
    write_shard("blobs/b", "w", 3);
    assert_int_equal(rename(INDEX, "blobs/a"), 0);
    assert_int_equal(symlink("../blobs/a", INDEX), 0);
    assert_int_equal(symlink("../blobs/b", "net/2.safetensors"), 0);
    assert_string_equal(weight_in(INDEX), "3 4");
    assert_string_equal(weight_in("net"), "3 4");
}

DEFINE_TEST(a_broken_checkpoint_is_named_by_file_and_cause) {
    write_shard("net/1.safetensors", "v", 1);
    write_index("w", "2.safetensors");
    assert_contains(weight_in(INDEX), "2.safetensors: No such file");
    test_write("net/2.safetensors", "version https://git-lfs.github.com/spec/v1\n");
    assert_contains(weight_in("net"), "2.safetensors: it is not a safetensors file but a Git LFS pointer");
    write_index("w", "1.safetensors");
    assert_contains(weight_in(INDEX), "1.safetensors: it has no tensor 'w', though the index says so");
    write_index("model.w", "1.safetensors");
    assert_contains(weight_in(INDEX), "but has 'model.w'");
    test_write(INDEX, "{\"weight_map\": {\"w\": \"1.safet");
    assert_contains(weight_in("net"), "model.safetensors.index.json: it is not valid JSON at byte");
    assert_contains(weight_in(test_write("config.json", "{}")), "has no weight_map");
}

static void free_text(void *text) {
    text_free(text);
}

DEFINE_TEST(a_header_may_be_as_long_as_the_format_allows) {
    enum { LIMIT_BYTES = 100000000 };
    Text *header = arena_new(test_arena(), 1, sizeof *header);
    test_defer(free_text, header);
    text_add(header, "{\"__metadata__\":{\"note\":\"},\\\"w\\\":\"},");
    for (int i = 0; header->length < LIMIT_BYTES - 200; i++)
        text_format(header, "\"layers.%d.weight\":{\"dtype\":\"F32\",\"shape\":[0],\"data_offsets\":[0,0]},", i);
    text_format(header, "%s}", entry("\\u0077", "F32", 2, 8));
    text_format(header, "%*s", (int)(LIMIT_BYTES - header->length), "");
    write_safetensors("long.safetensors", header->data, (float[]){1, 2}, 8);
    assert_string_equal(weight_in("long.safetensors"), "1 2");
    text_add(header, " ");
    write_safetensors("long.safetensors", header->data, (float[]){1, 2}, 8);
    assert_contains(weight_in("long.safetensors"), "more than the format's limit of 100 MB");
}

DEFINE_TEST(a_complex_array_is_its_real_and_imaginary_parts) {
    test_write_npy("z.npy", "{'descr': '<c8', 'shape': (2, 3)}", (float[12]){1, -2}, 48);
    assert_string_equal(floats_of("input('f32', 2, 3, 2):from(npy('z.npy'))", NULL), "1 -2");
    assert_string_equal(floats_of("input('f32', 2, 6):from(npy('z.npy'))", NULL), "1 -2");
    assert_contains(refusal_of("input('f32', 2, 3):from(npy('z.npy'))", NULL),
                    "its shape is [2, 3, 2] as real and imaginary parts, not [2, 3]");
    test_write_npy("z.npy", "{'descr': '<c16', 'shape': (1,)}", (double[]){1, -2}, 16);
    assert_int_equal(open_input("input('f32', 2):from(npy('z.npy'))", NULL, &(Error){0})->stored, ELEMENT_F64);
    write_safetensors("z.safetensors", test_format("{%s}", entry("w", "C64", 1, 8)), (float[]){3, 4}, 8);
    assert_string_equal(weight_in("z.safetensors"), "3 4");
}

DEFINE_TEST(an_integer_that_does_not_fit_is_named) {
    static const struct {
        const char *stored;
        int64_t value;
        const char *type, *refusal;
    } cases[] = {
        {"i8", INT32_MAX, "i32", NULL}, {"i8", INT32_MAX + 1LL, "i32", "2147483648"},
        {"i8", INT32_MIN, "i32", NULL}, {"i8", INT32_MIN - 1LL, "i32", "-2147483649"},
        {"i8", INT64_MAX, "u64", NULL}, {"i8", -1, "u64", "-1"},
        {"u8", INT64_MAX, "i64", NULL}, {"u8", INT64_MIN, "i64", "9223372036854775808"},
        {"u1", 127, "i8", NULL},        {"u1", 128, "i8", "128"},
        {"i2", 255, "u8", NULL},        {"i2", -1, "u32", "-1"},
        {"i4", -65519, "f16", NULL},    {"i4", -65520, "f16", "-65520"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        size_t width = (size_t)(cases[i].stored[1] - '0');
        char elements[24] = {0};
        memcpy(elements + 2 * width, &cases[i].value, width);
        test_write_npy("w.npy", test_format("{'descr': '<%s', 'shape': (3,)}", cases[i].stored), elements, 3 * width);
        const char *refusal = refusal_of(test_format("input('%s', 3):from(npy('w.npy'))", cases[i].type), NULL);
        if (cases[i].refusal)
            assert_contains(refusal, test_format("'w' from w.npy: element 2 is %s, which does not fit %s",
                                                 cases[i].refusal, cases[i].type));
        else
            assert_string_equal(refusal, "");
    }
}

DEFINE_TEST(weights_values_and_scales_must_fit_too) {
    write_safetensors("w.safetensors", test_format("{%s}", entry("w", "I32", 2, 8)), (int32_t[]){1, 300}, 8);
    assert_contains(refusal_of("input('u8', 2):weight()", "w.safetensors"), "element 1 is 300, which does not fit u8");
    assert_string_equal(refusal_of("input('u8', 2):from(safetensors('w.safetensors'):times(0.5))", NULL), "");
    test_write("w.bin", "\x01\x7F");
    assert_contains(refusal_of("input('i8', 2):from(binary('w.bin'):times(2))", NULL),
                    "element 1 is 127, which times 2 does not fit i8");
    assert_contains(refusal_of("input('i32', 2):from(values { 1, 3000000000 })", NULL),
                    "'w' from its values: element 1 is 3000000000, which does not fit i32");
    assert_contains(refusal_of("input('u8', 300):from(values(function(i) return i end))", NULL), "element 256 is 256");
    assert_string_equal(refusal_of("input('i64', 2):from(values { math.mininteger, math.maxinteger })", NULL), "");
}

DEFINE_TEST(a_64_bit_integer_keeps_every_digit_across_signedness) {
    test_write_npy("w.npy", "{'descr': '<i8', 'shape': (1,)}", (int64_t[]){INT64_MAX - 1}, 8);
    assert_int_equal(open_input("input('u64', 1):from(npy('w.npy'))", NULL, &(Error){0})->stored, ELEMENT_U64);
}

RUN_TESTS(TEST(a_sharded_checkpoint_is_read_by_its_index_or_its_folder),
          TEST(the_shards_lie_beside_an_index_that_is_a_link), TEST(a_broken_checkpoint_is_named_by_file_and_cause),
          TEST(a_header_may_be_as_long_as_the_format_allows), TEST(a_complex_array_is_its_real_and_imaginary_parts),
          TEST(an_integer_that_does_not_fit_is_named), TEST(weights_values_and_scales_must_fit_too),
          TEST(a_64_bit_integer_keeps_every_digit_across_signedness))
