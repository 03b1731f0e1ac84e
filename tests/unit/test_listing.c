/* Facts from the compiler's log and from PTX. */
#include <string.h>

#include "compile/listing.h"
#include "support/test.h"

static const char compiler_log[] =
    "k.cu(3): warning #177-D: variable \"x\" was declared but never referenced\n"
    "Remark: The warnings can be suppressed with \"-diag-suppress <warning-number>\"\n"
    "ptxas info    : (C7510) Potential Performance Loss: wgmma.mma_async instructions are serialized\n"
    "ptxas info    : Compiling entry function 'add2' for 'sm_90a'\n"
    "    96 bytes stack frame, 40 bytes spill stores, 44 bytes spill loads\n"
    "ptxas info    : Used 255 registers, used 1 barriers\n"
    "ptxas info    : Compiling entry function 'add' for 'sm_90a'\n"
    "    0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads\n"
    "ptxas info    : Used 12 registers, used 1 barriers, 1024 bytes smem\n";

DEFINE_TEST(each_kernel_gets_its_own_resources) {
    Kernel kernels[] = {{.lowered_name = "add2"}, {.lowered_name = "add"}, {.lowered_name = "ad"}};
    static const int64_t expected[][4] = {{255, 40, 96, 0}, {12, 0, 0, 1024}, {0, 0, 0, 0}};
    for (size_t i = 0; i < COUNT_OF(kernels); i++) {
        Kernel *it = &kernels[i];
        listing_read_resources(compiler_log, it);
        const int64_t found[] = {it->registers, it->spill_bytes, it->stack_bytes, it->static_shared_bytes};
        assert_memory_equal(found, expected[i], sizeof found);
    }
}

DEFINE_TEST(parameters_have_their_kinds_and_sizes) {
    const char *ptx = ".visible .entry none()\n{ }\n"
                      ".visible .entry add(\n\t.param .u64 .ptr .global .align 1 p0,\n\t.param .f32 p1,\n"
                      "\t.param .s8 p2,\n\t.param .align 64 .b8 p3[128]\n)\n.maxntid 256, 1, 1";
    static const KernelParameter expected[] = {{PASSED_INTEGER, .bytes = 8},
                                               {PASSED_FLOAT, .bytes = 4},
                                               {PASSED_INTEGER, .bytes = 1},
                                               {PASSED_OPAQUE, .bytes = 128}};
    Kernel kernel = {.lowered_name = "add"};
    assert_true(listing_read_parameters(ptx, test_arena(), &kernel));
    assert_int_equal(kernel.parameter_count, COUNT_OF(expected));
    for (size_t i = 0; i < COUNT_OF(expected); i++)
        assert_true(kernel.parameters[i].kind == expected[i].kind && kernel.parameters[i].bytes == expected[i].bytes);
    kernel.lowered_name = "none";
    assert_true(listing_read_parameters(ptx, test_arena(), &kernel) && kernel.parameter_count == 0);
    kernel.lowered_name = "ad";
    assert_false(listing_read_parameters(ptx, test_arena(), &kernel));
}

DEFINE_TEST(excerpts_start_at_the_cause_and_stay_short) {
    const char *warnings = listing_warnings(compiler_log, test_arena());
    assert_contains(warnings, "never referenced\nptxas info    : (C7510)");
    assert_lacks(warnings, "Used");
    const char *log = test_format("%sk.cu(9): error: no such thing\n   thing();\n   ^\n\n%9000s\n", compiler_log, "x");
    assert_string_equal(listing_errors(log, test_arena()), "k.cu(9): error: no such thing\nthing();\nx");
    assert_string_equal(listing_errors("it just stopped\n", test_arena()), "it just stopped");
    assert_in_range(strlen(listing_errors(test_format("error: %09000d", 1), test_arena())), 100, 1000);
}

RUN_TESTS(TEST(each_kernel_gets_its_own_resources), TEST(parameters_have_their_kinds_and_sizes),
          TEST(excerpts_start_at_the_cause_and_stay_short))
