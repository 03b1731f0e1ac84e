/* Exported headers on a GPU: their arithmetic, and their variables under several threads, streams and graphs. */
#include <stdlib.h>

#include "support/run.h"

static void tune(const char *script) {
    test_setenv("PATH", test_format("%s:/usr/local/cuda/bin", getenv("PATH")));
    assert_status(TUNE("--space", test_data(script), "--gpu", "0"), 0);
}

/* What the program prints. It is built for nvcc's default architecture, with options that would change a kernel. */
static const char *run_with(const char *script, const char *format, const char *header, const char *program) {
    assert_status(TUNE("export", "--space", test_data(script), "--format", format, "-o", header), 0);
    assert_status(RUN("nvcc", "--prec-sqrt=false", "-I.", test_data(program), "-lcuda", "-o", "program"), 0);
    return RUN("./program").out;
}

static void check_streams(const char *script) {
    const char *const formats[] = {"c", "cuda"};
    tune(script);
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        assert_string_equal(run_with(script, formats[i], "scaled.h", "gpu/export/streams.cu"),
                            "one thread, wrong: launched 0 0, replayed 0 0\n"
                            "a thread each, wrong: launched 0 0, replayed 0 0\n");
}

DEFINE_TEST(streams_do_not_see_each_others_constants) {
    check_streams("gpu/export/scaled.lua");
}

DEFINE_TEST(streams_do_not_see_each_others_device_variables) {
    check_streams("gpu/export/stashed.lua");
}

DEFINE_TEST(a_cuda_header_computes_what_was_validated) {
    tune("data/export/unportable.lua");
    assert_string_equal(run_with("data/export/unportable.lua", "cuda", "root.h", "gpu/export/roots.cu"),
                        "1.4142135 0\n");
}

RUN_TESTS(TEST(streams_do_not_see_each_others_constants), TEST(streams_do_not_see_each_others_device_variables),
          TEST(a_cuda_header_computes_what_was_validated))
