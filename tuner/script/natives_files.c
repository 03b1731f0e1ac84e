/* The part of the module "native" that reads data files. Relative paths start at the script's folder. As in natives.c,
 * nothing is owned across a call that can raise a Lua error. */
#include <errno.h>
#include <fcntl.h>
#include <lauxlib.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "model/element.h"
#include "script/state.h"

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
    if (width == 1)
        memcpy(&bits, element, 1);
    else if (width == 2)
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
    luaL_argcheck(state, (width == 1 || width == 2 || width == 4 || width == 8) && range.count <= bytes_left(range), 4,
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

static long double element_value(const char *element, ElementType type, size_t width) {
    union {
        uint64_t bits;
        double real;
    } word = {0};
    for (size_t i = 0; i < width; i++)
        word.bits |= (uint64_t)(unsigned char)element[i] << 8 * i;
    uint64_t sign = (uint64_t)1 << (8 * width - 1);
    if (type == ELEMENT_F64)
        return word.real;
    return element_range(type).lowest < 0 ? (long double)(int64_t)((word.bits ^ sign) - sign) : (long double)word.bits;
}

/* find_outside(path, offset, count, type, scale, low, limit): the index of the first element in that range, of an
 * integer type or "f64", that when scaled is not at least `low` and below `limit`, and its value as text; nothing if
 * there is none. */
static int find_outside(lua_State *state) {
    Range range = range_of(state);
    int type = text_find(luaL_checkstring(state, 4), element_names, ELEMENT_TYPE_COUNT);
    long double scale = luaL_checknumber(state, 5), low = luaL_checknumber(state, 6),
                limit = luaL_checknumber(state, 7);
    size_t width = type < 0 ? 0 : (size_t)element_bytes((ElementType)type), at = 0;
    if (!width || range.count > bytes_left(range))
        return luaL_argerror(state, 4, "no such elements");
    long double value = 0;
    char *start = map_range(state, range);
    for (; at + width <= range.count; at += width) {
        value = element_value(start + range.offset + at, (ElementType)type, width);
        if (value * scale < low || value * scale >= limit)
            break;
    }
    munmap(start, range.offset + range.count);
    char text[32];
    snprintf(text, sizeof text, "%.*Lg", type == ELEMENT_F64 ? 15 : 20, value);
    lua_pushinteger(state, (lua_Integer)(at / width));
    lua_pushstring(state, text);
    return at + width <= range.count ? 2 : 0;
}

/* list_folder(path): the names in it, sorted; nothing unless it is a folder. */
static int list_folder(lua_State *state) {
    Script *script = script_of(state);
    const char *path = path_join(&script->arena, script->folder, luaL_checkstring(state, 1));
    size_t count = 0;
    char **names = file_list(&script->arena, path, &count);
    lua_newtable(state);
    for (size_t i = 0; i < count; i++) {
        lua_pushstring(state, names[i]);
        lua_rawseti(state, -2, (lua_Integer)i + 1);
    }
    return file_is_folder(path);
}

static const char *past_blanks(const char *at) {
    return at + strspn(at, " \t\r\n");
}

/* Where the JSON key or value at `at` ends: at the colon, comma or bracket that follows it. */
static const char *json_end(const char *at) {
    bool in_string = false;
    for (size_t depth = 0; *at && (in_string || depth || !strchr(":,}]", *at)); at++) {
        if (*at == '"')
            in_string = !in_string;
        else if (in_string)
            at += *at == '\\' && at[1];
        else
            depth += (size_t)((*at == '{' || *at == '[') - (*at == '}' || *at == ']'));
    }
    return at;
}

/* json_members(path, offset, count): for the JSON object in that range, each member's name and where its value is, as
 * the offset in the file << 32 | the length; and how many there are. The values are not parsed, since the tree of a
 * checkpoint's header can be ten times its 100 MB. */
static int json_members(lua_State *state) {
    Script *script = script_of(state);
    Range range = range_of(state);
    luaL_argcheck(state, range.count && range.count <= bytes_left(range), 3, "no such bytes");
    char *start = map_range(state, range);
    text_free(&script->held_text);
    text_add_bytes(&script->held_text, start + range.offset, range.count);
    munmap(start, range.offset + range.count);
    const char *text = script->held_text.data, *at = past_blanks(text);
    lua_Integer count = 0;
    lua_newtable(state);
    for (char opener = '{'; *at == opener; opener = ',', count++) {
        const char *key = past_blanks(at + 1);
        at = json_end(key);
        cJSON_Delete(script->held_json);
        script->held_json = *key == '"' ? cJSON_ParseWithLength(key, (size_t)(at - key)) : NULL;
        if (*at != ':' || !script->held_json)
            break;
        const char *value = at + 1;
        at = json_end(value);
        lua_pushinteger(state, (lua_Integer)((range.offset + (size_t)(value - text)) << 32 | (size_t)(at - value)));
        lua_setfield(state, -2, script->held_json->valuestring);
    }
    if (*at != '}' || past_blanks(at + 1) != text + range.count) {
        lua_pushfstring(state, "it is not valid JSON at byte %I", (lua_Integer)range.offset + (at - text));
        return lua_error(state);
    }
    text_free(&script->held_text);
    lua_pushinteger(state, count);
    return 2;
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
    static const luaL_Reg functions[] = {{"digest_bytes", digest_range}, {"find_magnitude", find_magnitude},
                                         {"find_outside", find_outside}, {"json_members", json_members},
                                         {"list_folder", list_folder},   {"parse_json", parse_json},
                                         {"read_bytes", read_bytes},     {NULL, NULL}};
    luaL_setfuncs(state, functions, 0);
}
