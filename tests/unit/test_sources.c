/* Which files a source is made of, and which changes to them its key ignores. */
#include <string.h>

#include "compile/preamble.h"
#include "compile/preprocessed.h"
#include "script/source.h"
#include "support/test.h"

static void release(void *sources) {
    sources_free(sources);
}

static Sources *new_sources(void) {
    Sources *sources = sources_create(test_path("."));
    test_defer(release, sources);
    return sources;
}

static const Source *load(SourceRequest request) {
    Error error;
    const Source *source = sources_load(new_sources(), &request, &error);
    if (!source)
        fail_msg("%s", error.message);
    return source;
}

static bool same_key(const char *left, const char *right) {
    return digest_equal(load((SourceRequest){.code = left})->token_digest,
                        load((SourceRequest){.code = right})->token_digest);
}

DEFINE_TEST(comments_and_spacing_are_not_in_the_key) {
    static const char *const pairs[][2] = {
        {"int a;\nint b;", "// top\n\n  int a; // it's\n\tint /* two\nlines */ b;\n\n"},
        {"#define A 1\nint a;", "/* c */ #define A /* two\nlines */ 1 // one\n\nint\na;"},
        {"int a;", "int a; // goes on \\\nint b;"},
        {"static_assert(1, \"assert(x)\");", "// __LINE__\nstatic_assert(1, \"assert(x)\");"},
        {"#include <assert.h>\n", "\n#include <assert.h>\n"},
        {"auto s = R\"(\")\"; int a;", "auto s = R\"(\")\"; /* c */ int a;"},
    };
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        if (!same_key(pairs[i][0], pairs[i][1]))
            fail_msg("%s", pairs[i][1]);
}

DEFINE_TEST(all_that_the_compiler_can_tell_apart_is_in_the_key) {
    static const char *const pairs[][2] = {
        {"a + +b", "a ++b"},
        {"#define F(x) x", "#define F (x) x"},
        {"#define A 1\n+ 2", "#define A 1 + 2"},
        {"#define A 1 \\\n+ 2", "#define A 1\n+ 2"},
        {"int a;\n#define A", "int a; #define A"},
        {"// c\nint b;", "// c \\\nint b;"},
        {"\"a // b\"", "\"a // c\""},
        {"\"a b\"", "\"a  b\""},
        {"'\"' /* \" */ + 1", "'\"' /* \" */ + 2"},
        {"R\"x(\n// a )\" \n)x\"", "R\"x(\n// b )\" \n)x\""},
        {"int a = __LINE__;", "\nint a = __LINE__;"},
        {"assert (a);", "// c\nassert (a);"},
    };
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        if (same_key(pairs[i][0], pairs[i][1]))
            fail_msg("%s", pairs[i][1]);
}

DEFINE_TEST(files_are_keyed_by_their_place_among_the_includes_and_not_by_name) {
    test_write("a.h", "int a;");
    test_write("b.h", "int b;");
    test_write("moved/c.h", "int a;");
    assert_true(same_key("#include \"a.h\"\n#include \"b.h\"", "# /* c */ include <moved/c.h>\n#include \"b.h\""));
    assert_false(same_key("#include \"a.h\"\n#include \"b.h\"", "#include \"b.h\"\n#include \"a.h\""));
    assert_false(same_key("#include \"a.h\"\n#include \"b.h\"\n#include \"a.h\"",
                          "#include \"a.h\"\n#include \"b.h\"\n#include \"b.h\""));
    Digest absent = load((SourceRequest){.code = "#if __has_include(\"new.h\")"})->token_digest;
    test_write("new.h", "");
    assert_false(digest_equal(absent, load((SourceRequest){.code = "#if __has_include(\"new.h\")"})->token_digest));
}

DEFINE_TEST(a_file_beside_the_includer_does_not_hide_the_standard_library) {
    test_write("random", "a program");
    test_write("library/wrappers/ostream", "#include <ostream>\n");
    const char *const folders[] = {"library"};
    const Source *source = load((SourceRequest){
        .code = "#include <random>\n#include <wrappers/ostream>\n", .folders = folders, .folder_count = 1});
    assert_int_equal(source->file_count, 2);
    assert_string_equal(source->files[1].text, "#include <ostream>\n");
}

