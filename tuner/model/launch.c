#include "model/launch.h"

#include <string.h>

typedef struct {
    const char *kernel;
    Text *why;
    Text doubts, contradictions;
} Verdict;

static const char *given_name(const Argument *argument) {
    return argument->kind == ARGUMENT_SCALAR       ? element_names[argument->scalar.type]
           : argument->kind == ARGUMENT_TENSOR_MAP ? "a tensor map"
                                                   : "an address";
}

/* `what` is "argument 2", say. */
static void note_reading(Verdict *verdict, const char *what, const Pointee *pointee, const Argument *argument) {
    Reading reading = pointee && argument->is_typed ? pointee_reading(pointee, argument->element) : READING_RIGHT;
    Text *lines = reading == READING_WRONG ? &verdict->contradictions : &verdict->doubts;
    if (reading != READING_RIGHT)
        text_format(lines,
                    "%s%s of %s points to %s, but the plan passes a tensor of %s; if that is meant, pass "
                    "reinterpret(TENSOR)",
                    lines->length ? "\n" : "", what, verdict->kernel, pointee->name, element_names[argument->element]);
}

static bool takes_value(Verdict *verdict, const char *what, const KernelParameter *wanted, const Argument *argument) {
    static const char *const descriptions[PASSED_KIND_COUNT] = {"an integer or pointer", "a float", "a value"};
    KernelParameter given = {.kind = PASSED_INTEGER, .bytes = sizeof(uint64_t)};
    if (argument->kind == ARGUMENT_TENSOR_MAP)
        given = (KernelParameter){.kind = PASSED_OPAQUE, .bytes = TENSOR_MAP_BYTES};
    else if (argument->kind == ARGUMENT_SCALAR)
        given = (KernelParameter){.kind = element_is_float(argument->scalar.type) ? PASSED_FLOAT : PASSED_INTEGER,
                                  .bytes = element_bytes(argument->scalar.type)};
    bool fits = wanted->bytes == given.bytes && (wanted->kind == PASSED_OPAQUE || wanted->kind == given.kind);
    if (!fits)
        text_format(verdict->why, "%s of %s must be %s of %lld bytes, but the plan passes %s (%lld bytes)", what,
                    verdict->kernel, descriptions[wanted->kind], (long long)wanted->bytes, given_name(argument),
                    (long long)given.bytes);
    note_reading(verdict, what, wanted->pointee, argument);
    return fits;
}

static bool is_tensor_map(const Member *member) {
    return text_equal(member->type, MEMBER_TENSOR_MAP);
}

static bool fits_member(const Member *member, const Argument *argument) {
    if (is_tensor_map(member) || argument->kind == ARGUMENT_TENSOR_MAP)
        return is_tensor_map(member) && argument->kind == ARGUMENT_TENSOR_MAP;
    if (member->is_pointer || argument->kind == ARGUMENT_ADDRESS)
        return member->is_pointer && argument->kind == ARGUMENT_ADDRESS;
    ElementType given = argument->scalar.type;
    return member->element == given ||
           (!element_is_float(member->element) && !element_is_float(given) && member->bytes == element_bytes(given));
}

static bool takes_member(Verdict *verdict, const char *what, const Member *member, const Argument *argument) {
    const char *wanted = member->is_pointer                     ? "an address"
                         : is_tensor_map(member)                ? "a tensor map"
                         : member->element < ELEMENT_TYPE_COUNT ? element_names[member->element]
                                                                : NULL;
    if (!wanted || (member->is_pointer && member->offset_bytes % member->bytes != 0)) {
        text_format(verdict->why, "%s of %s (%s%s) is not a member that a script can fill", what, verdict->kernel,
                    member->is_pointer ? "unaligned " : "", member->type);
        return false;
    }
    if (!fits_member(member, argument)) {
        text_format(verdict->why, "%s of %s must be %s (%s), but the plan passes %s", what, verdict->kernel, wanted,
                    member->type, given_name(argument));
        return false;
    }
    /* Bytes and structures stand for anything. */
    if (member->is_pointer && member->element < ELEMENT_TYPE_COUNT && member->count == 1 &&
        element_bytes(member->element) > 1)
        note_reading(verdict, what, &(Pointee){.name = element_names[member->element], .lane = member->element},
                     argument);
    return true;
}

static bool takes_struct(Verdict *verdict, const char *what, const KernelParameter *wanted, const Argument *head,
                         Arena *arena) {
    if (!wanted->name && (wanted->bytes != 1 || wanted->kind != PASSED_OPAQUE || head->member_count)) {
        text_format(verdict->why, "%s of %s has %lld bytes, but the plan passes %s", what, verdict->kernel,
                    (long long)wanted->bytes,
                    head->member_count ? "a struct whose layout is not known" : "an empty struct");
        return false;
    }
    if (wanted->member_count != head->member_count) {
        text_format(verdict->why, "%s of %s has %zu members, but the plan passes %zu", what, verdict->kernel,
                    wanted->member_count, head->member_count);
        for (size_t i = 0; i < wanted->member_count; i++)
            text_format(verdict->why, "%s%s", i ? ", " : "; they are ", wanted->members[i].name);
        return false;
    }
    for (size_t i = 0; i < head->member_count; i++)
        if (!takes_member(verdict, arena_format(arena, "%s in %s", wanted->members[i].name, what), &wanted->members[i],
                          head + 1 + i))
            return false;
    return true;
}

