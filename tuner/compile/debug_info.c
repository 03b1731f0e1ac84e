#include "compile/debug_info.h"

#include <stdlib.h>

#include "compile/dwarf.h"

enum { ENCODING_BOOLEAN = 2, ENCODING_FLOAT = 4, ENCODING_UNSIGNED = 7, ENCODING_UNSIGNED_CHAR };
/* A kernel's parameters take at most 32 KB. */
enum { MEMBER_LIMIT = 1 << 15, NESTING_LIMIT = 64 };

/* Structures of the toolkit, PyTorch and CUTLASS that are one number. */
static const struct {
    const char *name;
    ElementType element;
} numbers[] = {
    {"__half", ELEMENT_F16},           {"Half", ELEMENT_F16},
    {"half_t", ELEMENT_F16},           {"__nv_bfloat16", ELEMENT_BF16},
    {"BFloat16", ELEMENT_BF16},        {"bfloat16_t", ELEMENT_BF16},
    {"__nv_fp8_e4m3", ELEMENT_F8E4M3}, {"Float8_e4m3fn", ELEMENT_F8E4M3},
    {"float_e4m3_t", ELEMENT_F8E4M3},  {"__nv_fp8_e5m2", ELEMENT_F8E5M2},
    {"Float8_e5m2", ELEMENT_F8E5M2},   {"float_e5m2_t", ELEMENT_F8E5M2},
};

typedef struct {
    Arena *arena;
    const DwarfEntry *entries;
    size_t entry_count;
    Member *members;
    size_t member_count, member_capacity;
} Flattening;

static int compare_position(const void *position, const void *entry) {
    uint64_t left = *(const uint64_t *)position, right = ((const DwarfEntry *)entry)->position;
    return (left > right) - (left < right);
}

/* Past typedefs and qualifiers. NULL is void. */
static const DwarfEntry *type_of(const Flattening *all, const DwarfEntry *entry, bool *is_const) {
    for (int i = 0; i < NESTING_LIMIT; i++) {
        entry = bsearch(&entry->type, all->entries, all->entry_count, sizeof *entry, compare_position);
        if (!entry || (entry->tag != TAG_TYPEDEF && entry->tag != TAG_CONST && entry->tag != TAG_VOLATILE &&
                       entry->tag != TAG_RESTRICT))
            return entry;
        *is_const |= entry->tag == TAG_CONST;
    }
    return NULL;
}

/* NULL after the last. Start with the parent as `child`. */
static const DwarfEntry *next_child(const DwarfEntry *parent, const DwarfEntry *child) {
    while ((++child)->depth > parent->depth + 1)
        continue;
    return child->depth == parent->depth + 1 ? child : NULL;
}

static int64_t array_count(const DwarfEntry *array) {
    int64_t count = 1;
    for (const DwarfEntry *child = array; (child = next_child(array, child));)
        count *= child->tag == TAG_SUBRANGE ? child->count : 1;
    return count;
}

static bool is_pointer(const DwarfEntry *type) {
    return type && (type->tag == TAG_POINTER || type->tag == TAG_REFERENCE);
}

static int64_t bytes_of(const Flattening *all, const DwarfEntry *type) {
    if (type && type->tag == TAG_ARRAY)
        return array_count(type) * bytes_of(all, type_of(all, type, &(bool){false}));
    return is_pointer(type) ? (int64_t)sizeof(uint64_t) : type ? type->bytes : 0;
}

/* ELEMENT_TYPE_COUNT unless it is one number. */
static ElementType element_of(const DwarfEntry *type) {
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        if (text_equal(type->name, numbers[i].name) && type->bytes == element_bytes(numbers[i].element))
            return numbers[i].element;
    if (type->tag != TAG_BASE_TYPE && type->tag != TAG_ENUMERATION)
        return ELEMENT_TYPE_COUNT;
    if (type->encoding == ENCODING_BOOLEAN)
        return ELEMENT_BOOL;
    if (type->encoding == ENCODING_FLOAT)
        return type->bytes == 4 ? ELEMENT_F32 : type->bytes == 8 ? ELEMENT_F64 : ELEMENT_TYPE_COUNT;
    bool is_unsigned = type->encoding == ENCODING_UNSIGNED || type->encoding == ENCODING_UNSIGNED_CHAR;
    for (int element = ELEMENT_I8 + is_unsigned; element <= ELEMENT_U64; element += 2)
        if (element_bytes((ElementType)element) == type->bytes)
            return (ElementType)element;
    return ELEMENT_TYPE_COUNT;
}

