#include "script/script.h"

#include <lauxlib.h>
#include <lualib.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/install.h"
#include "script/watchdog.h"

/* A script for a whole network holds a few megabytes. */
#define MEMORY_LIMIT_BYTES MEGABYTES(256)
/* The API's own chunks are named so; a script's start with '@'. */
#define API_CHUNK_PREFIX "tunefork:"

static void *allocate(void *context, void *block, size_t old_bytes, size_t new_bytes) {
    Script *script = context;
    size_t others_bytes = script->used_bytes - (block ? old_bytes : 0);
    void *resized = NULL;
    if (new_bytes == 0)
        free(block);
    else if (new_bytes <= MEMORY_LIMIT_BYTES * (size_t)script->limit_scale - others_bytes)
        resized = realloc(block, new_bytes);
    if (resized || new_bytes == 0)
        script->used_bytes = others_bytes + new_bytes;
    if (new_bytes && (!resized || new_bytes == script->refused_bytes))
        script->refused_bytes = resized ? 0 : new_bytes;
    return resized;
}

/* Whether the first line has a "file:line: " that is a script's. */
static bool names_a_place(const char *message) {
    if (text_starts_with(message, API_CHUNK_PREFIX))
        return false;
    for (const char *at = message; *at && *at != '\n'; at++) {
        size_t digits = *at == ':' ? strspn(at + 1, "0123456789") : 0;
        if (digits && text_starts_with(at + 1 + digits, ": "))
            return true;
    }
    return false;
}

/* The message handler: names the script's innermost line. */
static int add_place(lua_State *state) {
    const char *message =
        lua_isstring(state, 1) ? lua_tostring(state, 1) : "the script raised an error that is not text";
    lua_Debug frame;
    for (int level = 1; !names_a_place(message) && lua_getstack(state, level, &frame); level++) {
        lua_getinfo(state, "Sl", &frame);
        if (frame.source[0] == '@' && frame.currentline > 0) {
            lua_pushfstring(state, "%s:%d: %s", frame.source + 1, frame.currentline, message);
            return 1;
        }
    }
    lua_pushstring(state, message);
    return 1;
}

static bool enter(Script *script, lua_CFunction entry, void *context, Error *error) {
    lua_State *state = script->state;
    lua_pushcfunction(state, add_place);
    lua_pushcfunction(state, entry);
    lua_pushlightuserdata(state, context);
    script->refused_bytes = 0;
    watchdog_enter(state, script->path, script->limit_scale);
    int status = lua_pcall(state, 1, 0, 1);
    watchdog_leave();
    const char *message = status == LUA_OK ? "" : lua_tostring(state, -1);
    if (status == LUA_ERRMEM || (status != LUA_OK && script->refused_bytes))
        error_format(error, STATUS_BAD_INPUT, "%s: the script needs more than the limit of %s of memory", script->path,
                     label_bytes(MEMORY_LIMIT_BYTES * (size_t)script->limit_scale).text);
    else if (status != LUA_OK)
        error_format(error, STATUS_BAD_INPUT, "%s", message ? message : "the script failed");
    lua_settop(state, 0);
    return status == LUA_OK;
}

/* `require` for the API's own modules, which are built into the program. */
static int require_embedded(lua_State *state) {
    const char *name = luaL_checkstring(state, 1);
    if (lua_getfield(state, lua_upvalueindex(1), name) != LUA_TNIL)
        return 1;
    const char *file = lua_pushfstring(state, "%s.lua", luaL_gsub(state, name, ".", "/"));
    const char *text = install_embedded(file);
    if (!text)
        return luaL_error(state, "%s is not built in", file);
    script_of(state)->digest = digest_add(script_of(state)->digest, text);
    if (luaL_loadbufferx(state, text, strlen(text), lua_pushfstring(state, "=" API_CHUNK_PREFIX "%s", file), "t"))
        return lua_error(state);
    lua_call(state, 0, 1);
    lua_pushvalue(state, -1);
    lua_setfield(state, lua_upvalueindex(1), name);
    return 1;
}

