/* The part of the module "native" that reads data files. Relative paths start at the script's folder. As in natives.c,
 * nothing is owned across a call that can raise a Lua error. */
#include <errno.h>
#include <fcntl.h>
#include <lauxlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "space/script.h"

typedef struct {
    const char *path;
    size_t offset, count, file_bytes;
} Range;

/* From the arguments (path, offset, count). The range may reach past the end of the file. */
static Range range_of(lua_State *state) {
    Script *script = script_of(state);
    Range range = {.offset = (size_t)luaL_checkinteger(state, 2), .count = (size_t)luaL_checkinteger(state, 3)};
    const char *path = path_join(&script->arena, script->folder, luaL_checkstring(state, 1));
    struct stat facts = {0};
    range.path = path_resolve(&script->arena, path);
    int cause = range.path && stat(range.path, &facts) == 0 ? 0 : errno;
    if (!S_ISREG(facts.st_mode)) {
        lua_pushfstring(state, "cannot read %s: %s", path, cause ? strerror(cause) : "not a regular file");
        lua_error(state);
    }
    range.file_bytes = (size_t)facts.st_size;
    return range;
}

/* Maps the file from its start to the range's end, which must be inside it. */
static char *map_range(lua_State *state, Range range) {
    int descriptor = open(range.path, O_RDONLY | O_CLOEXEC);
    char *start =
        descriptor < 0 ? MAP_FAILED : mmap(NULL, range.offset + range.count, PROT_READ, MAP_PRIVATE, descriptor, 0);
    int cause = errno;
    if (descriptor >= 0)
        close(descriptor);
    if (start == MAP_FAILED) {
        lua_pushfstring(state, "cannot read %s: %s", range.path, strerror(cause));
        lua_error(state);
    }
    return start;
}

static size_t bytes_left(Range range) {
    return range.offset < range.file_bytes ? range.file_bytes - range.offset : 0;
}

/* read_bytes(path, offset, count): those of the bytes that the file has, and its size. */
static int read_bytes(lua_State *state) {
    Range range = range_of(state);
    range.count = range.count < bytes_left(range) ? range.count : bytes_left(range);
    luaL_Buffer buffer;
    char *bytes = luaL_buffinitsize(state, &buffer, range.count);
    if (range.count) {
        char *start = map_range(state, range);
        memcpy(bytes, start + range.offset, range.count);
        munmap(start, range.offset + range.count);
    }
    luaL_pushresultsize(&buffer, range.count);
    lua_pushinteger(state, (lua_Integer)range.file_bytes);
    return 2;
}

/* digest_bytes(path, offset, count): the file's absolute path, and the digest of those bytes. */
static int digest_range(lua_State *state) {
    Range range = range_of(state);
    if (range.count > bytes_left(range)) {
        lua_pushfstring(state, "it is cut short: %I of %I bytes of elements are there", (lua_Integer)bytes_left(range),
                        (lua_Integer)range.count);
        return lua_error(state);
    }
    char *start = map_range(state, range);
    Digest digest = digest_bytes(start + range.offset, range.count);
    munmap(start, range.offset + range.count);
    lua_pushstring(state, range.path);
    lua_pushstring(state, digest_text(digest).text);
    return 2;
}

/* Copies of a constant size compile to plain loads. */
static uint64_t magnitude_bits(const char *element, size_t width) {
    uint64_t bits = 0;
    if (width == 2)
        memcpy(&bits, element, 2);
    else if (width == 4)
        memcpy(&bits, element, 4);
    else
        memcpy(&bits, element, 8);
    return bits & (UINT64_MAX >> (65 - 8 * width));
}

/* find_magnitude(path, offset, count, width, least): the index of the first float of `width` bytes in that range whose
 * bits without the sign are `least` or more, and those bits; nothing if there is none. */
static int find_magnitude(lua_State *state) {
    Range range = range_of(state);
    size_t width = (size_t)luaL_checkinteger(state, 4), at = 0;
    uint64_t least = (uint64_t)luaL_checkinteger(state, 5), bits = 0;
    luaL_argcheck(state, (width == 2 || width == 4 || width == 8) && range.count <= bytes_left(range), 4,
                  "no such floats");
    char *start = map_range(state, range);
    for (; at + width <= range.count; at += width) {
        bits = magnitude_bits(start + range.offset + at, width);
        if (bits >= least)
            break;
    }
    munmap(start, range.offset + range.count);
    lua_pushinteger(state, (lua_Integer)(at / width));
    lua_pushinteger(state, (lua_Integer)bits);
    return bits >= least ? 2 : 0;
}

/* parse_json(text): its value, with false for null. */
static int parse_json(lua_State *state) {
    Script *script = script_of(state);
    size_t length = 0;
    const char *text = luaL_checklstring(state, 1, &length);
    Error error;
    cJSON_Delete(script->held_json);
    script->held_json = json_parse(text, length, &error);
    if (!script->held_json) {
        lua_pushstring(state, error.message);
        return lua_error(state);
    }
    script_push_json(state, script->held_json);
    return 1;
}

void script_add_file_natives(lua_State *state) {
    static const luaL_Reg functions[] = {{"digest_bytes", digest_range},
                                         {"find_magnitude", find_magnitude},
                                         {"parse_json", parse_json},
                                         {"read_bytes", read_bytes},
                                         {NULL, NULL}};
    luaL_setfuncs(state, functions, 0);
}
