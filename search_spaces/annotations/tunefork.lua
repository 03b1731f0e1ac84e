---@meta tunefork
-- The globals of a script, for editors that use lua-language-server. This file is never run; docs/lua.md has the rules.
-- luacheck: ignore

---@alias tunefork.Type "f32"|"f64"|"f16"|"bf16"|"i8"|"u8"|"i16"|"u16"|"i32"|"u32"|"i64"|"u64"
---| "bool"|"f8e4m3"|"f8e5m2"
---@alias tunefork.Precision "fp32"|"tf32"|"fp16"|"bf16"|"fp64"
---@alias tunefork.Shape table<string, integer>
---@alias tunefork.Tensors table<string, tunefork.Buffer>
---@alias tunefork.Config table<string, any>
---@alias tunefork.Extent integer|integer[] a number, or { x, y, z }
---@alias tunefork.Plan tunefork.Step|tunefork.Plan[]
---@alias tunefork.Memory tunefork.Buffer|tunefork.Address
---@alias tunefork.Starts<T> T|fun(s: tunefork.Shape, device: tunefork.Device, precision: tunefork.Precision): T

---@class tunefork.Step
---@class tunefork.Address
---@class tunefork.Scalar
---@class tunefork.TensorMap
---@class tunefork.Variant

---@class tunefork.Device
---@field name string
---@field arch integer 90 for sm_90
---@field sm_count integer
---@field warp_size integer
---@field max_threads_per_block integer
---@field max_threads_per_sm integer
---@field registers_per_sm integer
---@field max_shared_bytes integer a block's, with opt-in
---@field shared_bytes_per_sm integer
---@field l2_bytes integer
---@field memory_bytes integer

---@class tunefork.Buffer
---@field type tunefork.Type
---@field shape integer[]
---@field count integer
---@field bytes integer
---@field at fun(self: tunefork.Buffer, index: integer): tunefork.Address the address of an element, counted from 0
---@field from fun(self: tunefork.Buffer, source: tunefork.Distribution): tunefork.Buffer its typical values
---@field promised fun(self: tunefork.Buffer, source: tunefork.Distribution): tunefork.Buffer its only values
---@field infinite fun(self: tunefork.Buffer): tunefork.Buffer marks an output in which infinities are meant
---@field weight fun(self: tunefork.Buffer): tunefork.Buffer marks an input whose values --weights can give

---@class tunefork.Distribution
---@field times fun(self: tunefork.Distribution, factor: number): tunefork.Distribution
---@field ramped fun(self: tunefork.Distribution): tunefork.Distribution drifting, and ending in spikes

---@class tunefork.Work
---@field bytes? number the least traffic
---@field flops? number the least arithmetic
---@field unit? "fp32"|"fp64"|"tf32"|"fp16"

---@class tunefork.Family
---@field params? table<string, (number|boolean|string)[]> each parameter's values
---@field derived? table<string, function> values computed from others; arguments are passed by name
---@field constraints? table<string, fun(...): boolean> arguments are passed by name
---@field default? tunefork.Starts<tunefork.Config> the configuration one would use untuned
---@field hints? tunefork.Starts<tunefork.Config[]> further configurations to try early
---@field in_place? string[] a stage's parameters whose effect shows only in the network
---@field plan? fun(p: tunefork.Config, s: tunefork.Shape, t: tunefork.Tensors, device: tunefork.Device): tunefork.Plan
---@field work? fun(p: tunefork.Config, s: tunefork.Shape): tunefork.Work

---@class tunefork.Problem: tunefork.Family what a task and a stage have in common
---@field name string a task's names the result files
---@field description? string
---@field tensors fun(s: tunefork.Shape): tunefork.Tensors
---@field reference? tunefork.Variant|fun(t: tunefork.Tensors, s: tunefork.Shape): table the right answer
---@field baseline? false|fun(t: tunefork.Tensors, s: tunefork.Shape): table
---@field input_sets? fun(s: tunefork.Shape, precision: tunefork.Precision): table<string, table>
---@field magnitudes? false|number[] { low, high }: the scales of the `tiny` and `huge` input sets
---@field tolerance? number the bound on the relative error
---@field families? table<string, tunefork.Family>
---@field default_family? string

---@class tunefork.Stage: tunefork.Problem
---@field dimensions? string[] those of a call's shape

---@class tunefork.Call
---@field label? string what reports call it; by default the stage's name
---@field shape? tunefork.Shape
---@field tensors table<string, tunefork.Memory> where each of the stage's tensors is

---@class tunefork.Task: tunefork.Problem
---@field shapes table<string, tunefork.Shape>
---@field shape_defaults? tunefork.Shape
---@field general? { family: string?, config: tunefork.Config? } what exports run at shapes that were not tuned
---@field cannot_run? false|string why the script can only be counted

-- A list is a struct or a vector, by value.
---@alias tunefork.Argument tunefork.Memory|tunefork.Scalar|tunefork.TensorMap|number|boolean|table