DEFINE_TEST(a_macro_include_brings_every_file_that_it_may_name) {
    static const char *const cases[][3] = {
        {"#include H", "H=\"a.h\"", "a.h"},
        {"#include H // why", "H=<lib/tile_8.h>", "lib/tile_8.h"},
        {"#if X\n#define H \"a.h\"\n#else\n#define H /* c */ \"b.h\" // d\n#endif\n#include H", "X=1", "a.h, b.h"},
        {"#define Q(x) #x\n#define S(x) Q(x)\n#include S(H)", "H=b.h", "b.h"},
        {"#define Q(...) # __VA_ARGS__\n#define T(d, n) Q(d/tile_ ## n.h)\n#define U(n) T(lib, n)\n#include U(N)",
         "N=8", "lib/tile_8.h"},
        {"#define H \\\n <DIR/tile_8.h>\n#include H", "DIR=lib", "lib/tile_8.h"},
        {"#include F(a.h)", "F(x)=<x>", "a.h"},
        {"#include H", "H=\"chain.h\"", "chain.h, b.h"},
        {"#include H", "H=\"./a.h\"", "a.h, ./a.h"},
        {"#include H", "H=<cuda_fp16.h>", ""},
        {"#define A B A\n#define B A A B\n#define F(x) F(x x) F(x)\n#include F(A)", "H=1", ""},
    };
    test_write("a.h", "");
    test_write("b.h", "");
    test_write("lib/tile_8.h", "");
    test_write("chain.h", "#define NEXT \"b.h\"\n#include NEXT\n");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const Source *source = load((SourceRequest){.code = cases[i][0], .defines = &cases[i][1], .define_count = 1});
        const char *names = "";
        for (size_t j = 1; j < source->file_count; j++)
            names = test_format("%s%s%s", names, j > 1 ? ", " : "", source->files[j].name);
        assert_string_equal(names, cases[i][2]);
    }
}

DEFINE_TEST(variants_share_a_source_unless_their_macros_name_other_files) {
    test_write("a.h", "");
    Sources *sources = new_sources();
    const char *defines[] = {"H=\"a.h\"", "TILE=1"};
    SourceRequest request = {.code = "#include H\nTILE", .defines = defines, .define_count = 2};
    const Source *first = sources_load(sources, &request, &(Error){0});
    defines[1] = "TILE=2";
    assert_ptr_equal(sources_load(sources, &request, &(Error){0}), first);
    assert_int_equal(first->file_count, 2);
}

DEFINE_TEST(one_name_for_two_files_is_refused_where_a_macro_spells_it) {
    test_write("x.h", "");
    test_write("lib/x.h", "");
    test_write("lib/user.h", "#define H \"x.h\"\n#include H\n");
    Error error;
    assert_null(sources_load(new_sources(), &(SourceRequest){.code = "#include <x.h>\n#include <lib/user.h>"}, &error));
    assert_contains(error.message, "lib/user.h includes 'x.h' through a macro");
}

DEFINE_TEST(a_units_macros_may_take_arguments) {
    Text text = {0};
    preamble_write(&(Unit){.defines = (const char *[]){"WAIT(a, ...)=do { n = (a); } while (0)"}, .define_count = 1},
                   &text);
    assert_string_equal(text.data, "#define WAIT(a, ...) do { n = (a); } while (0)\n");
    text_free(&text);
}

/* What the compiler is given when `tile` is a parameter: "macro", "nothing" or the text with its uses renamed. */
static const char *reach_of_tile(const char *code) {
    Sources *sources = new_sources();
    Digest digest = sources_load(sources, &(SourceRequest){.code = code}, &(Error){0})->digest;
    Reach reach = sources_reach(sources, digest, "tile", true);
    return reach == REACH_RENAMED ? sources_rename(sources, digest, (const char *[]){"tile"}, 1)->files[0].text
           : reach == REACH_MACRO ? "macro"
                                  : "nothing";
}

