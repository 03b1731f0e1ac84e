-- A graph with each operator that version 1 of the importer wrote, and PyTorch's float64 answers. Never regenerate it.
-- The one variant copies the answers out, so it is valid exactly when the graph still means the same.
local inputs = safetensors("inputs.safetensors")
local WRITTEN = { "output_0", "output_1", "output_2", "output_3", "image.1.running_mean", "image.1.running_var",
                  "image.1.num_batches_tracked" }

return task {
  name = "sample",
  shapes = { example = {} },
  tensors = function()
    local t = {
      output_0 = output("f32", 42, 3, 4),
      output_1 = output("bool", 12, 3, 4),
      output_2 = output("f32", 264),
      output_3 = output("i64", 13),
      ["image.1.running_mean"] = inout("f32", 4):promised(inputs),
      ["image.1.running_var"] = inout("f32", 4):promised(inputs),
      ["image.1.num_batches_tracked"] = inout("i64", 1):promised(inputs),
      image = input("f32", 2, 2, 7, 6):promised(inputs),
      x = input("f32", 3, 4):promised(inputs),
      tokens = input("i64", 2, 3):promised(inputs),
      keep = input("bool", 3, 4):promised(inputs),
      ["image.0.weight"] = input("f32", 4, 1, 3, 2):promised(inputs),
      ["image.0.bias"] = input("f32", 4):promised(inputs),
      ["image.1.weight"] = input("f32", 4):promised(inputs),
      ["image.1.bias"] = input("f32", 4):promised(inputs),
      ["image.3.weight"] = input("f32", 4, 2, 3, 3):promised(inputs),
      ["image.5.weight"] = input("f32", 2):promised(inputs),
      ["image.5.bias"] = input("f32", 2):promised(inputs),
      ["embed.weight"] = input("f32", 5, 4):promised(inputs),
      ["rms.weight"] = input("f32", 4):promised(inputs),
      ["layer.weight"] = input("f32", 3, 4):promised(inputs),
      ["layer.bias"] = input("f32", 3, 4):promised(inputs),
      ["lstm.weight_ih_l0"] = input("f32", 8, 4):promised(inputs),
      ["lstm.weight_hh_l0"] = input("f32", 8, 2):promised(inputs),
      ["lstm.bias_ih_l0"] = input("f32", 8):promised(inputs),
      ["lstm.bias_hh_l0"] = input("f32", 8):promised(inputs),
      ["lstm.weight_ih_l0_reverse"] = input("f32", 8, 4):promised(inputs),
      ["lstm.weight_hh_l0_reverse"] = input("f32", 8, 2):promised(inputs),
      ["lstm.bias_ih_l0_reverse"] = input("f32", 8):promised(inputs),
      ["lstm.bias_hh_l0_reverse"] = input("f32", 8):promised(inputs),
      ["gru.weight_ih_l0"] = input("f32", 6, 4):promised(inputs),
      ["gru.weight_hh_l0"] = input("f32", 6, 2):promised(inputs),
      ["gru.bias_ih_l0"] = input("f32", 6):promised(inputs),
      ["gru.bias_hh_l0"] = input("f32", 6):promised(inputs),
    }
    for _, name in ipairs(WRITTEN) do
      t["answer " .. name] = input(t[name].type, t[name].count):promised(safetensors("answers.safetensors", name))
    end
    return t
  end,
  reference = graph("sample.graph.json"),
  baseline = false,
  params = { only = { true } },
  plan = function(_, _, t)
    local copies = {}
    for i, name in ipairs(WRITTEN) do
      copies[i] = copy { from = t["answer " .. name], to = t[name] }
    end
    return copies
  end,
}
