/* Runs references, baselines and `auto`'s plain kernels on the host and compares their outputs with an
 * independent evaluation. Generated kernels are really compiled, by the C++ compiler; library steps are interpreted. */
#include <dlfcn.h>
#include <stdlib.h>

#include "base/file.h"
#include "gpu/support.cuh"
#include "support/run.h"
#include "test_references_library.h"
#include "test_references_open.h"

enum { GUARD_BYTES = 256, POISON = 0xFF };

typedef struct {
    char *memory;
    int64_t bytes;
} GuardedBuffer;

typedef struct {
    Script *script;
    const cJSON *problem;
    Plan plan;
    GuardedBuffer *buffers[BUFFER_KIND_COUNT];
} Machine;

typedef void Launch(void *const *arguments, unsigned grid_x, unsigned grid_y, unsigned block);

/* Aligned as on a GPU, full of NaN, and between guard bands. */
static GuardedBuffer new_guarded(int64_t bytes) {
    char *block = arena_new(test_arena(), bytes + 3 * GUARD_BYTES, 1);
    memset(block, POISON, bytes + 3 * GUARD_BYTES);
    return (GuardedBuffer){block + 2 * GUARD_BYTES - (uintptr_t)block % GUARD_BYTES, bytes};
}

static void check_guards(const GuardedBuffer *buffers, size_t count) {
    char poison[GUARD_BYTES];
    memset(poison, POISON, sizeof poison);
    for (size_t i = 0; i < count; i++) {
        assert_memory_equal(buffers[i].memory - GUARD_BYTES, poison, GUARD_BYTES);
        assert_memory_equal(buffers[i].memory + buffers[i].bytes, poison, GUARD_BYTES);
    }
}

static char *resolve(const Machine *machine, Address address) {
    return address.kind == BUFFER_NULL ? NULL
                                       : machine->buffers[address.kind][address.index].memory + address.offset_bytes;
}

#define HOST_COMPILER                                                                                                  \
    "c++", "-std=c++17", "-fPIC", "-pipe", "-fno-exceptions", "-fsanitize=alignment",                                  \
        "-fsanitize-undefined-trap-on-error"

/* Parsing it would take as long as compiling most kernels. */
static const char *precompiled_shim(void) {
    static bool is_made;
    const char *shim = test_program("host_shim.hpp");
    if (!is_made) {
        assert_status(RUN("cp", test_data("data/references/host_shim.hpp"), shim), 0);
        assert_status(RUN(HOST_COMPILER, shim), 0);
    }
    is_made = true;
    return shim;
}

static Launch *compile(const Machine *machine, const Unit *unit, const char *kernel) {
    const char *library = test_path(test_format("%s.so", digest_text(unit->source.digest).text));
    if (!file_exists(library)) {
        const char *code = sources_find(machine->script->sources, unit->source.digest)->files[0].text;
        for (size_t i = 0; i < unit->kernel_count; i++) {
            code = test_format("%s\nEXPORT(%s)", code, unit->kernels[i]);
        }
        const char *source = test_write("kernels.cpp", code);
        /* It finds the C library and its mathematics in this program; linking them would add a third. */
        assert_status(
            RUN(HOST_COMPILER, "-shared", "-nostdlib", "-include", precompiled_shim(), source, "-lgcc", "-o", library),
            0);
    }
    Launch *launch = (Launch *)dlsym(dlopen(library, RTLD_NOW), test_format("launch_%s", kernel));
    assert_non_null(launch);
    return launch;
}

static void run_step(const Machine *machine, Step *step) {
    char **addresses = arena_new(test_arena(), step->argument_count + 1, sizeof *addresses);
    void **arguments = arena_new(test_arena(), step->argument_count + 1, sizeof *arguments);
    for (size_t i = 0; i < step->argument_count; i++) {
        Argument *argument = &step->arguments[i];
        addresses[i] = resolve(machine, argument->address);
        arguments[i] = argument->kind == ARGUMENT_SCALAR ? (void *)&argument->scalar.bits : (void *)&addresses[i];
    }
    if (step->kind == STEP_LAUNCH) {
        const Unit *unit = &machine->plan.units[step->unit];
        compile(machine, unit, unit->kernels[step->name])(arguments, step->grid[0], step->grid[1], step->block[0]);
    } else if (step->kind == STEP_LIBRARY) {
        run_library_step(step->operation, test_json(step->attributes), addresses);
    } else {
        assert_int_equal(step->kind, STEP_COPY);
        memcpy(resolve(machine, step->to), resolve(machine, step->from), step->bytes);
    }
}

