/* Runs identities.lua where the tuner's own modules can be required. */
#include <lauxlib.h>

#include "script/script.h"
#include "script/state.h"
#include "support/test.h"

DEFINE_TEST(every_rewrite_keeps_the_values) {
    Error error = {0};
    Script *script = script_open("identities.lua", "", &error);
    assert_non_null(script);
    lua_State *lua = script->state;
    bool failed = luaL_loadfile(lua, test_data("data/references/identities.lua")) ||
                  luaL_dofile(lua, test_data("data/references/naive.lua")) || lua_pcall(lua, 1, 0, 0);
    const char *message = test_format("%s", failed ? lua_tostring(lua, -1) : "");
    script_close(script);
    assert_string_equal(message, "");
}

RUN_TESTS(TEST(every_rewrite_keeps_the_values))
