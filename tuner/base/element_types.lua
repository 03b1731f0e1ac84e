-- What each element type is. Nothing is to be read from a name.

---@class ElementType
---@field bytes integer
---@field kind "float"|"signed"|"unsigned"
---@field fraction_bits integer? of a float

---@type table<string, ElementType>
return {
  f32 = { bytes = 4, kind = "float", fraction_bits = 23 },
  f64 = { bytes = 8, kind = "float", fraction_bits = 52 },
  f16 = { bytes = 2, kind = "float", fraction_bits = 10 },
  bf16 = { bytes = 2, kind = "float", fraction_bits = 7 },
  i8 = { bytes = 1, kind = "signed" },
  u8 = { bytes = 1, kind = "unsigned" },
  i16 = { bytes = 2, kind = "signed" },
  u16 = { bytes = 2, kind = "unsigned" },
  i32 = { bytes = 4, kind = "signed" },
  u32 = { bytes = 4, kind = "unsigned" },
  i64 = { bytes = 8, kind = "signed" },
  u64 = { bytes = 8, kind = "unsigned" },
  bool = { bytes = 1, kind = "unsigned" },
  f8e4m3 = { bytes = 1, kind = "float", fraction_bits = 3 },
  f8e5m2 = { bytes = 1, kind = "float", fraction_bits = 2 },
}
