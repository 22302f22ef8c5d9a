-- assert.contains(text, part): plain text, with both shown on failure.
local luassert = require "luassert"
local say = require "say"

say:set("assertion.contains.positive", "Expected\n%s\nto contain\n%s")
say:set("assertion.contains.negative", "Expected\n%s\nnot to contain\n%s")
luassert:register("assertion", "contains", function(_, arguments)
  return arguments[1]:find(arguments[2], 1, true) ~= nil
end, "assertion.contains.positive", "assertion.contains.negative")
