/* The module "native": what the Lua API needs from C. Scripts never see it. A Lua error jumps out of these
 * functions, so across any call that can raise one they own nothing but what the Script holds for them. */
#include <lauxlib.h>
#include <stdio.h>
#include <string.h>

#include "base/cache_folder.h"
#include "base/file.h"
#include "base/install.h"
#include "script/state.h"
#include "script/watchdog.h"

/* Generated scripts with long value lists stay below a megabyte. */
#define SCRIPT_LIMIT_BYTES MEGABYTES(16)
/* The compile_commands.json of a project with ten thousand sources. */
#define DATABASE_LIMIT_BYTES MEGABYTES(64)
/* A GPU worker that replaces another reads the values again, however long the search has gone on. */
enum { VALUES_SPARED_S = 24 * 3600 };

static int raise_error(lua_State *state, const Error *error) {
    lua_pushstring(state, error->message);
    return lua_error(state);
}

static Text *cleared_text(lua_State *state) {
    Text *text = &script_of(state)->held_text;
    text->length = 0;
    text_add(text, "");
    return text;
}

/* The strings of the list at `index`, in memory that Lua owns. */
static const char **strings_at(lua_State *state, int index, size_t *count) {
    *count = (size_t)lua_rawlen(state, index);
    const char **strings = lua_newuserdatauv(state, *count * sizeof *strings, 0);
    for (size_t i = 0; i < *count; i++) {
        lua_rawgeti(state, index, (lua_Integer)i + 1);
        strings[i] = lua_type(state, -1) == LUA_TSTRING ? lua_tostring(state, -1) : "";
        lua_pop(state, 1);
    }
    return strings;
}

static int call_upvalue(lua_State *state) {
    lua_pushvalue(state, lua_upvalueindex(1));
    lua_insert(state, 1);
    lua_call(state, lua_gettop(state) - 1, LUA_MULTRET);
    return lua_gettop(state);
}

/* anchored(f): f as a C function, which a tail call cannot make the caller's frame vanish into. */
static int anchored(lua_State *state) {
    lua_settop(state, 1);
    lua_pushcclosure(state, call_upvalue, 1);
    return 1;
}

/* defined_at(f): "file:line: ", or nothing for a function that is not a script's. */
static int defined_at(lua_State *state) {
    lua_Debug facts;
    luaL_checktype(state, 1, LUA_TFUNCTION);
    lua_settop(state, 1);
    lua_pushvalue(state, 1);
    lua_getinfo(state, ">S", &facts);
    if (facts.source[0] == '@')
        lua_pushfstring(state, "%s:%d: ", facts.source + 1, facts.linedefined);
    else
        lua_pushliteral(state, "");
    return 1;
}

static int argument_names(lua_State *state) {
    luaL_checktype(state, 1, LUA_TFUNCTION);
    lua_newtable(state);
    for (int i = 1;; i++) {
        lua_pushvalue(state, 1);
        const char *name = lua_getlocal(state, NULL, i);
        lua_pop(state, 1);
        if (!name)
            return 1;
        lua_pushstring(state, name);
        lua_rawseti(state, -2, i);
    }
}

static int suggestion(lua_State *state) {
    size_t count = 0;
    const char **names = strings_at(state, 2, &count);
    lua_pushstring(state, label_suggestion(luaL_checkstring(state, 1), names, count).text);
    return 1;
}

static int number_text(lua_State *state) {
    Text *text = cleared_text(state);
    text_add_number(text, luaL_checknumber(state, 1));
    lua_pushstring(state, text->data);
    return 1;
}

static int json(lua_State *state) {
    Text *text = cleared_text(state);
    json_print(text, script_hold_json(state, 1), JSON_COMPACT);
    lua_pushstring(state, text->data);
    return 1;
}

static int text_digest(lua_State *state) {
    lua_pushstring(state, digest_text(digest_add((Digest){0}, luaL_checkstring(state, 1))).text);
    return 1;
}

static int print(lua_State *state) {
    fprintf(stderr, "%s\n", luaL_checkstring(state, 1));
    return 0;
}

/* Pushes { name, digest, has_macro_include }. */
static int push_source(lua_State *state, const Source *loaded) {
    lua_createtable(state, 0, 3);
    lua_pushstring(state, loaded->name);
    lua_setfield(state, -2, "name");
    lua_pushstring(state, digest_text(loaded->digest).text);
    lua_setfield(state, -2, "digest");
    lua_pushboolean(state, loaded->has_macro_include);
    lua_setfield(state, -2, "has_macro_include");
    return 1;
}

