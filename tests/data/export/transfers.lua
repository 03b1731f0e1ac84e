-- A plan that is long enough for a CUDA graph, of fills of each width and a copy. `wide` is written as two columns.
return task {
  name = "transfers",
  shapes = { small = {} },
  baseline = false,
  tensors = function()
    return { x = input("f32", 8), y = output("f32", 8), wide = output("f64", 8) }
  end,
  reference = function(t) return { y = t.x, wide = t.x } end,
  plan = function(_, _, t)
    local steps = { copy { from = t.x, to = t.y }, fill { buffer = t.wide, value = 1 } }
    for _, element_type in ipairs { "u8", "f16", "f32", "i64" } do
      steps[#steps + 1] = fill { buffer = scratch(element_type, 8), value = element_type == "u8" and 7 or -1 }
    end
    return steps
  end,
}
