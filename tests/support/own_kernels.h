/* A small task whose inputs and answers are in files, for the tests with and without a GPU. */
#ifndef TUNEFORK_TESTS_OWN_KERNELS_H
#define TUNEFORK_TESTS_OWN_KERNELS_H

#include "support/test.h"

enum { FILE_TASK_ROWS = 20, FILE_TASK_COLUMNS = 50 };

/* `dictionary` is the header's Python text. */
void test_write_npy(const char *name, const char *dictionary, const void *elements, size_t bytes);
/* Writes x.npy (f64), model.safetensors (f32, "layer.weight" and "y"), and the answers y.npy (f64; y + x * weight) and
 * signs.npy (i64; whether x is positive). */
void test_write_tensor_files(void);
/* Writes files.lua, whose variants with FLAW = 1 or 2 get one element of an output wrong. Both arguments are Lua. */
void test_write_file_task(const char *x_source, const char *reference);

#define FILE_TASK_ANSWERS "function() return { y = npy('y.npy'), signs = npy('signs.npy') } end"

#endif
