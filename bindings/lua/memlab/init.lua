-- The module that scripts require. The bindings make the table, and each module below adds to it.
local native = require "memlab.native"

require "memlab.analysis"
require "memlab.bounce"
require "memlab.devices"
require "memlab.experiment"
require "memlab.managed"
require "memlab.params"
require "memlab.pictures"
require "memlab.scopes"
require "memlab.time"
require "memlab.trace.commands"
require "memlab.with"

---@class memlab
---@field version string memlab's version, such as "0.1.0".
local ml = native.api
ml.version = native.version

return ml