static bool is_data(const DwarfEntry *child) {
    return (child->tag == TAG_MEMBER || child->tag == TAG_INHERITANCE) && child->offset_bytes >= 0;
}

/* The driver's type, and the copies of it that sources make to do without cuda.h, as CuTe does for NVRTC. */
static bool is_tensor_map(const DwarfEntry *record) {
    size_t count = 0;
    const char *name = "";
    for (const DwarfEntry *child = record; (child = next_child(record, child));) {
        count += is_data(child);
        name = is_data(child) ? child->name : name;
    }
    return record->bytes == TENSOR_MAP_BYTES && count == 1 && (text_equal(name, "opaque") || text_equal(name, "bytes"));
}

/* The one type of number that it is made of, as float4 is, if there is one. */
static ElementType lane_of(const Flattening *all, const DwarfEntry *type, int depth) {
    if (!type || depth > NESTING_LIMIT || is_pointer(type))
        return ELEMENT_TYPE_COUNT;
    if (type->tag == TAG_ARRAY)
        return lane_of(all, type_of(all, type, &(bool){false}), depth + 1);
    ElementType lane = element_of(type);
    bool is_first = true;
    for (const DwarfEntry *child = type; element_of(type) == ELEMENT_TYPE_COUNT && (child = next_child(type, child));) {
        if (!is_data(child))
            continue;
        ElementType own =
            child->bits ? ELEMENT_TYPE_COUNT : lane_of(all, type_of(all, child, &(bool){false}), depth + 1);
        lane = is_first || own == lane ? own : ELEMENT_TYPE_COUNT;
        is_first = false;
    }
    return lane;
}

static const char *spell(const Flattening *all, const DwarfEntry *type, bool is_const) {
    bool inner_is_const = false;
    const DwarfEntry *inner = type ? type_of(all, type, &inner_is_const) : NULL;
    if (is_pointer(type) || (type && type->tag == TAG_ARRAY))
        return arena_format(all->arena, "%s %s", spell(all, inner, inner_is_const), is_pointer(type) ? "*" : "[]");
    return arena_format(all->arena, "%s%s", is_const ? "const " : "", type ? type->name : "void");
}

/* `content` is what a pointer points to, or else the type itself. */
static Member describe(const Flattening *all, const DwarfEntry *type, const char *name, int64_t offset_bytes) {
    Member member = {.name = name,
                     .type = spell(all, type, false),
                     .offset_bytes = offset_bytes,
                     .bytes = bytes_of(all, type),
                     .is_pointer = is_pointer(type)};
    const DwarfEntry *content = member.is_pointer ? type_of(all, type, &member.is_const) : type;
    member.element = lane_of(all, content, 0);
    member.count = bytes_of(all, content) / (member.element < ELEMENT_TYPE_COUNT ? element_bytes(member.element) : 1);
    return member;
}

/* The first of its largest members. That of an optional value begins with an empty one. */
static const DwarfEntry *union_member(const Flattening *all, const DwarfEntry *type) {
    const DwarfEntry *largest = NULL;
    int64_t most_bytes = -1;
    for (const DwarfEntry *child = type; (child = next_child(type, child));) {
        int64_t bytes = is_data(child) ? bytes_of(all, type_of(all, child, &(bool){false})) : -1;
        largest = bytes > most_bytes ? child : largest;
        most_bytes = bytes > most_bytes ? bytes : most_bytes;
    }
    return largest;
}