/* source(file, code, include_folders, pre_includes, links, defines, is_shipped) */
static int source(lua_State *state) {
    lua_settop(state, 7);
    SourceRequest request = {
        .file = lua_tostring(state, 1), .code = lua_tostring(state, 2), .is_shipped = lua_toboolean(state, 7)};
    request.folders = strings_at(state, 3, &request.folder_count);
    request.pre_includes = strings_at(state, 4, &request.pre_include_count);
    request.links = strings_at(state, 5, &request.link_count);
    request.defines = strings_at(state, 6, &request.define_count);
    Error error;
    const Source *loaded = sources_load(script_of(state)->sources, &request, &error);
    return loaded ? push_source(state, loaded) : raise_error(state, &error);
}

static Digest digest_at(lua_State *state, int index) {
    Digest digest = {0};
    digest_parse(luaL_checkstring(state, index), &digest);
    return digest;
}

/* macro_for(digest, parameter, is_number): the name of the macro that gives the source that parameter, if any. */
static int macro_for(lua_State *state) {
    const char *name = luaL_checkstring(state, 2);
    Reach reach = sources_reach(script_of(state)->sources, digest_at(state, 1), name, lua_toboolean(state, 3));
    if (reach != REACH_NONE)
        lua_pushfstring(state, "%s%s", reach == REACH_RENAMED ? SOURCES_RENAMING_PREFIX : "", name);
    return reach != REACH_NONE;
}

/* renamed(digest, parameters): the source for those whose macros have other names. */
static int renamed(lua_State *state) {
    size_t count = 0;
    const char **names = strings_at(state, 2, &count);
    return push_source(state, sources_rename(script_of(state)->sources, digest_at(state, 1), names, count));
}

/* resolve(path): from the script's folder, with links resolved; nil where there is no such file. */
static int resolve(lua_State *state) {
    Script *script = script_of(state);
    lua_pushstring(state,
                   path_resolve(&script->arena, path_join(&script->arena, script->folder, luaL_checkstring(state, 1))));
    return 1;
}

/* read_build_file(path): its text. What a plan takes from it is in the plan's key, so it is not in the script's. */
static int read_build_file(lua_State *state) {
    Text *text = cleared_text(state);
    Error error;
    if (!file_read_text(luaL_checkstring(state, 1), DATABASE_LIMIT_BYTES, text, &error))
        return raise_error(state, &error);
    lua_pushstring(state, text->data);
    return 1;
}

/* place(): "file:line: " of the script's line that is running, or nothing. */
static int place(lua_State *state) {
    lua_Debug frame;
    for (int level = 1; lua_getstack(state, level, &frame); level++) {
        lua_getinfo(state, "Sl", &frame);
        if (frame.source[0] == '@' && frame.currentline > 0) {
            lua_pushfstring(state, "%s:%d: ", path_name(frame.source + 1), frame.currentline);
            return 1;
        }
    }
    return 0;
}

static int has_source(lua_State *state) {
    lua_pushboolean(state, sources_has_file(script_of(state)->sources, luaL_checkstring(state, 1)));
    return 1;
}

/* usage(digest, identifier): "absent", "mentioned" or "declared". */
static int usage(lua_State *state) {
    static const char *const names[] = {"absent", "mentioned", "declared"};
    lua_pushstring(state,
                   names[sources_usage(script_of(state)->sources, digest_at(state, 1), luaL_checkstring(state, 2))]);
    return 1;
}

/* store(bytes): the path and digest of a file in the cache that holds them. Only a GPU worker reads it and would name
 * a failure, so commands that need no GPU work with a read-only cache. */
static int store(lua_State *state) {
    size_t length = 0;
    const char *bytes = luaL_checklstring(state, 1, &length);
    Script *script = script_of(state);
    DigestText digest = digest_text(digest_bytes(bytes, length));
    const char *folder = path_join(&script->arena, install_cache(&script->arena), "values");
    const char *path = path_join(&script->arena, folder, digest.text);
    Error error;
    if (!cache_folder_claim(&error))
        return raise_error(state, &error);
    file_replace(path, bytes, length, FILE_DISPOSABLE, &error);
    if (!script->has_stored_values)
        cache_folder_trim(folder, CACHE_LIMIT_BYTES, VALUES_SPARED_S);
    script->has_stored_values = true;
    lua_pushstring(state, path);
    lua_pushstring(state, digest.text);
    return 2;
}

/* object(metatable): a value that is neither a number nor a table. */
static int object(lua_State *state) {
    lua_newuserdatauv(state, 0, 0);
    lua_pushvalue(state, 1);
    lua_setmetatable(state, -2);
    return 1;
}

typedef struct {
    const char *rest;
    int line;
} Reading;

