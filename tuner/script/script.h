/* The Lua state of one script, and the only ways into it. Every entry is protected and runs under the time and
 * memory limits, so a script can fail but cannot hang or crash the tuner. */
#ifndef TUNEFORK_SCRIPT_SCRIPT_H
#define TUNEFORK_SCRIPT_SCRIPT_H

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
    size_t used_bytes;
    size_t refused_bytes; /* of the block that this entry was last refused, unless it got it after all */
    bool has_stored_values;
    int host_reference;
    /* What a native function holds while Lua may jump over it; released by the next use, or with the script. */
    Text held_text;
    cJSON *held_json;
} Script;

/* Reads no more than the API: host.load runs the script. `text` stands in for the file's content unless NULL. */
Script *script_open(const char *path, const char *text, Error *error);
void script_close(Script *script);

/* Calls a function of api/host.lua. Takes over `request`; the caller deletes the reply. */
cJSON *script_call(Script *script, const char *function, cJSON *request, Error *error);
/* Asks one of host.tests about its parameters' values. */
bool script_test(Script *script, int instance, int test, const Value *const *values, size_t count, bool *allowed,
                 Error *error);

/* For the files that implement the above. */
Script *script_of(lua_State *state);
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