---@class tunefork.Launch
---@field source? string a file, looked for beside the script
---@field code? string source text, in place of `source`
---@field kernel? string by default the file's name without its ending
---@field grid? tunefork.Extent in blocks
---@field problem_size? tunefork.Extent in place of `grid`, which is then this over `grid_div`, rounded up
---@field grid_div? tunefork.Extent by default `block`
---@field block tunefork.Extent
---@field cluster? tunefork.Extent
---@field shared_bytes? integer dynamic shared memory
---@field args? tunefork.Argument[]
---@field defines? table<string, number|boolean|string> by default the parameters that the source mentions
---@field options? string[] for the compiler
---@field include_dirs? string[]
---@field compile_commands? string a compile_commands.json with the source's include paths and flags
---@field link? string[] sources to compile apart and link with it
---@field constants? table<string, tunefork.Memory> copied to these __constant__ symbols first
---@field dependent? boolean may start before the previous launch ends
---@field cooperative? boolean
---@field prefers_shared? boolean

---@class tunefork.TensorMapFields
---@field buffer tunefork.Memory
---@field dims integer[] from the innermost outward
---@field box integer[]
---@field strides? integer[] in bytes
---@field type? tunefork.Type|"tf32"
---@field swizzle? 0|32|64|128
---@field l2_promotion? 0|64|128|256
---@field element_strides? integer[]
---@field nan_fill? boolean

---@type tunefork.Memory
nullptr = {}

-- What a script returns.
---@param fields tunefork.Task
---@return table
function task(fields) end

-- A part of a task that is tuned on its own. Calling the result in the task's plan gives a step.
---@param fields tunefork.Stage
---@return fun(call: tunefork.Call): tunefork.Step
function stage(fields) end

-- A configuration to trust as the reference. What it leaves out is as in the default.
---@overload fun(family: string, config?: tunefork.Config): tunefork.Variant
---@param config tunefork.Config
---@return tunefork.Variant
function variant(config) end

-- A tensor that the kernel only reads.
---@param type tunefork.Type
---@param ... integer|integer[]
---@return tunefork.Buffer
function input(type, ...) end

-- A tensor that the kernel must write in full.
---@param type tunefork.Type
---@param ... integer|integer[]
---@return tunefork.Buffer
function output(type, ...) end

-- A tensor that the kernel reads and writes.
---@param type tunefork.Type
---@param ... integer|integer[]
---@return tunefork.Buffer
function inout(type, ...) end

-- A plan's own memory, which holds garbage at the start of each run.
---@param type tunefork.Type
---@param ... integer|integer[]
---@return tunefork.Buffer
function scratch(type, ...) end

---@param mean? number
---@param deviation? number
---@return tunefork.Distribution
function normal(mean, deviation) end

---@param low number
---@param high number
---@return tunefork.Distribution
function uniform(low, high) end

-- Both ends are included.
---@param low integer
---@param high integer
---@return tunefork.Distribution
function integers(low, high) end

---@param value number
---@return tunefork.Distribution
function constant(value) end

-- A list, or a function of the index, counted from 0.
---@param source number[]|fun(index: integer, random: fun(): number): number
---@return tunefork.Distribution
function values(source) end

-- The array in a .npy file. Paths start at the script's folder.
---@param path string
---@return tunefork.Distribution
function npy(path) end

---@param path string
---@param name? string by default the tensor's own
---@return tunefork.Distribution
function safetensors(path, name) end

-- A file of nothing but elements of the tensor's type.
---@param path string
---@return tunefork.Distribution
function binary(path) end

---@param fields tunefork.Launch
---@return tunefork.Step
function launch(fields) end

---@param fields { buffer: tunefork.Memory, value: number?, count: integer? }
---@return tunefork.Step
function fill(fields) end

---@param fields { from: tunefork.Memory, to: tunefork.Memory, bytes: integer? }
---@return tunefork.Step
function copy(fields) end

-- Steps that prepare scratch buffers from :weight() inputs alone. They run before the others, outside the span.
---@param steps tunefork.Step|tunefork.Step[]
---@return tunefork.Step
function once(steps) end

-- What a plan returns to decline a configuration.
---@param reason string
---@return tunefork.Step
function reject(reason) end

-- A TMA descriptor.
---@param fields tunefork.TensorMapFields
---@return tunefork.TensorMap
function tensor_map(fields) end

-- An argument that the kernel is meant to read as another type than the tensor's.
---@param buffer tunefork.Buffer|tunefork.Address
---@return tunefork.Address
function reinterpret(buffer) end

-- An argument that is an array of these addresses, in device memory.
---@param buffers tunefork.Memory[]
---@return tunefork.Address
function pointers(buffers) end

-- Whether a launch would find this source.
---@param file string
---@return boolean
function has_source(file) end

---@param dividend integer
---@param divisor integer
---@return integer
function ceil_div(dividend, divisor) end

---@param value integer
---@param unit integer
---@return integer
function round_up(value, unit) end

-- A kernel argument of that type.
---@param value number
---@return tunefork.Scalar
local function scalar(value) end
f32, f64, f16, bf16 = scalar, scalar, scalar, scalar
bool, f8e4m3, f8e5m2 = scalar, scalar, scalar
i8, i16, i32, i64 = scalar, scalar, scalar, scalar
u8, u16, u32, u64 = scalar, scalar, scalar, scalar

---The family that is generated from the reference: `families = { auto = auto, mine = { ... } }`.
---@type tunefork.Family
auto = nil

---The reference that a graph file holds, as `tune import` writes one for a PyTorch model.
---@param path string
---@return fun(t: table): table
function graph(path) end
