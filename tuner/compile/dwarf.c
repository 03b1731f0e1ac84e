#include "compile/dwarf.h"

#include <stdlib.h>
#include <string.h>

#include "base/digest.h"

enum {
    AT_NAME = 0x03,
    AT_BYTE_SIZE = 0x0B,
    AT_BIT_SIZE = 0x0D,
    AT_UPPER_BOUND = 0x2F,
    AT_COUNT = 0x37,
    AT_MEMBER_LOCATION = 0x38,
    AT_ENCODING = 0x3E,
    AT_TYPE = 0x49,
    AT_LINKAGE_NAME = 0x6E,
    AT_MIPS_LINKAGE_NAME = 0x2007,
};
enum { FORM_BLOCK2 = 3, FORM_BLOCK4, FORM_STRING = 8, FORM_BLOCK, FORM_BLOCK1, FORM_SDATA = 13, FORM_UDATA = 15 };
/* By form. */
static const size_t fixed_bytes[] = {
    [1] = 8, [5] = 2, [6] = 4, [7] = 8, [11] = 1, [12] = 1, [16] = 4, [17] = 1, [18] = 2, [19] = 4, [20] = 8};
enum { UNIT_HEADER_BYTES = 11 };

typedef struct {
    Text bytes;
    size_t at;
} Section;

/* Its lines are like ".b8 1,2" and ".b32 .debug_info+7". A label counts as 0. */
static Section assemble(const char *ptx, const char *name) {
    Section section = {0};
    const char *at = ptx;
    while ((at = strstr(at, ".section")) && !text_starts_with(at + 8 + strspn(at + 8, " \t"), name))
        at++;
    for (const char *end = at ? strchrnul(at, '}') : NULL; at && (at = strstr(at, "\n.b")) && at < end;) {
        char *next = NULL;
        size_t width = strtoul(at + 3, &next, 10) / 8;
        do {
            at = next + 1 + strcspn(next + 1, "+,\n");
            uint64_t value = strtoull(*at == '+' ? at + 1 : next + 1, NULL, 10);
            text_add_bytes(&section.bytes, &value, width < sizeof value ? width : sizeof value);
            next += 1 + strcspn(next + 1, ",\n");
        } while (*next == ',');
        at = next;
    }
    return section;
}

static uint64_t read_fixed(Section *section, size_t bytes) {
    uint64_t value = 0;
    if (section->at + bytes <= section->bytes.length)
        memcpy(&value, section->bytes.data + section->at, bytes);
    section->at += bytes;
    return value;
}

static uint64_t read_leb128(Section *section) {
    uint64_t value = 0;
    for (uint64_t shift = 0, byte = 0x80; byte & 0x80; shift += 7) {
        byte = read_fixed(section, 1);
        value |= shift < 64 ? (byte & 0x7F) << shift : 0;
    }
    return value;
}

/* A block stands for the operand of its first operation, which is how a member's offset is written. */
static uint64_t read_value(Section *info, uint64_t form, const char **text) {
    if (form == FORM_STRING && info->at < info->bytes.length) {
        *text = info->bytes.data + info->at;
        info->at += strlen(*text) + 1;
        return 0;
    }
    if (form == FORM_SDATA || form == FORM_UDATA)
        return read_leb128(info);
    if (form < COUNT_OF(fixed_bytes) && fixed_bytes[form])
        return read_fixed(info, fixed_bytes[form]);
    uint64_t length = form == FORM_BLOCK    ? read_leb128(info)
                      : form == FORM_BLOCK1 ? read_fixed(info, 1)
                      : form == FORM_BLOCK2 ? read_fixed(info, 2)
                      : form == FORM_BLOCK4 ? read_fixed(info, 4)
                                            : info->bytes.length;
    size_t end = info->at++ + length;
    uint64_t operand = read_leb128(info);
    info->at = end;
    return operand;
}

static void read_attributes(Section *info, Section *abbreviation, Arena *arena, DwarfEntry *entry) {
    for (uint64_t attribute; (attribute = read_leb128(abbreviation));) {
        const char *text = "";
        int64_t value = (int64_t)read_value(info, read_leb128(abbreviation), &text);
        if (attribute == AT_NAME)
            entry->name = arena_string(arena, text);
        else if (attribute == AT_LINKAGE_NAME || attribute == AT_MIPS_LINKAGE_NAME)
            entry->lowered_name = arena_string(arena, text);
        else if (attribute == AT_TYPE)
            entry->type = (uint64_t)value;
        else if (attribute == AT_BYTE_SIZE)
            entry->bytes = value;
        else if (attribute == AT_BIT_SIZE)
            entry->bits = value;
        else if (attribute == AT_MEMBER_LOCATION)
            entry->offset_bytes = value;
        else if (attribute == AT_COUNT || attribute == AT_UPPER_BOUND)
            entry->count = value + (attribute == AT_UPPER_BOUND);
        else if (attribute == AT_ENCODING)
            entry->encoding = value;
    }
}

static Digest code_key(uint64_t code) {
    return digest_bytes(&code, sizeof code);
}

const DwarfEntry *dwarf_read(const char *ptx, Arena *arena, size_t *count) {
    Section abbreviations = assemble(ptx, ".debug_abbrev"), info = assemble(ptx, ".debug_info");
    SCOPED(digest_map_free) DigestMap starts = {0};
    for (uint64_t code; (code = read_leb128(&abbreviations));) {
        digest_map_put(&starts, code_key(code), abbreviations.at);
        /* The tag and whether it has children, then attributes and their forms. */
        for (uint64_t first = 1; first; read_leb128(&abbreviations))
            first = read_leb128(&abbreviations);
    }
    SCOPED(memory_free) DwarfEntry *entries = NULL;
    size_t capacity = *count = 0;
    info.at = UNIT_HEADER_BYTES;
    for (int depth = 0; info.at < info.bytes.length;) {
        DwarfEntry entry = {.position = info.at, .depth = depth, .name = "", .lowered_name = "", .offset_bytes = -1};
        uint64_t code = read_leb128(&info);
        depth -= !code;
        if (!code)
            continue;
        if (!digest_map_get(&starts, code_key(code), &abbreviations.at))
            break;
        entry.tag = read_leb128(&abbreviations);
        depth += read_fixed(&abbreviations, 1) != 0;
        read_attributes(&info, &abbreviations, arena, &entry);
        ARRAY_PUSH(entries, *count, capacity, entry);
    }
    DwarfEntry *kept = arena_new(arena, *count + 1, sizeof *kept);
    if (entries)
        memcpy(kept, entries, *count * sizeof *kept);
    text_free(&abbreviations.bytes);
    text_free(&info.bytes);
    return kept;
}
