/* The entries of the DWARF in a PTX file, with the few attributes that describe data. */
#ifndef TUNEFORK_COMPILE_DWARF_H
#define TUNEFORK_COMPILE_DWARF_H

#include "base/text.h"

typedef enum {
    TAG_ARRAY = 0x01,
    TAG_CLASS = 0x02,
    TAG_ENUMERATION = 0x04,
    TAG_PARAMETER = 0x05,
    TAG_MEMBER = 0x0D,
    TAG_POINTER = 0x0F,
    TAG_REFERENCE = 0x10,
    TAG_STRUCTURE = 0x13,
    TAG_TYPEDEF = 0x16,
    TAG_UNION = 0x17,
    TAG_INHERITANCE = 0x1C,
    TAG_SUBRANGE = 0x21,
    TAG_BASE_TYPE = 0x24,
    TAG_CONST = 0x26,
    TAG_FUNCTION = 0x2E,
    TAG_VARIABLE = 0x34,
    TAG_VOLATILE = 0x35,
    TAG_RESTRICT = 0x37,
} DwarfTag;

/* Children follow their parent, one deeper. Absent numbers are 0, but for `offset_bytes`, which is then -1. */
typedef struct {
    uint64_t tag, position, type; /* `type` is another entry's position */
    int depth;
    const char *name, *lowered_name;
    int64_t bytes, bits, offset_bytes, count, encoding;
} DwarfEntry;

/* An entry with the tag 0 follows the last. What cannot be understood ends the list. */
const DwarfEntry *dwarf_read(const char *ptx, Arena *arena, size_t *count);

#endif
