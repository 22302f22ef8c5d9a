-- How the executable under test was built. A bundle has no build folder, and cannot use this.
local path = require "pl.path"
local shell = require "spec.support.shell"
local utils = require "pl.utils"

local folder = path.dirname(shell.memlab)
local cache = assert(utils.readfile(folder .. "/CMakeCache.txt"))

return { folder = folder, is_sanitized = cache:find "MEMLAB_SANITIZE:STRING=%S" ~= nil }
