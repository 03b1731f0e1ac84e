/* Tables from CSV as people and spreadsheets write it. */
#include "import/table.h"
#include "support/test.h"

/* Every row as text, or the error. */
static const char *describe(const char *content) {
    Table table;
    Error error = {0};
    Text text = {0};
    if (!table_read(test_write("table.csv", content), (TableChoice){0}, &table, &error)) {
        assert_int_equal(error.status, STATUS_BAD_INPUT);
        text_add(&text, error.message);
    }
    for (size_t i = 0; i < table.row_count && !error.status; i++) {
        const cJSON *config = test_keep(config_encode(&table.families[0], &table.rows[i].config));
        text_format(&text, "%s %g\n", test_json_text(config), table.rows[i].time_ms);
    }
    const char *description = test_format("%s", text_string(&text));
    text_free(&text);
    table_free(&table);
    return description;
}

DEFINE_TEST(every_spelling_gives_the_same_table) {
    static const char *const spellings[] = {
        "n,fast,time_ms\n64,true,0.25\n128,false,\n1024,false,1200.5\n",
        "n,fast,time_ms\n1024,false,1200.5\n128,false,\n64,true,0.25",
        "\xEF\xBB\xBFn,fast,time_ms\r\n64,true,0.25\r\n128,false,\r\n1024,false,1200.5\r\n",
        "n,fast,time_ms\r64,true,0.25\r128,false,\r1024,false,1200.5\r",
        "sep=;\nn;fast;time_ms\n64;true;0,25\n128;false;\n1.024;false;1.200,5\n",
        "n\tfast\tTime (ms)\n64\tTRUE\t2.5E-1\n128\tFalse\tN/A\n1 024\tFALSE\t1,200.5\n",
        "\"n\",\"fast\",\"time_ms\"\n\"64\",true,\"0,25\"\n128,false,\"\"\n1024,false,\"1200,5\"\n",
        "Times, in \"ms\n\n,,\nn , fast , TIME_MS ,\n 64.0 , true , .25 ,\n\n,,,\n128,false,,\n1024,false,1200.5,\n\n",
        ",n,fast,time_ms\n0,64,True,0.25\n1,128,False,\n2,1024,False,1200.5\n",
        ",Unnamed: 0,n,fast,time_ms\n0,7,64,True,0.25\n1,3.0,128,False,\n2,0,1024,False,1200.5\n",
        "\"\",\"n\",\"fast\",\"time_ms\"\n\"1\",64,TRUE,0.25\n\"2\",128,FALSE,NA\n\"3\",1024,FALSE,1200.5\n",
        "time_ms,n,fast\n0.25,64,true\n,128,false\n1200.5,1024,false\n",
        "n,fast,time_ms\n64,true,0.25\n128,false,\nn,fast,time_ms\n64,true,0.25\n1024,false,1200.5\n",
        "n,fast,time_ms\n64,true,0.2\n64,true,\n64,true,0.3\n128,false,\n128,false,\n1024,false,1200.5\n",
    };
    for (size_t i = 0; i < COUNT_OF(spellings); i++)
        assert_string_equal(describe(spellings[i]), "{\"n\":64,\"fast\":true} 0.25\n"
                                                    "{\"n\":128,\"fast\":false} inf\n"
                                                    "{\"n\":1024,\"fast\":false} 1200.5\n");
}

DEFINE_TEST(text_stays_text) {
    assert_string_equal(describe("mode,time_ms\n\"a,\"\"b\"\"\nc\",1\n=1+1,2\n0x10,3\nnan,4\n"),
                        "{\"mode\":\"0x10\"} 3\n{\"mode\":\"=1+1\"} 2\n{\"mode\":\"a,\\\"b\\\"\\nc\"} 1\n"
                        "{\"mode\":\"nan\"} 4\n");
}

DEFINE_TEST(what_is_ambiguous_or_broken_is_named_with_its_line) {
    static const char *const cases[][2] = {
        {"", "no header"},
        {"n,cost\n1,2\n", "no header"},
        {"title\nn;time_us\n1;2\n", "line 2 has the column 'time_us' but no time_ms"},
        {"\"n,time_ms\n1,2\n", "line 1: a quote is opened and never closed"},
        {"n,time_ms\n", "it holds no configurations"},
        {"n,time_ms\n1,2\n\n2,0,5\n", "line 4: 3 fields where the header has 2; a number with a decimal comma"},
        {"n,m,time_ms\n1,2,3\n1,3\n", "line 3: 2 fields where the header has 3"},
        {"n;time_ms\n1;2\n2;1,234\n", "line 3: the comma in '1,234' could mark decimals or thousands"},
        {"n;time_ms\n1;2.5\n2;1,5\n", "line 3: '1,5' has the decimal mark ',', but line 2 has '.'"},
        {"n,time_ms\n\"a\nb\",2\n2,fast\n", "line 4: time_ms is 'fast'"},
        {"n,time_ms\n1,0\n", "line 2: time_ms is '0'"},
        {"n,time_ms\n1,1e999\n", "line 2: time_ms is '1e999'"},
        {"n,m,time_ms\n1,,3\n", "line 2: parameter 'm' has no value"},
        {"n,time_ms\n\"1,2\n", "line 2: a quote is opened and never closed"},
        {"n,time_ms\n\"1\"x,2\n", "line 2: text follows a closing quote"},
        {"title\nn,n,time_ms\n1,2,3\n", "line 2: two parameters are named 'n'"},
        {"n,,time_ms\n1,2,3\n", "line 1: column 2 has no name"},
        {",n,time_ms\nrows,2,3\n", "line 2: 'rows' is in column 1, which has no name"},
        {"n,time_ms,gflops\n1,2,3\n", "line 1: column 'gflops' follows time_ms"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_contains(describe(cases[i][0]), test_format("table.csv: %s", cases[i][1]));
}

static const char *repeated(const char *start, const char *before, const char *after, size_t count, const char *end) {
    Text text = {0};
    text_add(&text, start);
    for (size_t i = 0; i < count; i++)
        text_format(&text, "%s%zu%s", before, i, after);
    const char *whole = test_format("%s%s", text_string(&text), end);
    text_free(&text);
    return whole;
}

DEFINE_TEST(limits_are_stated) {
    assert_contains(describe(repeated("", "p", ",", 65, "time_ms\n")), "65 parameters; the limit is 64");
    assert_contains(describe(repeated("", "p", ",", 1100, "time_ms\n")), "line 1: more than the limit of 1024 columns");
    assert_contains(describe(repeated("n,time_ms\n", "", ",1\n", 65536, "")), "limit of 65535 values");
    assert_contains(describe(repeated("n,time_ms\n", "", ",", 2000, "\n")), "limit of 1024 columns");
    assert_contains(describe(repeated("n,time_ms\n", "long", "text", 100000, ",1\n")), "longer than the limit of 1 MB");
}

RUN_TESTS(TEST(every_spelling_gives_the_same_table), TEST(text_stays_text),
          TEST(what_is_ambiguous_or_broken_is_named_with_its_line), TEST(limits_are_stated))
