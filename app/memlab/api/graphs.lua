-- The part of the Lua API that captures CUDA graphs.
local errors = require "memlab.errors"
local native = require "memlab.native"

---@class memlab.Device
local Device = native.Device

---@param gpu memlab.Device
---@param options memlab.GraphOptions?
---@return memlab.PrivatePool
local function enter(gpu, options)
  gpu:synchronize()
  gpu:release_cached_memory()
  return gpu:begin_graph(options)
end

---Calls `fn()` as `torch.cuda.graph` runs its body: it synchronizes, releases the cache, and
---captures. Returns the graph's share of its private pool, and then what `fn` returns.
---Releasing that is deleting the graph, as an error in `fn` does.
---@param fn fun(): ...: any
---@param options memlab.GraphOptions?
---@return memlab.PrivatePool
---@return any ...
function Device:graph(fn, options)
  errors.check_receiver("graph", "a device", self, Device)
  errors.check_type("graph", "the first argument", fn, "function")
  local pool = errors.on_behalf_of("graph", enter, self, options)
  return pool,
    errors.finally(function(succeeded)
      if self:is_open() then
        self:end_graph()
        if not succeeded then
          pool:release()
        end
      end
    end, fn)
end