static int load_api(lua_State *state) {
    static const luaL_Reg libraries[] = {{LUA_GNAME, luaopen_base},
                                         {LUA_MATHLIBNAME, luaopen_math},
                                         {LUA_STRLIBNAME, luaopen_string},
                                         {LUA_TABLIBNAME, luaopen_table},
                                         {LUA_UTF8LIBNAME, luaopen_utf8}};
    for (size_t i = 0; i < COUNT_OF(libraries); i++)
        luaL_requiref(state, libraries[i].name, libraries[i].func, true);
    lua_newtable(state);
    script_push_natives(state);
    lua_setfield(state, -2, "native");
    lua_pushcclosure(state, require_embedded, 1);
    lua_pushvalue(state, -1);
    lua_setglobal(state, "require");
    lua_pushliteral(state, "tuner.script.api.host");
    lua_call(state, 1, 1);
    script_of(state)->host_reference = luaL_ref(state, LUA_REGISTRYINDEX);
    return 0;
}

Script *script_open(const char *path, const char *text, Error *error) {
    Script *script = memory_new(1, sizeof *script);
    script->path = arena_string(&script->arena, path);
    script->folder = path_folder(&script->arena, path);
    script->text = text ? arena_string(&script->arena, text) : NULL;
    script->sources = sources_create(script->folder);
    script->limit_scale = 1;
    script->state = lua_newstate(allocate, script);
    watchdog_start();
    if (script->state ? enter(script, load_api, NULL, error) : error_set(error, STATUS_ENVIRONMENT, "cannot start Lua"))
        return script;
    script_close(script);
    return NULL;
}

void script_close(Script *script) {
    if (!script)
        return;
    /* Closing runs the script's finalizers. */
    watchdog_enter(script->state, script->path, script->limit_scale);
    if (script->state)
        lua_close(script->state);
    watchdog_leave();
    watchdog_stop();
    sources_free(script->sources);
    text_free(&script->held_text);
    cJSON_Delete(script->held_json);
    arena_free(&script->arena);
    free(script);
}

typedef struct {
    const char *function;
    const cJSON *request;
} HostCall;

static int call_host(lua_State *state) {
    const HostCall *call = lua_touserdata(state, 1);
    lua_rawgeti(state, LUA_REGISTRYINDEX, script_of(state)->host_reference);
    lua_getfield(state, -1, call->function);
    script_push_json(state, call->request);
    lua_call(state, 1, 1);
    script_hold_json(state, -1);
    return 0;
}

cJSON *script_call(Script *script, const char *function, cJSON *request, Error *error) {
    cJSON *reply = NULL;
    if (enter(script, call_host, &(HostCall){function, request}, error)) {
        reply = script->held_json;
        script->held_json = NULL;
    }
    cJSON_Delete(request);
    return reply;
}

typedef struct {
    int instance, test;
    const Value *const *values;
    size_t count;
    bool allowed;
} TestCall;

static int call_test(lua_State *state) {
    TestCall *call = lua_touserdata(state, 1);
    luaL_checkstack(state, CONFIG_MAX_PARAMETERS + 4, NULL);
    lua_rawgeti(state, LUA_REGISTRYINDEX, script_of(state)->host_reference);
    lua_getfield(state, -1, "tests");
    lua_rawgeti(state, -1, call->instance);
    lua_rawgeti(state, -1, call->test);
    for (size_t i = 0; i < call->count; i++) {
        const Value *value = call->values[i];
        if (value->kind == VALUE_STRING)
            lua_pushstring(state, value->string);
        else if (value->kind == VALUE_BOOLEAN)
            lua_pushboolean(state, value->number != 0);
        else
            script_push_number(state, value->number);
    }
    lua_call(state, (int)call->count, 1);
    call->allowed = lua_toboolean(state, -1);
    return 0;
}

bool script_test(Script *script, int instance, int test, const Value *const *values, size_t count, bool *allowed,
                 Error *error) {
    TestCall call = {instance, test, values, count, false};
    bool done = enter(script, call_test, &call, error);
    *allowed = call.allowed;
    return done;
}
