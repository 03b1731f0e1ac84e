-- Every operator of `ref`, by name.
local ref = {}

for _, module in ipairs { "operators", "products", "windows", "norms", "indexing", "recurrence" } do
  for name, operator in pairs((require("tuner.graph." .. module))) do ref[name] = operator end
end

return ref