static ElementType type_named(const cJSON *tensor, const char *field) {
    return text_find(json_string(tensor, field, ""), element_names, ELEMENT_TYPE_COUNT);
}

static ElementType type_of(const cJSON *tensor) {
    return type_named(tensor, "type");
}

static int64_t count_of(const cJSON *tensor) {
    int64_t count = 1;
    const cJSON *size;
    cJSON_ArrayForEach(size, json_get(tensor, "shape")) {
        count *= (int64_t)size->valuedouble;
    }
    return count;
}

/* What the script listed for a tensor, before any rounding. */
static const double *listed_values(const cJSON *problem, const char *name) {
    int position = 0;
    while (!text_equal(test_json_at(problem, test_format("tensors.%d.name", position))->valuestring, name)) {
        position++;
    }
    Text content = {0};
    Error error;
    const cJSON *path = test_json_at(problem, test_format("sets.0.inputs.%d.file.path", position));
    assert_true(file_read(path->valuestring, MEGABYTES(16), &content, &error));
    test_defer(free, content.data);
    return (const double *)content.data;
}

static void check_values(const char *what, const void *memory, ElementType type, const double *wanted, int64_t count,
                         double tolerance) {
    double scale = 0;
    for (int64_t i = 0; i < count; i++) {
        scale = fmax(scale, fabs(wanted[i]));
    }
    for (int64_t i = 0; i < count; i++) {
        if (!(fabs(get(memory, type, i) - wanted[i]) <= tolerance * scale)) {
            fail_msg("%s: element %d is %.17g, not %.17g", what, (int)i, get(memory, type, i), wanted[i]);
        }
    }
}

static void check_plan(Machine machine, const cJSON *encoded, double tolerance) {
    Error error = {0};
    Decoder decoder = {test_arena(), &error, false};
    plan_decode(&decoder, encoded, &machine.plan);
    assert_string_equal(error.message, "");
    const cJSON *tensors = json_get(machine.problem, "tensors");
    size_t count = json_count(tensors);
    GuardedBuffer *given = machine.buffers[BUFFER_TENSOR] = arena_new(test_arena(), count, sizeof(GuardedBuffer));
    GuardedBuffer *expected = machine.buffers[BUFFER_EXPECTED] =
        arena_new(test_arena(), count + 1, sizeof(GuardedBuffer));
    expected[count].memory = arena_new(test_arena(), 1, sizeof(SupportRounding));
    GuardedBuffer *scratch = arena_new(test_arena(), machine.plan.scratch_count + 1, sizeof(GuardedBuffer));
    machine.buffers[BUFFER_SCRATCH] = scratch;
    for (size_t i = 0; i < machine.plan.scratch_count; i++) {
        scratch[i] = new_guarded(machine.plan.scratch_bytes[i]);
    }
    for (size_t i = 0; i < count; i++) {
        const cJSON *tensor = cJSON_GetArrayItem(tensors, i);
        given[i] = new_guarded(count_of(tensor) * element_bytes(type_of(tensor)));
        expected[i] = new_guarded(count_of(tensor) * element_bytes(ELEMENT_F64));
        if (!text_equal(json_string(tensor, "role", ""), "output")) {
            const double *values = listed_values(machine.problem, json_string(tensor, "name", ""));
            for (int64_t j = 0; j < count_of(tensor); j++) {
                put(given[i].memory, type_of(tensor), j, values[j]);
            }
        }
    }
    for (size_t i = 0; i < machine.plan.step_count; i++) {
        run_step(&machine, &machine.plan.steps[i]);
    }
    bool is_reference = encoded == json_get(machine.problem, "reference");
    for (size_t i = 0; i < count; i++) {
        const cJSON *tensor = cJSON_GetArrayItem(tensors, i);
        const char *name = json_string(tensor, "name", ""), *role = json_string(tensor, "role", "");
        const char *what =
            test_format("%s after %s", name, is_reference ? "the reference" : json_string(encoded, "label", "auto"));
        if (!text_equal(role, "input")) {
            check_values(what, (is_reference ? expected : given)[i].memory,
                         type_named(tensor, is_reference ? "expected_type" : "type"),
                         listed_values(machine.problem, test_format("answer_%s", name)), count_of(tensor), tolerance);
        }
        bool read_only = text_equal(role, "input") || (is_reference && text_equal(role, "inout"));
        if (read_only && !text_starts_with(name, "answer_")) {
            check_values(what, given[i].memory, type_of(tensor), listed_values(machine.problem, name), count_of(tensor),
                         0);
        }
    }
    check_guards(given, count);
    check_guards(expected, count);
    check_guards(scratch, machine.plan.scratch_count);
}

