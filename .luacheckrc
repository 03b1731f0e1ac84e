-- Scripts run without io, os, debug and load, and with the globals of docs/lua.md.
stds.sandbox = {
  read_globals = {
    "_VERSION", "assert", "error", "getmetatable", "ipairs", "math", "next", "pairs", "pcall", "print", "rawequal",
    "rawget", "rawlen", "rawset", "require", "select", "setmetatable", "string", "table", "tonumber", "tostring",
    "type", "utf8", "xpcall",
  },
}
stds.tunefork = {
  read_globals = {
    "task", "stage", "ref", "auto", "graph", "reject", "ceil_div", "round_up",
    "input", "output", "inout", "scratch",
    "normal", "uniform", "integers", "constant", "values", "npy", "safetensors", "binary", "variant", "has_source",
    "launch", "fill", "copy", "once", "tensor_map", "nullptr", "reinterpret", "pointers",
    "f32", "f64", "f16", "bf16", "i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64", "bool", "f8e4m3", "f8e5m2",
  },
}

std = "sandbox+tunefork"
max_line_length = 120
codes = true
exclude_files = { "build*/", ".deps/" }

-- The trusted code that implements those globals has the whole language.
files["tuner"] = { std = "lua54+tunefork" }
files["references"] = { std = "lua54+tunefork" }
