-- A launch's options and include paths: its own, and those of its source in a compile_commands.json.
local check = require "tuner.base.check"
local native = require "native"

-- The options that take a folder, a file or a macro, as "-XVALUE", "-X=VALUE" or "-X VALUE" in one word or two.
local VALUED_OPTIONS = { { "-I", "folders" }, { "--include-path", "folders" }, { "-isystem", "system_folders" },
                         { "--system-include", "system_folders" }, { "-include", "pre_includes" },
                         { "--pre-include", "pre_includes" }, { "-D", "macros" }, { "--define-macro", "macros" } }
-- What else is taken from a build's command, by name without dashes: true where a value follows.
local DEVICE_OPTIONS = {
  std = true, ftz = true, ["prec-div"] = true, ["prec-sqrt"] = true, fmad = true, maxrregcount = true, rdc = true,
  ["relocatable-device-code"] = true, Xptxas = true, ["ptxas-options"] = true, ["diag-suppress"] = true, U = true,
  use_fast_math = false, restrict = false, ["extra-device-vectorization"] = false, dc = false, ["device-c"] = false,
  ["expt-relaxed-constexpr"] = false, ["expt-extended-lambda"] = false, ["extended-lambda"] = false,
}
local FOR_OTHER_TOOLS = { Xcompiler = true, ["compiler-options"] = true, Xcudafe = true, Xlinker = true,
                          Xfatbin = true }
local MAX_OPTION_FILES = 64

local compile_options = {}

---@class SourceRequest
---@field file string?
---@field code string?
---@field folders string[]
---@field pre_includes string[]
---@field links string[]
---@field is_shipped boolean?
---@field macros string[] what the options define

---@param option string
---@return string?, string? the list of a SourceRequest that it adds to, and its value
local function valued_option(option)
  for _, known in ipairs(VALUED_OPTIONS) do
    if option:sub(1, #known[1]) == known[1] then
      return known[2], option:match("^[= ]*(.*)", #known[1] + 1)
    end
  end
end

-- As a POSIX shell divides a command.
---@param command string
---@return string[]
local function split_command(command)
  local words, word, quote, escaped = {}, nil, nil, false
  for character in command:gmatch(".") do
    if escaped then
      word, escaped = (word or "") .. (quote and not character:find('["\\$`]') and "\\" or "") .. character, false
    elseif character == "\\" and quote ~= "'" then
      escaped = true
    elseif character == quote or not quote and character:find("['\"]") then
      word, quote = word or "", not quote and character or nil
    elseif not quote and character:find("%s") then
      words[#words + 1], word = word, nil
    else
      word = (word or "") .. character
    end
  end
  words[#words + 1] = word
  return words
end

---@param folder string
---@param path string
---@return string
local function join(folder, path)
  return path:find("^/") and path or folder .. "/" .. path
end

-- The words that concern device code, each with its value, and with paths that start at the command's folder.
---@param words string[]
---@param folder string
---@return string[]
local function device_options(words, folder)
  local kept, files = {}, 0
  while words[1] do
    local word = table.remove(words, 1)
    local list, value = valued_option(word)
    local dashes, name, given = word:match("^(%-%-?)([^=]*)=?(.*)")
    if word:find("^%-U.") then
      kept[#kept + 1] = word
    elseif list and value then
      value = value == "" and table.remove(words, 1) or value
      local flag = ({ folders = "-I", system_folders = "-isystem=", pre_includes = "--pre-include=" })[list]
      local is_path = flag and (list ~= "pre_includes" or native.resolve(join(folder, value)))
      kept[#kept + 1] = (flag or "-D") .. (is_path and join(folder, value) or value)
    elseif (name == "options-file" or name == "optf") and files < MAX_OPTION_FILES then
      local path = join(folder, given == "" and table.remove(words, 1) or given)
      local more = split_command(native.read_build_file(path))
      words, files = table.move(words, 1, #words, #more + 1, more), files + 1
    elseif DEVICE_OPTIONS[name] then
      kept[#kept + 1] = ("%s%s=%s"):format(dashes, name, given == "" and table.remove(words, 1) or given)
    elseif DEVICE_OPTIONS[name] == false then
      kept[#kept + 1] = word
    elseif FOR_OTHER_TOOLS[name] and given == "" then
      table.remove(words, 1)
    end
  end
  return kept
end

-- A header has no entry of its own, so it takes that of the CUDA source that is nearest to it.
---@param database string its path
---@param file string?
---@return string[]
local function read_database(database, file)
  local path = native.resolve(database) or check.fail("cannot find %s", database)
  local wanted, best, best_shared = file and native.resolve(file) or "", nil, -1
  for _, entry in ipairs(check.list(native.parse_json(native.read_build_file(path)), database)) do
    if type(entry) ~= "table" or type(entry.file) ~= "string" or type(entry.directory) ~= "string" then
      check.fail("each entry of %s must have a `directory` and a `file`", database)
    end
    entry.directory = join(path:match("(.*)/"), entry.directory)
    local found, shared = native.resolve(join(entry.directory, entry.file)) or "", 0
    while shared < #found and found:byte(shared + 1) == wanted:byte(shared + 1) do
      shared = shared + 1
    end
    shared = found == wanted and found ~= "" and math.maxinteger or found:find("%.cu$") and shared or -1
    if shared > best_shared then
      best, best_shared = entry, shared
    end
  end
  best = best or check.fail("%s has no command for %s, nor for any .cu file", database, file or "this code")
  return device_options(best.arguments and check.strings(best.arguments, "arguments") or
                        split_command(check.type(best.command, "string", "an entry's command")), best.directory)
end

---@type table<string, string[]>
local from_databases = {}

-- Those of the database, and then the launch's own.
---@param fields table a launch's
---@return string[]
function compile_options.all(fields)
  local own, database = check.strings(fields.options, "options"), fields.compile_commands
  if not check.optional(database, "string", "compile_commands") then
    return own
  end
  local key, all, overridden = database .. "\0" .. (fields.source or ""), {}, {}
  from_databases[key] = from_databases[key] or read_database(database, fields.source)
  for _, option in ipairs(own) do
    overridden[option:match("^%-*([^=]*)")] = true
  end
  for _, option in ipairs(from_databases[key]) do
    local name = option:match("^%-*([^=]*)")
    all[#all + 1] = not (overridden[name] and (DEVICE_OPTIONS[name] or name:find("^D"))) and option or nil
  end
  return table.move(own, 1, #own, #all + 1, all)
end

-- The compiler reads no file of the user's by itself, so the options that name any are for the loader of sources.
---@param fields table a launch's
---@return string[], SourceRequest
function compile_options.read(fields)
  local request = { file = check.optional(fields.source, "string", "source"),
                    code = check.optional(fields.code, "string", "code"), pre_includes = {}, macros = {},
                    links = check.strings(fields.link, "link"), system_folders = {},
                    folders = { table.unpack(check.strings(fields.include_dirs, "include_dirs")) } }
  if (request.file == nil) == (request.code == nil) then
    check.fail("a launch needs either `source` or `code`")
  end
  local options, given, i = {}, compile_options.all(fields), 1
  while given[i] do
    local option = given[i]
    local list, value = valued_option(option)
    if value == "" then
      i = i + 1
      value = given[i] or check.fail("option '%s' needs a value", option)
      option = "-D" .. value
    end
    if list then
      table.insert(request[list], value)
    end
    if list == "macros" or not list and option ~= "" then
      options[#options + 1] = option
    end
    i = i + 1
  end
  table.move(request.system_folders, 1, #request.system_folders, #request.folders + 1, request.folders)
  return options, request
end

return compile_options