static void check_plain_kernels(Machine machine) {
    Error error = {0};
    const char *request = "{\"instance\":1,\"family\":\"auto\",\"config\":{\"method\":\"plain\"}}";
    cJSON *plan = test_keep(script_call(machine.script, "plan", cJSON_Parse(request), &error));
    assert_string_equal(error.message, "");
    assert_null(strstr(test_json_text(plan), "\"operation\""));
    check_plan(machine, plan, 5e-6);
}

/* The baselines are checked in the first `class_count` classes. */
static void check_graph(const char *name, int seed, Precision class_count) {
    Error error = {0};
    Machine machine = {.script = open_script(test_data("data/references/operators.lua"), NULL)};
    const char *request = test_format("{\"base\":\"%s\",\"changes\":{\"seed\":%d}}", name, seed);
    cJSON *shape = test_keep(script_call(machine.script, "shape", cJSON_Parse(request), &error));
    for (Precision precision = 0; precision < class_count; precision++) {
        machine.problem =
            open_problem(machine.script, test_json_text(json_get(shape, "sizes")), precision_names[precision], &error);
        assert_string_equal(error.message, "");
        if (precision == PRECISION_FP32) {
            check_plan(machine, json_get(machine.problem, "reference"), 1e-13);
            check_plain_kernels(machine);
        }
        const cJSON *baseline, *baselines = json_get(machine.problem, "baselines");
        assert_in_range(json_count(baselines), 1, 4);
        cJSON_ArrayForEach(baseline, baselines) {
            /* The outputs' own rounding is above the bound of fp64, and that of 16-bit results above most. */
            double rounding = strstr(json_string(baseline, "label", ""), "16 to ") ? 0x1p-7 : 5e-6;
            check_plan(machine, baseline, fmax(json_number(machine.problem, "tolerance", 0), rounding));
        }
    }
}

#define GRAPH_TEST(name, class_count)                                                                                  \
    DEFINE_TEST(name) {                                                                                                \
        check_graph(#name, 1, class_count);                                                                            \
    }

GRAPH_TEST(elementwise, PRECISION_COUNT)
GRAPH_TEST(rearranging, PRECISION_COUNT)
GRAPH_TEST(reductions, PRECISION_COUNT)
GRAPH_TEST(types, PRECISION_COUNT)
GRAPH_TEST(wide_types, PRECISION_COUNT)
GRAPH_TEST(products, PRECISION_COUNT)
GRAPH_TEST(solves, PRECISION_COUNT)
GRAPH_TEST(norms_and_pools, PRECISION_COUNT)
GRAPH_TEST(convolutions, PRECISION_COUNT)
GRAPH_TEST(dense_network, PRECISION_COUNT)
GRAPH_TEST(in_place, PRECISION_COUNT)
GRAPH_TEST(functions, 1)
GRAPH_TEST(integers, 1)
GRAPH_TEST(indexing, 1)
GRAPH_TEST(scans, 1)
GRAPH_TEST(recurrences, 1)
GRAPH_TEST(normalising, 1)
GRAPH_TEST(windows, 1)
GRAPH_TEST(tiles, 1)

/* TUNEFORK_SEED picks other chains. */
DEFINE_TEST(random_chains) {
    int64_t seed = 1;
    const char *given = getenv("TUNEFORK_SEED");
    assert_true(!given || text_to_integer(given, &seed));
    check_graph("random", seed, PRECISION_COUNT);
}

RUN_TESTS(TEST(elementwise), TEST(rearranging), TEST(reductions), TEST(types), TEST(wide_types), TEST(products),
          TEST(solves), TEST(norms_and_pools), TEST(convolutions), TEST(dense_network), TEST(in_place), TEST(functions),
          TEST(integers), TEST(indexing), TEST(scans), TEST(recurrences), TEST(normalising), TEST(windows), TEST(tiles),
          TEST(random_chains))
