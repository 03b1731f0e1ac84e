/* What a script's Lua state carries, for the C functions that Lua calls. */
#ifndef TUNEFORK_SCRIPT_STATE_H
#define TUNEFORK_SCRIPT_STATE_H

#include <lua.h>

#include "model/config.h"
#include "script/source.h"

typedef struct Script {
    lua_State *state;
    Arena arena;
    const char *path, *folder;
    const char *text; /* of the main file */
    Digest digest;    /* of every Lua file that shaped this script, the tuner's own included */
    Sources *sources;
    int limit_scale; /* multiplies the limits on time and memory */
    size_t used_bytes;
    size_t refused_bytes; /* of the block that this entry was last refused, unless it got it after all */
    bool has_stored_values;
    int host_reference;
    /* What a native function holds while Lua may jump over it; released by the next use, or with the script. */
    Text held_text;
    cJSON *held_json;
} Script;

static inline Script *script_of(lua_State *state) {
    void *script = NULL;
    lua_getallocf(state, &script);
    return script;
}

/* A whole number becomes an integer. */
void script_push_number(lua_State *state, double number);
void script_push_json(lua_State *state, const cJSON *json);
/* The Lua value at `index`, left in held_json. Tables with no elements become lists. */
cJSON *script_hold_json(lua_State *state, int index);
/* Pushes the module "native", which the API is built on. */
void script_push_natives(lua_State *state);
/* Adds those that read data files to the module on top of the stack. */
void script_add_file_natives(lua_State *state);

#endif
