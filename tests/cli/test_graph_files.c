/* Graph files that are damaged, newer or large, and a model without Python. tests/python has the importer's tests. */
#include <string.h>

#include "support/toy.h"

static const char GRAPH[] = "{\"format\":\"tunefork-graph\",\"version\":1,\n"
                            "\"inputs\":[{\"name\":\"x\",\"type\":\"f32\",\"shape\":[4,3]}],\n"
                            "\"nodes\":[{\"results\":[\"%1\"],\"op\":\"clamp\",\"args\":[\"@x\",null,\"inf\"]},\n"
                            "{\"results\":[\"%2\"],\"op\":\"sum\",\"args\":[\"%1\",2],\"shapes\":[[4,1]],"
                            "\"at\":\"model.py:7\"}],\n"
                            "\"outputs\":[{\"name\":\"y\",\"type\":\"f32\",\"shape\":[4],\"value\":\"%2\"}]}\n";

static const char *replaced(const char *old, const char *new) {
    const char *at = strstr(GRAPH, old);
    assert_non_null(at);
    return test_format("%.*s%s%s", (int)(at - GRAPH), GRAPH, new, at + strlen(old));
}

static Run check(const char *graph) {
    test_write("model.graph.json", graph);
    test_write("model.lua", "return task { name = 'model', shapes = { example = {} },\n"
                            "  tensors = function() return { x = input('f32', 4, 3), y = output('f32', 4) } end,\n"
                            "  reference = graph('model.graph.json') }");
    return TUNE("check", "--space=model.lua", "--json");
}

DEFINE_TEST(a_file_as_an_editor_saves_it_is_the_same) {
    Run clean = check(GRAPH);
    assert_status(clean, 0);
    assert_contains(clean.out, "\"sum\"");
    assert_string_equal(check(replaced("{\"format\"", "\xEF\xBB\xBF{\r\n\"note\":[],\r\n\"format\"")).out, clean.out);
}

DEFINE_TEST(the_sample_of_version_1_opens) {
    assert_status(TUNE("check", "--space", test_data("data/graphs/version1/sample.lua")), 0);
}

DEFINE_TEST(damage_is_named) {
    static const char *const cases[][3] = {
        {"\"version\":1", "\"version\":2", "version 2 of tunefork-graph, and this release reads up to 1"},
        {"tunefork-graph", "tunefork-winners", "not a tunefork-graph file"},
        {"\"%2\"}]}", "\"%2", "the graph file is damaged"},
        {"\"nodes\"", "\"notes\"", "nodes must be"},
        {"\"sum\"", "\"sun\"", "node 2, from model.py:7: 'sun' is no operator"},
        {"\"%1\",2]", "\"%2\",2]", "%2 is not defined before this"},
        {"\"%1\",2]", "\"%1\",1]", "has the shape [1, 3], but the file gives it [4, 1]"},
        {"\"%1\",2]", "\"%1\",9]", "has no dimension 9"},
        {"[\"%2\"]", "[\"%1\"]", "a result needs a new name"},
        {"[\"%2\"]", "[\"%2\",\"%3\"]", "sum has 1 results, not 2"},
        {"[4,3]", "[4,5]", "the tensor 'x' has the shape [4, 3], but the file gives it [4, 5]"},
        {"f32", "i32", "the tensor 'x' is of f32, but the file gives it i32"},
        {"\"value\":\"%2\"", "\"value\":\"%3\"", "%3, which is not defined"},
        {"\"name\":\"x\"", "\"name\":\"z\"", "'z'"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Run run = check(replaced(cases[i][0], cases[i][1]));
        assert_fails(run, 2, cases[i][2]);
        assert_contains(run.err, "model.graph.json");
    }
}

DEFINE_TEST(a_large_graph_raises_the_limits) {
    Text nodes = {0};
    for (int i = 0; i < 400; i++)
        text_format(&nodes, "{\"results\":[\"%%n%d\"],\"op\":\"neg\",\"args\":[\"@x\"]},", i);
    test_write("large.json", replaced("\"nodes\":[", test_format("\"nodes\":[%s", nodes.data)));
    text_free(&nodes);
    test_write("greedy.lua", "graph('large.json')\nreturn string.rep('x', 1 << 30)");
    assert_fails(TUNE("check", "--space=greedy.lua"), 2, "needs more than the limit of 512 MB of memory");
}

DEFINE_TEST(a_model_needs_python_and_a_script_to_write) {
    assert_fails(TUNE("check", "--space=model.py"), 2, "cannot find the model model.py");
    test_write("model.py", "");
    test_setenv("TUNEFORK_PYTHON", "./absent");
    assert_fails(TUNE("check", "--space=model.py"), 3, "./absent cannot be run; set TUNEFORK_PYTHON");
    assert_fails(TUNE("import", "model.py"), 2, "give -o FILE.lua");
}

RUN_TESTS(TEST(a_file_as_an_editor_saves_it_is_the_same), TEST(the_sample_of_version_1_opens), TEST(damage_is_named),
          TEST(a_large_graph_raises_the_limits), TEST(a_model_needs_python_and_a_script_to_write))
