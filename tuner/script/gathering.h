/* Finds and reads a kernel source with all that it includes, and gives each file one name. Includes that are not found
 * here are left for the compiler to find in the toolkit. */
#ifndef TUNEFORK_SCRIPT_GATHERING_H
#define TUNEFORK_SCRIPT_GATHERING_H

#include "base/digest.h"
#include "base/error.h"
#include "script/macros.h"

/* Where any source is looked for: the script's folder, the kernels beside that, and the shipped ones. */
enum { ROOT_COUNT = 3 };

/* Exactly one of `file` and `code` is given. */
typedef struct {
    const char *file, *code;
    const char *const *folders;      /* relative ones start at the script's folder */
    const char *const *pre_includes; /* files to include before the first line */
    const char *const *links;        /* sources to compile apart; they become the files after the first */
    const char *const *defines;      /* "NAME=VALUE"; they matter only to an #include of a macro */
    size_t folder_count, pre_include_count, link_count, define_count;
    bool is_shipped; /* a file beside the script cannot stand in for a shipped one */
} SourceRequest;

/* How an identifier appears outside comments and literals. It is declared where a type's name comes just before it. */
typedef enum { USAGE_ABSENT, USAGE_MENTIONED, USAGE_DECLARED } Usage;

typedef struct {
    const char *name, *path, *text;
    bool in_library;
} Gathered;

typedef struct {
    Gathered includer;
    const char *operand;
} MacroInclude;

/* One source being read. `files` is also the list of work: each entry is scanned in turn and may add more. */
typedef struct {
    Arena *arena;
    const char *toolkit;
    const char **folders; /* the request's, then the roots */
    size_t folder_count;
    DigestMap by_path, by_name;
    Gathered *files;
    size_t file_count, file_capacity, scanned_count, total_bytes;
    Macros macros;
    MacroInclude *macro_includes;
    size_t macro_include_count, macro_include_capacity;
    Digest *identifiers;
    size_t identifier_count, identifier_capacity;
    DigestMap usages;
} Gathering;

/* `gathering` is zeroed but for `arena` and `toolkit`. */
bool gathering_read(Gathering *gathering, const char *const *roots, const SourceRequest *request, Error *error);
void gathering_free(Gathering *gathering);

#endif
