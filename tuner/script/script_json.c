/* Values crossing between Lua and JSON. Objects get their fields in key order. */
#include <lauxlib.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "script/state.h"

/* The API's replies nest half as deep; this stops a table that contains itself. */
enum { DEPTH_LIMIT = 16 };

void script_push_number(lua_State *state, double number) {
    if (number == trunc(number) && fabs(number) <= 0x1p53)
        lua_pushinteger(state, (lua_Integer)number);
    else
        lua_pushnumber(state, number);
}

void script_push_json(lua_State *state, const cJSON *json) {
    luaL_checkstack(state, 3, NULL);
    if (cJSON_IsString(json)) {
        lua_pushstring(state, json->valuestring);
    } else if (cJSON_IsNumber(json)) {
        script_push_number(state, json->valuedouble);
    } else if (cJSON_IsArray(json) || cJSON_IsObject(json)) {
        lua_newtable(state);
        lua_Integer position = 0;
        JSON_EACH (item, json) {
            script_push_json(state, item);
            if (cJSON_IsObject(json))
                lua_setfield(state, -2, item->string);
            else
                lua_rawseti(state, -2, ++position);
        }
    } else {
        lua_pushboolean(state, cJSON_IsTrue(json));
    }
}

static int compare_keys(const void *left, const void *right) {
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

/* Makes no Lua call that can raise an error, so that nothing half-built is lost. What JSON cannot hold is null. */
static cJSON *to_json(lua_State *state, int index, int depth) {
    int type = lua_type(state, index);
    if (type == LUA_TSTRING)
        return cJSON_CreateString(lua_tostring(state, index));
    if (type == LUA_TNUMBER)
        return cJSON_CreateNumber(lua_tonumber(state, index));
    if (type == LUA_TBOOLEAN)
        return cJSON_CreateBool(lua_toboolean(state, index));
    if (type != LUA_TTABLE || depth > DEPTH_LIMIT || !lua_checkstack(state, 3))
        return cJSON_CreateNull();
    index = lua_absindex(state, index);
    lua_Integer length = (lua_Integer)lua_rawlen(state, index);
    if (length > 0) {
        cJSON *array = cJSON_CreateArray();
        for (lua_Integer i = 1; i <= length; i++) {
            lua_rawgeti(state, index, i);
            json_push(array, to_json(state, -1, depth + 1));
            lua_pop(state, 1);
        }
        return array;
    }
    struct Field {
        const char *key;
        cJSON *value;
    } *fields = NULL;
    size_t count = 0, capacity = 0;
    for (lua_pushnil(state); lua_next(state, index); lua_pop(state, 1))
        if (lua_type(state, -2) == LUA_TSTRING)
            ARRAY_PUSH(fields, count, capacity, (struct Field){lua_tostring(state, -2), to_json(state, -1, depth + 1)});
    if (!count)
        return cJSON_CreateArray();
    qsort(fields, count, sizeof *fields, compare_keys);
    cJSON *object = cJSON_CreateObject();
    for (size_t i = 0; i < count; i++)
        cJSON_AddItemToObject(object, fields[i].key, fields[i].value);
    free(fields);
    return object;
}

cJSON *script_hold_json(lua_State *state, int index) {
    Script *script = script_of(state);
    cJSON_Delete(script->held_json);
    script->held_json = to_json(state, index, 0);
    return script->held_json;
}
