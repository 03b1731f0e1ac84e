/* Which PTX may write a __device__ variable. */
#include "compile/variables.h"
#include "support/test.h"

static bool writes(const char *declarations, const char *body) {
    return variables_are_written(
        test_format(".version 9.0\n%s\n.visible .entry k(\n.param .u64 .ptr .global .align 1 p\n)"
                    "\n{\n.reg .b64 %%rd<9>;\nld.param.u64 %%rd8, [p];\n%s\nret;\n}\n",
                    declarations, body));
}

static const char table[] = ".global .align 4 .b8 table[8] = {1, 2};";

DEFINE_TEST(an_address_that_is_written_through_or_let_go_counts) {
    const char *const bodies[] = {
        "st.global.u32 [table+4], %r1;",
        "mov.u64 %rd1, table; cvta.global.u64 %rd2, %rd1;\n@!%p1 atom.inc.u32 %r1, [%rd2], 3;",
        "$L1: red.global.add.u32 [%rd2], 1;\nadd.s64 %rd2, %rd1, 4;\nmov.u64 %rd1, table;\nbra $L1;",
        "mov.u64 %rd1, table;\nselp.b64 %rd2, %rd8, %rd1, %p1;\nst.global.u32\n[%rd2], 0;",
        "mov.u64 %rd1, table;\nst.param.b64 [param0], %rd1;",
        "mov.u64 %rd1, table;\nmov.b64 {%r1, %r2}, %rd1;",
        "mov.u64 %rd1, table;\ncp.async.bulk.global.shared::cta.bulk_group [%rd1], [%r1], 16;",
    };
    for (size_t i = 0; i < COUNT_OF(bodies); i++)
        assert_true(writes(table, bodies[i]));
    assert_true(writes(".global .attribute(.managed) .align 4 .u32 count;", "st.u32 [count], 0;"));
    assert_true(writes(".global .u32 count;\n.const .u64 place = generic(count);", ""));
}

DEFINE_TEST(tables_literals_and_tensors_do_not) {
    const char *const bodies[] = {
        "st.global.u32 [%rd8], 0; // table\n.loc 1 2 3\nst.global.u32 [p], 0;",
        "mov.u64 %rd1, table;\nadd.s64 %rd2, %rd1, %rd3;\nld.global.v2.u32 {%r1, %r2}, [%rd2];\nst.u32 [%rd8], %r1;",
        "mov.u64 %rd1, table;\nret;\n}\n.entry other()\n{\nst.u32 [%rd1], 0;",
    };
    for (size_t i = 0; i < COUNT_OF(bodies); i++)
        assert_false(writes(table, bodies[i]));
    assert_false(writes(".global .align 1 .b8 $str[2] = {97};", "mov.u64 %rd1, $str;\nst.param.b64 [param0], %rd1;"));
}

RUN_TESTS(TEST(an_address_that_is_written_through_or_let_go_counts), TEST(tables_literals_and_tensors_do_not))
