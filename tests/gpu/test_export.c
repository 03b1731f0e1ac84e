/* Exported launchers that write __constant__ memory, used from several threads, streams and graphs at once. */
#include <stdlib.h>

#include "support/run.h"

DEFINE_TEST(streams_do_not_see_each_others_constants) {
    const char *script = test_data("gpu/export/scaled.lua"), *const formats[] = {"c", "cuda"};
    test_setenv("PATH", test_format("%s:/usr/local/cuda/bin", getenv("PATH")));
    Process *compiles[COUNT_OF(formats)];
    Run result = TUNE("--space", script, "--gpu", "0", "--json");
    assert_status(result, 0);
    int arch = test_json_at(test_json_lines(result.out), "0.provenance.device.arch")->valueint;
    const char *target = test_format("%d%s", arch, arch >= 90 ? "a" : "");
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        assert_status(
            TUNE("export", "--space", script, "--format", formats[i], "-o", test_format("%s/scaled.h", formats[i])), 0);
        compiles[i] =
            START("nvcc", test_format("-gencode=arch=compute_%s,code=sm_%s", target, target), "-I", formats[i],
                  test_data("gpu/export/streams.cu"), "-lcuda", "-o", test_format("%s/streams", formats[i]));
    }
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        assert_status(process_finish(compiles[i]), 0);
        assert_string_equal(RUN(test_format("%s/streams", formats[i])).out,
                            "one thread, wrong: launched 0 0, replayed 0 0\n"
                            "a thread each, wrong: launched 0 0, replayed 0 0\n");
    }
}

RUN_TESTS(TEST(streams_do_not_see_each_others_constants))
