-- The CUDA C++ that generated kernels are written in. They compute in the type `Real`, or in double where a node's type
-- needs it. Plain kernels include no header for that.
local dialect = {}

---Each elementwise operator, with `a`, `b` and `c` for its operands. NaN passes through all that are no tests.
---@type table<string, string>
dialect.formulas = {
  add = "a + b",
  sub = "a - b",
  mul = "a * b",
  div = "a / b",
  maximum = "(a > b) | (a != a) ? a : b",
  minimum = "(a < b) | (a != a) ? a : b",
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
  round = "rint(a)",
  sign = "a > Real(0) ? Real(1) : a < Real(0) ? Real(-1) : a",
  reciprocal = "Real(1) / a",
  silu = "a / (Real(1) + exp(-a))",
  gelu_tanh = "a / (Real(1) + exp(Real(-1.5957691216057308) * a * (Real(1) + Real(0.044715) * a * a)))",
  softplus = "(a < Real(0) ? Real(0) : a) + log1p(exp(-fabs(a)))",
  pow = "pow(a, b)",
  atan2 = "atan2(a, b)",
  fmod = "fmod(a, b)",
  remainder = "fmod(a, b) + (fmod(a, b) != Real(0) && (a < Real(0)) != (b < Real(0)) ? b : Real(0))",
  isnan = "a != a",
  isinf = "fabs(a) == infinity()",
  logical_not = "a == Real(0)",
  logical_and = "a != Real(0) && b != Real(0)",
  logical_or = "a != Real(0) || b != Real(0)",
  logical_xor = "(a != Real(0)) != (b != Real(0))",
  where = "a != Real(0) ? b : c",
  cast = "a",
  key = "a",
}
for name in ("sin cos tan asin acos atan sinh cosh exp2 log2 log1p expm1 erfc floor ceil trunc"):gmatch("%S+") do
  dialect.formulas[name] = name .. "(a)"
end
for name, relation in pairs { eq = "==", ne = "!=", lt = "<", le = "<=", gt = ">", ge = ">=" } do
  dialect.formulas[name] = "a " .. relation .. " b"
end

---In float, for templates' kernels, which include headers. As accurate, in half the instructions.
---@type table<string, string>
local QUICK_FORMULAS = {
  gelu = "gelu(a)",
  tanh_softplus = "tanh_softplus(a)",
  log = "fast_log(a)",
  softplus = "fast_softplus(a)",
  sigmoid = "fast_sigmoid(a)",
  silu = "a * fast_sigmoid(a)",
  gelu_tanh = "a * fast_sigmoid(a * (1.5957691216057308f + 0.07135481627260025f * a * a))",
  relu = "max_keeping_nan(a, 0.0f)",
  maximum = "max_keeping_nan(a, b)",
  minimum = "min_keeping_nan(a, b)",
}

---What each reduction folds with, and from.
---@type table<string, { formula: string, start: number }>
dialect.reductions = {
  sum = { formula = "add", start = 0 },
  prod = { formula = "mul", start = 1 },
  max = { formula = "maximum", start = -math.huge },
  min = { formula = "minimum", start = math.huge },
}

---How an element type is kept in memory; `read` and `write` are formats that convert it to and from a number.
---@type table<string, { name: string, bytes: integer, read: string, write: string }>
dialect.types = {
  f32 = { name = "float", bytes = 4, read = "%s", write = "float(%s)" },
  f64 = { name = "double", bytes = 8, read = "%s", write = "double(%s)" },
  f16 = { name = "unsigned short", bytes = 2, read = "from_f16(%s)", write = "to_f16(float(%s))" },
  bf16 = { name = "unsigned short", bytes = 2, read = "from_bf16(%s)", write = "to_bf16(float(%s))" },
  bool = { name = "unsigned char", bytes = 1, read = "%s", write = "(unsigned char)(%s != 0)" },
}
-- The 8-bit floats are converted in place, so that other sources need not carry the code. They round to nearest, and a
-- finite value to a finite one. e4m3 has no infinity, so that becomes NaN.
local TO_F8 = "[](float f) -> unsigned char { const unsigned sign = __float_as_uint(f) >> 31 << 7; " ..
  "if (f - f != 0) return f != f ? 0x7f : INFINITE; f = fminf(fabsf(f), LARGEST); " ..
  "const int e = max(int(__float_as_uint(f) >> 23) - 127, LEAST); " ..
  "return sign | (((e - LEAST) << FRACTION) + int(rintf(f * __uint_as_float((127 + FRACTION - e) << 23)))); }" ..
  "(float(%s))"