/* A line at a time, so that it is known how far the parser got. */
static const char *read_line(lua_State *state, void *context, size_t *length) {
    (void)state;
    Reading *reading = context;
    const char *start = reading->rest, *end = strchrnul(start, '\n');
    reading->rest = end + (*end == '\n');
    reading->line += *start != '\0';
    *length = (size_t)(reading->rest - start);
    return start;
}

/* Pushes the script at `path` as a function whose globals are the table at `globals`. A function after that table
 * rewrites the text first. */
static int push_chunk(lua_State *state, const char *path, const char *given_text, int globals) {
    Script *script = script_of(state);
    Text *text = cleared_text(state);
    Error error;
    if (given_text)
        text_add(text, given_text);
    else if (!file_read_text(path, SCRIPT_LIMIT_BYTES, text, &error))
        return raise_error(state, &error);
    script->digest = digest_add(script->digest, text->data);
    /* A "#!" line is skipped, as the lua program does. */
    const char *start = text->data[0] == '#' ? strchrnul(text->data, '\n') : text->data;
    if (lua_isfunction(state, globals + 1)) {
        lua_pushvalue(state, globals + 1);
        lua_pushstring(state, start);
        lua_call(state, 1, 1);
        start = luaL_checkstring(state, -1);
    }
    Reading reading = {.rest = start};
    int status = lua_load(state, read_line, &reading, lua_pushfstring(state, "@%s", path), "t");
    /* The parser's only other failure is to run out of levels. */
    if (status != LUA_OK && status != LUA_ERRSYNTAX && status != LUA_ERRMEM)
        lua_pushfstring(state,
                        "%s:%d: tables, blocks or expressions are nested too deep; the limit is about 190 levels", path,
                        reading.line);
    if (status != LUA_OK)
        return lua_error(state);
    lua_pushvalue(state, globals);
    lua_setupvalue(state, -2, 1);
    return 1;
}

/* load_main(globals, rewrite) */
static int load_main(lua_State *state) {
    return push_chunk(state, script_of(state)->path, script_of(state)->text, 1);
}

/* load_module(file, globals, rewrite, only_shipped) */
static int load_module(lua_State *state) {
    Script *script = script_of(state);
    const char *file = luaL_checkstring(state, 1);
    const char *folders[] = {script->folder, install_data(&script->arena, "search_spaces")};
    for (size_t i = lua_toboolean(state, 4) ? 1 : 0; i < COUNT_OF(folders); i++) {
        const char *path = path_join(&script->arena, folders[i], file);
        if (file_exists(path))
            return push_chunk(state, path, NULL, 2);
    }
    lua_pushfstring(state, "cannot find %s in %s or among the shipped scripts; only Lua scripts can be required", file,
                    script->folder);
    return lua_error(state);
}

/* read_text(path): a file that shapes the script as its own text does. */
static int read_text(lua_State *state) {
    Script *script = script_of(state);
    const char *path = path_join(&script->arena, script->folder, luaL_checkstring(state, 1));
    Text *text = cleared_text(state);
    Error error;
    if (!file_read_text(path, SCRIPT_LIMIT_BYTES, text, &error))
        return raise_error(state, &error);
    script->digest = digest_add(script->digest, text->data);
    lua_pushstring(state, text->data);
    return 1;
}

/* scale_limits(factor): from the next call on, the script has at least that many times the usual time and memory. */
static int scale_limits(lua_State *state) {
    Script *script = script_of(state);
    int factor = (int)luaL_checkinteger(state, 1);
    script->limit_scale = factor > script->limit_scale ? factor : script->limit_scale;
    /* Writing a large graph's kernels makes little but garbage, and every collection goes through the whole graph. */
    if (factor > 1)
        lua_gc(state, LUA_GCINC, 400, 0, 0);
    return 0;
}

void script_push_natives(lua_State *state) {
    static const luaL_Reg functions[] = {
        {"anchored", anchored},
        {"argument_names", argument_names},
        {"defined_at", defined_at},
        {"digest", text_digest},
        {"enforce_limits", watchdog_enforce},
        {"has_source", has_source},
        {"json", json},
        {"load_main", load_main},
        {"load_module", load_module},
        {"macro_for", macro_for},
        {"number_text", number_text},
        {"object", object},
        {"place", place},
        {"print", print},
        {"read_build_file", read_build_file},
        {"read_text", read_text},
        {"renamed", renamed},
        {"resolve", resolve},
        {"scale_limits", scale_limits},
        {"source", source},
        {"store", store},
        {"suggestion", suggestion},
        {"usage", usage},
        {NULL, NULL},
    };
    lua_newtable(state);
    luaL_setfuncs(state, functions, 0);
    script_add_file_natives(state);
}
