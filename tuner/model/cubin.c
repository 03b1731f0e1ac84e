#include "model/cubin.h"

#include <elf.h>
#include <string.h>

#include "base/text.h"

typedef struct {
    const char *bytes;
    size_t length;
    Elf64_Ehdr header;
    const char *const *names;
    size_t name_count;
    Digest digest;
    bool is_unsound;
} Cubin;

static const char *bytes_at(Cubin *cubin, uint64_t offset, uint64_t length) {
    bool inside = offset <= cubin->length && length <= cubin->length - offset;
    cubin->is_unsound |= !inside;
    return inside ? cubin->bytes + offset : NULL;
}

static Elf64_Shdr section_at(Cubin *cubin, size_t index) {
    Elf64_Shdr section = {0};
    const char *bytes = bytes_at(cubin, cubin->header.e_shoff + index * sizeof section, sizeof section);
    if (bytes)
        memcpy(&section, bytes, sizeof section);
    return section;
}

static const char *string_at(Cubin *cubin, size_t table, uint32_t offset) {
    Elf64_Shdr section = section_at(cubin, table);
    const char *strings = bytes_at(cubin, section.sh_offset, section.sh_size);
    bool ends = strings && offset < section.sh_size && memchr(strings + offset, '\0', section.sh_size - offset);
    cubin->is_unsound |= !ends;
    return ends ? strings + offset : "";
}

static void add_bytes(Cubin *cubin, const void *bytes, size_t length) {
    cubin->digest = digest_join(cubin->digest, digest_bytes(bytes, length));
}

/* The driver resolves an undefined symbol, such as vprintf, by its name. */
static void add_symbols(Cubin *cubin, Elf64_Shdr table, const char *content) {
    Elf64_Sym symbol;
    for (size_t at = 0; at + sizeof symbol <= table.sh_size; at += sizeof symbol) {
        memcpy(&symbol, content + at, sizeof symbol);
        const char *name = string_at(cubin, table.sh_link, symbol.st_name);
        symbol.st_name = (uint32_t)text_find(name, cubin->names, cubin->name_count);
        add_bytes(cubin, &symbol, sizeof symbol);
        if (symbol.st_shndx == SHN_UNDEF)
            add_bytes(cubin, name, strlen(name));
    }
}

/* A function's own sections are named KIND.FUNCTION, and say in sh_info whose they are. */
static void add_section(Cubin *cubin, Elf64_Shdr section) {
    const char *name = string_at(cubin, cubin->header.e_shstrndx, section.sh_name), *last_dot = strrchr(name, '.');
    size_t kind_length = section.sh_info && last_dot && last_dot > name ? (size_t)(last_dot - name) : strlen(name);
    add_bytes(cubin, name, kind_length);
    bool is_debugging = text_starts_with(name, ".debug_") || text_starts_with(name, ".nv_debug_") ||
                        text_starts_with(name, ".rela.debug_") || text_starts_with(name, ".rela.nv_debug_");
    if (section.sh_type == SHT_STRTAB || is_debugging)
        return;
    const char *content = section.sh_type == SHT_NOBITS ? NULL : bytes_at(cubin, section.sh_offset, section.sh_size);
    if (content && section.sh_type == SHT_SYMTAB)
        add_symbols(cubin, section, content);
    else if (content)
        add_bytes(cubin, content, section.sh_size);
    section.sh_name = 0;
    section.sh_offset = 0;
    add_bytes(cubin, &section, sizeof section);
}

Digest cubin_code_digest(const char *bytes, size_t length, const char *const *names, size_t name_count) {
    Cubin cubin = {.bytes = bytes, .length = length, .names = names, .name_count = name_count};
    if (length >= sizeof cubin.header && !memcmp(bytes, ELFMAG, SELFMAG) && bytes[EI_CLASS] == ELFCLASS64)
        memcpy(&cubin.header, bytes, sizeof cubin.header);
    add_bytes(&cubin, cubin.header.e_ident, sizeof cubin.header.e_ident);
    add_bytes(&cubin, &cubin.header.e_flags, sizeof cubin.header.e_flags);
    for (size_t i = 0; i < cubin.header.e_shnum && !cubin.is_unsound; i++)
        add_section(&cubin, section_at(&cubin, i));
    if (cubin.header.e_shnum && !cubin.is_unsound)
        return cubin.digest;
    Digest whole = digest_bytes(bytes, length);
    for (size_t i = 0; i < name_count; i++)
        whole = digest_add(whole, names[i]);
    return whole;
}