dialect.types.f8e4m3 = {
  name = "unsigned char", bytes = 1,
  read = "[](unsigned b) { return 256 * from_f16((b & 127) == 127 ? 0x7fff : (b & 128) << 8 | (b & 127) << 7); }(%s)",
  write = (TO_F8:gsub("%u+", { INFINITE = "0x7f", LARGEST = "448.0f", LEAST = "-6", FRACTION = "3" })),
}
dialect.types.f8e5m2 = {
  name = "unsigned char", bytes = 1, read = "from_f16((%s) << 8)",
  write = (TO_F8:gsub("%u+", { INFINITE = "sign | 0x7c", LARGEST = "57344.0f", LEAST = "-14", FRACTION = "2" })),
}
for bytes, name in pairs { [1] = "char", [2] = "short", [4] = "int", [8] = "long long" } do
  for letter, sign in pairs { i = "signed ", u = "unsigned " } do
    local write = "(" .. sign .. name .. ")rint(%s)"
    dialect.types[letter .. 8 * bytes] = { name = sign .. name, bytes = bytes, read = "%s", write = write }
  end
end

---@param name string a key of `formulas`
---@param real string the C type to compute in
---@param a string a variable or a literal
---@param b? string
---@param c? string
---@param is_quick? boolean whether QUICK_FORMULAS may be used
---@return string
function dialect.apply(name, real, a, b, c, is_quick)
  local formula = is_quick and QUICK_FORMULAS[name] or dialect.formulas[name]
  return (formula:gsub("%w+", { a = a, b = b, c = c, Real = real }))
end

---@param value number
---@param real string a C type
---@return string
function dialect.literal(value, real)
  if math.abs(value) == math.huge then
    return (value > 0 and "%s" or "(-%s)"):format(real == "Real" and "infinity()" or real .. "(infinity())")
  end
  return ("%s(%s)"):format(real, (("%.16e"):format(value):gsub(",", ".")))
end

-- What a cast may do to a value: its unit of rounding, the error among its least values, and its largest value.
local CAST_PRECISIONS = {
  f32 = "Precision{0x1p-24, 0x1p-150, 0x1.fffffep127}",
  f16 = "Precision{0x1p-11, 0x1p-25, 65504}",
  bf16 = "Precision{0x1p-8, 0x1p-134, 0x1.fep127}",
}

---Equal values get equal errors, as they do from real rounding. The terms of a sum are the exception: their errors
---stand for those of the partial sums. A cast leaves alone what its type holds.
---@param mark { place: string, salt: integer, gain: number } see rounding.lua
---@param value string
---@param scale string
---@return string
function dialect.rounded(mark, value, scale)
  local of_terms, cast = mark.place == "terms", dialect.types[mark.place]
  if cast then scale = ("(%s == %s ? 0 : %s)"):format(cast.read:format(cast.write:format(value)), value, scale) end
  local precision = CAST_PRECISIONS[mark.place] or ("rounding->" .. (of_terms and "arithmetic" or mark.place))
  return ("%s != 0 ? rounded(%s, %s * %s, rounding->seed + %d%s, %s) : %s"):format(
    cast and "rounding->seed" or precision .. ".unit", value, scale, dialect.literal(mark.gain, "Real"), mark.salt,
    of_terms and " + 16 * threadIdx.x" or "", precision, value)
end

-- The first two are SupportPrecision and SupportRounding, in tuner/gpu/support.cuh. What is too small for the type
-- becomes zero in some runs, since only an exact zero shows that a later quotient is NaN.
local ROUNDING = [[
struct Precision { double unit, least, largest; };
struct Rounding { unsigned long long seed; Precision arithmetic, operands, stored; };
__device__ __noinline__ double rounded(double value, double scale, unsigned long long seed, const Precision &to) {
    if (value - value != 0 || scale == 0) return value;
    if (fabs(value) < to.least && (seed & 2)) return 0 * value;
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
#if defined(FUSED_ARGUMENTS) && __CUDA_ARCH__ >= 800
    return pack_bf16(f, 0);
#else
    const unsigned bits = __float_as_uint(f);
    return f != f ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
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