/* In the order of C++'s own initialiser lists: bases first, and one member of a union. */
static void flatten(Flattening *all, const DwarfEntry *entry, const char *name, int64_t offset_bytes, int depth) {
    const DwarfEntry *type = type_of(all, entry, &(bool){false});
    if (!type || depth > NESTING_LIMIT || all->member_count > MEMBER_LIMIT)
        return;
    bool is_record = type->tag == TAG_STRUCTURE || type->tag == TAG_CLASS || type->tag == TAG_UNION;
    if (type->tag == TAG_ARRAY) {
        int64_t stride_bytes = bytes_of(all, type_of(all, type, &(bool){false}));
        for (int64_t i = 0; i < array_count(type) && i < MEMBER_LIMIT; i++)
            flatten(all, type, arena_format(all->arena, "%s[%lld]", name, (long long)i),
                    offset_bytes + i * stride_bytes, depth + 1);
    } else if (is_record && element_of(type) == ELEMENT_TYPE_COUNT && !is_tensor_map(type)) {
        const DwarfEntry *only = type->tag == TAG_UNION ? union_member(all, type) : NULL;
        for (const DwarfEntry *child = type; (child = next_child(type, child));) {
            bool is_base = child->tag == TAG_INHERITANCE || text_starts_with(child->name, "__b_");
            if (type->tag == TAG_UNION ? child == only : is_data(child))
                flatten(all, child,
                        is_base || !*child->name ? name : arena_format(all->arena, "%s.%s", name, child->name),
                        offset_bytes + child->offset_bytes, depth + 1);
        }
    } else {
        Member member = describe(all, type, name, offset_bytes);
        if (entry->bits || (is_record && element_of(type) == ELEMENT_TYPE_COUNT)) {
            member.element = ELEMENT_TYPE_COUNT;
            member.type = entry->bits ? "bit field" : MEMBER_TENSOR_MAP;
        }
        ARRAY_PUSH(all->members, all->member_count, all->member_capacity, member);
    }
}

static const DwarfEntry *find(Flattening *all, const char *ptx, DwarfTag tag, const char *lowered_name) {
    all->entries = dwarf_read(ptx, all->arena, &all->entry_count);
    for (const DwarfEntry *entry = all->entries; entry->tag; entry++)
        if (entry->tag == tag && text_equal(*entry->lowered_name ? entry->lowered_name : entry->name, lowered_name))
            return entry;
    return NULL;
}

bool debug_info_read_parameters(const char *ptx, const char *lowered_name, Arena *arena, Kernel *kernel) {
    Flattening all = {.arena = arena};
    const DwarfEntry *function = find(&all, ptx, TAG_FUNCTION, lowered_name);
    size_t count = 0;
    for (const DwarfEntry *child = function; child && (child = next_child(function, child));) {
        if (child->tag != TAG_PARAMETER || count++ >= kernel->parameter_count)
            continue;
        KernelParameter *parameter = &kernel->parameters[count - 1];
        const DwarfEntry *type = type_of(&all, child, &(bool){false});
        if (bytes_of(&all, type) != parameter->bytes)
            count = kernel->parameter_count + 1;
        all.member_count = 0;
        parameter->name = *child->name ? child->name : arena_format(arena, "argument_%zu", count);
        parameter->type = spell(&all, type, false);
        flatten(&all, child, parameter->name, 0, 0);
        parameter->member_count = all.member_count;
        parameter->members = arena_new(arena, all.member_count, sizeof(Member));
        for (size_t i = 0; i < all.member_count; i++)
            parameter->members[i] = all.members[i];
    }
    free(all.members);
    return function && count == kernel->parameter_count;
}

bool debug_info_read_variable(const char *ptx, const char *lowered_name, Arena *arena, Member *variable) {
    Flattening all = {.arena = arena};
    const DwarfEntry *entry = find(&all, ptx, TAG_VARIABLE, lowered_name);
    if (entry)
        *variable = describe(&all, type_of(&all, entry, &(bool){false}), entry->name, 0);
    return entry != NULL;
}