DEFINE_TEST(a_parameter_reaches_only_the_uses_that_nothing_declares) {
    static const char *const cases[][2] = {
        {"void k(float *y) { y[n * tile] = a > tile ? 1 : 0; }", "macro"},
        {"#ifndef tile\n#define tile 4\n#endif\nfloat a[tile];", "macro"},
        {"#ifndef kernel_tuner\nconst int tile = 4;\n#endif\nfloat a[tile];", "macro"},
        {"void k(int half) { y[half * tile] = 1 + half * tile; }", "macro"},
        {"void k(half *tile) { f(tile); }", "nothing"},
        {"void k(int tile) { f(tile); } // tile", "nothing"},
        {"template <int tile> void k() { float a[tile]; }", "nothing"},
        {"void k() { int i = 0, tile = 3; f(tile); }", "nothing"},
        {"void k() { auto tile = part(); tile.sync(); }", "nothing"},
        {"namespace n { void f(int tile) { g(tile); } void k() { f(tile); } }",
         "namespace n { void f(int tile) { g(tile); } void k() { f(tuned_tile); } }"},
        {"struct S { int tile; }; void k(S s) { s.tile = tile; }",
         "struct S { int tile; }; void k(S s) { s.tile = tuned_tile; }"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_string_equal(reach_of_tile(cases[i][0]), cases[i][1]);
}

static const char *pruned(const char *code) {
    Text text = {0};
    text_add(&text, code);
    preprocessed_prune(&text);
    assert_int_equal(text.length, strlen(code));
    char *kept = arena_string(test_arena(), text.data), *next = kept;
    for (const char *at = kept; *at; at++)
        if (*at != ' ' || (next > kept && next[-1] != ' '))
            *next++ = *at;
    *next = '\0';
    text_free(&text);
    return kept;
}

#define GLOBAL "__attribute__((global)) "
DEFINE_TEST(launches_and_the_kernels_that_only_they_name_are_pruned) {
    assert_string_equal(pruned("namespace n { " GLOBAL "void a() { x; } " GLOBAL "void ab() { y; } }\n"
                               "template <class T = int> void f() { if (c) { a<<<1, 1>>>(); }\n# 9 \"k.cu\"\n}"
                               "int main() { ab(); } void *wanted = &n::ab;"),
                        "namespace n { " GLOBAL "void ab() { y; } }\n"
                        "template <class T = int> void f() { \n# 9 \"k.cu\"\n}"
                        "int main() { } void *wanted = &n::ab;");
    static const char *const needed[] = {
        "static void k(); void *early = k; static __attribute__((global)) void k() {}",
        "auto f() { k<<<1, 1>>>(); return 1; }",
        "struct alignas(8) { void f() { k<<<1, 1>>>(); } } s;",
        "__attribute__((device)) void f() { k<<<1, 1>>>(); }",
        "float A::f() { return g(\"<<<\") + operator<<<int>(a, b); }",
        "template <int N> __attribute__((global)) void k() { x; }",
    };
    for (size_t i = 0; i < COUNT_OF(needed); i++)
        assert_string_equal(pruned(needed[i]), needed[i]);
}

RUN_TESTS(TEST(a_file_beside_the_includer_does_not_hide_the_standard_library),
          TEST(launches_and_the_kernels_that_only_they_name_are_pruned),
          TEST(a_parameter_reaches_only_the_uses_that_nothing_declares), TEST(comments_and_spacing_are_not_in_the_key),
          TEST(all_that_the_compiler_can_tell_apart_is_in_the_key),
          TEST(files_are_keyed_by_their_place_among_the_includes_and_not_by_name),
          TEST(a_macro_include_brings_every_file_that_it_may_name),
          TEST(variants_share_a_source_unless_their_macros_name_other_files),
          TEST(one_name_for_two_files_is_refused_where_a_macro_spells_it), TEST(a_units_macros_may_take_arguments))