bool kernel_takes(const Kernel *kernel, const char *name, const Step *launch, Text *why) {
    size_t count = launch->argument_count;
    for (size_t i = 0; i < launch->argument_count; i++)
        count -= launch->arguments[i].member_count;
    if (kernel->parameter_count != count) {
        text_format(why, "%s takes %zu arguments, but the plan passes %zu", name, kernel->parameter_count, count);
        return false;
    }
    SCOPED(arena_free) Arena arena = {0};
    Verdict verdict = {.kernel = name, .why = why};
    const Argument *argument = launch->arguments;
    bool fits = true;
    for (size_t i = 0; i < count && fits; i++, argument += 1 + argument->member_count) {
        const char *what = arena_format(&arena, "argument %zu", i + 1);
        fits = argument->kind == ARGUMENT_STRUCT
                   ? takes_struct(&verdict, what, &kernel->parameters[i], argument, &arena)
                   : takes_value(&verdict, what, &kernel->parameters[i], argument);
    }
    if (fits && verdict.contradictions.length + verdict.doubts.length)
        text_add(why, verdict.contradictions.length ? verdict.contradictions.data : verdict.doubts.data);
    fits &= !verdict.contradictions.length;
    text_free(&verdict.doubts);
    text_free(&verdict.contradictions);
    return fits;
}

static int64_t volume(const int64_t extent[3]) {
    return extent[0] * extent[1] * extent[2];
}

/* A multiprocessor's registers are in four banks, and a warp takes them from one, eight a thread at a time. */
static int64_t threads_for_registers(const Kernel *kernel, const Device *device) {
    enum { BANKS = 4, GRANULE = 8 };
    int64_t warp_registers = (kernel->registers + GRANULE - 1) / GRANULE * GRANULE * device->warp_size;
    return warp_registers ? device->registers_per_sm / BANKS / warp_registers * BANKS * device->warp_size : INT32_MAX;
}

static bool has_extent(const char *name, const char *what, const int64_t demanded[3], const int64_t given[3],
                       Text *why) {
    bool same = !demanded[0] || !memcmp(demanded, given, 3 * sizeof *given);
    if (!same)
        text_format(why, "%s demands a %s of %lld x %lld x %lld", name, what, (long long)demanded[0],
                    (long long)demanded[1], (long long)demanded[2]);
    return same;
}

/* The rules that need no sizes to see are checked as the script makes it. */
static const char *tensor_map_fault(const TensorMap *map) {
    for (size_t i = 0; i < map->rank; i++) {
        if (map->dims[i] > (int64_t)1 << 32)
            return "dims may be at most 2^32";
        if (i + 1 < map->rank && map->strides_bytes[i] >= (int64_t)1 << 40)
            return "strides must be below 2^40 bytes";
        if (map->element_strides[i] > 8)
            return "element_strides may be at most 8";
    }
    return map->nan_fill && (!element_is_float(map->type) || element_bytes(map->type) == 1)
               ? "nan_fill needs a floating-point type of 16 bits or more"
               : NULL;
}

/* At most so many; the driver may allow fewer. */
static int64_t resident_blocks(const Kernel *kernel, const Step *launch, const Device *device) {
    int64_t warps = (volume(launch->block) + device->warp_size - 1) / device->warp_size;
    int64_t threads = threads_for_registers(kernel, device),
            shared_bytes = kernel->static_shared_bytes + launch->shared_bytes;
    int64_t blocks =
        (threads < device->max_threads_per_sm ? threads : device->max_threads_per_sm) / (warps * device->warp_size);
    if (shared_bytes && device->shared_bytes_per_sm / shared_bytes < blocks)
        blocks = device->shared_bytes_per_sm / shared_bytes;
    return blocks * device->sm_count;
}

bool kernel_runs_as(const Kernel *kernel, const char *name, const Step *launch, const Device *device, Text *why) {
    int64_t threads = volume(launch->block), most = threads_for_registers(kernel, device);
    most = kernel->most_threads && kernel->most_threads < most ? kernel->most_threads : most;
    if (threads > most) {
        text_format(why, "%s: its %lld registers a thread or its launch bounds allow %lld threads a block, not %lld",
                    name, (long long)kernel->registers, (long long)most, (long long)threads);
        return false;
    }
    for (size_t i = 0; i < 3 && kernel->cluster[0]; i++) {
        if (launch->grid[i] % kernel->cluster[i]) {
            text_format(why, "the grid is not a whole number of the clusters that %s demands", name);
            return false;
        }
    }
    for (const Argument *it = launch->arguments; it && it < launch->arguments + launch->argument_count; it++) {
        if (it->tensor_map && tensor_map_fault(it->tensor_map)) {
            text_format(why, "a tensor map's %s", tensor_map_fault(it->tensor_map));
            return false;
        }
    }
    if (launch->cooperative && volume(launch->grid) > resident_blocks(kernel, launch, device)) {
        text_format(why, "the blocks of a cooperative launch must all run at once, and those of %s cannot", name);
        return false;
    }
    return has_extent(name, "block", kernel->block, launch->block, why) &&
           (volume(launch->cluster) == 1 || has_extent(name, "cluster", kernel->cluster, launch->cluster, why));
}
