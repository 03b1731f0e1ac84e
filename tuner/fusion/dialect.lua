-- The CUDA C++ that generated kernels are written in. They compute in the type `Real` and include no header.
local dialect = {}

---Each elementwise operator, with `a` and `b` for its operands. NaN passes through all of them.
---@type table<string, string>
dialect.formulas = {
  add = "a + b",
  sub = "a - b",
  mul = "a * b",
  div = "a / b",
  maximum = "a > b || a != a ? a : b",
  minimum = "a < b || a != a ? a : b",
  neg = "-a",
  abs = "fabs(a)",
  exp = "exp(a)",
  log = "log(a)",
  sqrt = "sqrt(a)",
  rsqrt = "rsqrt(a)",
  tanh = "tanh(a)",
  erf = "erf(a)",
  sigmoid = "Real(1) / (Real(1) + exp(-a))",
  relu = "a < Real(0) ? Real(0) : a",
  gelu = "Real(0.5) * a * (Real(1) + erf(a * Real(0.70710678118654752)))",
  finite_or_zero = "a - a == Real(0) ? a : Real(0)",
}

---What each reduction folds with, and from.
---@type table<string, { formula: string, start: number }>
dialect.reductions = {
  sum = { formula = "add", start = 0 },
  max = { formula = "maximum", start = -math.huge },
  min = { formula = "minimum", start = math.huge },
}

---How an element type is kept in memory; `read` and `write` are formats that convert it to and from Real.
---@type table<string, { name: string, bytes: integer, read: string, write: string }>
dialect.types = {
  f32 = { name = "float", bytes = 4, read = "Real(%s)", write = "float(%s)" },
  f64 = { name = "double", bytes = 8, read = "Real(%s)", write = "double(%s)" },
  f16 = { name = "unsigned short", bytes = 2, read = "Real(from_f16(%s))", write = "to_f16(float(%s))" },
  bf16 = { name = "unsigned short", bytes = 2, read = "Real(from_bf16(%s))", write = "to_bf16(float(%s))" },
}
for bytes, name in pairs { [1] = "char", [2] = "short", [4] = "int", [8] = "long long" } do
  for letter, sign in pairs { i = "signed ", u = "unsigned " } do
    local write = "(" .. sign .. name .. ")rint(%s)"
    dialect.types[letter .. 8 * bytes] = { name = sign .. name, bytes = bytes, read = "Real(%s)", write = write }
  end
end

---@param name string a key of `formulas`
---@param a string a variable or a literal
---@param b? string
---@return string
function dialect.apply(name, a, b)
  return (dialect.formulas[name]:gsub("%f[%w][ab]%f[%W]", { a = a, b = b }))
end

---@param value number
---@return string
function dialect.literal(value)
  if math.abs(value) == math.huge then return value > 0 and "infinity()" or "(-infinity())" end
  return ("Real(%s)"):format((("%.16e"):format(value):gsub(",", ".")))
end

---Equal values get equal errors, as they do from real rounding. The terms of a sum are the exception: their errors
---stand for those of the partial sums.
---@param mark { place: string, salt: integer, gain: number } see rounding.lua
---@param value string
---@param scale string
---@return string
function dialect.rounded(mark, value, scale)
  local of_terms = mark.place == "terms"
  return ("rounding->seed ? rounded(%s, %s * %s, rounding->seed + %d%s, rounding->%s) : %s"):format(
    value, scale, dialect.literal(mark.gain), mark.salt, of_terms and " + 16 * threadIdx.x" or "",
    of_terms and "arithmetic" or mark.place, value)
end

-- The first two are SupportPrecision and SupportRounding, in tuner/gpu/support.cuh.
local ROUNDING = [[
struct Precision { double unit, least, largest; };
struct Rounding { unsigned long long seed; Precision arithmetic, operands, stored; };
__device__ __noinline__ double rounded(double value, double scale, unsigned long long seed, const Precision &to) {
    if (value - value != 0 || scale == 0) return value;
    unsigned long long bits = __double_as_longlong(value) + seed * 0x9E3779B97F4A7C15ull;
    bits = (bits ^ bits >> 32) * 0xD6E8FEB86659FD93ull;
    bits = (bits ^ bits >> 32) * 0xD6E8FEB86659FD93ull;
    value += int(bits >> 32) * 0x1p-31 * (to.unit * fabs(scale) + to.least);
    return fabs(value) > to.largest ? value * infinity() : value;
}
]]

local PRELUDE = [[
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack { T at[N]; };
__device__ inline Real infinity() { return Real(__uint_as_float(0x7f800000u)); }
#ifdef __CUDACC__
__device__ inline float from_f16(unsigned short h) { float f; asm("cvt.f32.f16 %0, %1;" : "=f"(f) : "h"(h)); return f; }
__device__ inline unsigned short to_f16(float f) {
    unsigned short h;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(h) : "f"(f));
    return h;
}
#endif
__device__ inline float from_bf16(unsigned short h) { return __uint_as_float(unsigned(h) << 16); }
__device__ inline unsigned short to_bf16(float f) {
    const unsigned bits = __float_as_uint(f);
    return f != f ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
]]

---What a generated source starts with.
---@param real string "f32" or "f64"
---@param rounds boolean whether its kernels have rounding's marks
---@return string
function dialect.prelude(real, rounds)
  return ("typedef %s Real;\n%s%s"):format(dialect.types[real].name, PRELUDE, rounds and ROUNDING or "")
end

return dialect
