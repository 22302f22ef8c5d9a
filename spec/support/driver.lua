-- The controls of spec/fake_cuda/fake_cuda.h, for a process that runs over the fake. They lose
-- their "fake_cuda_" here, and those of the fake CUPTI their "fake_".
local ffi = require "ffi"
local utils = require "pl.utils"

ffi.cdef((assert(utils.readfile "spec/fake_cuda/fake_cuda.h"):gsub("\n#[^\n]*", "")))

local cuda, cupti = ffi.load "libcuda.so.1", ffi.load "libcupti.so.13"

local driver = setmetatable({}, {
  __index = function(_, name)
    return name:find "^cupti_" and cupti["fake_" .. name] or cuda["fake_cuda_" .. name]
  end,
})

-- Where the last launch loaded from, in order, as offsets into a region.
function driver.loads(region)
  local addresses = ffi.new("uint64_t[?]", cuda.FAKE_CUDA_LOGGED_LOADS)
  local offsets = {}
  for i = 1, tonumber(driver.launch_loads(addresses, cuda.FAKE_CUDA_LOGGED_LOADS)) do
    offsets[i] = tonumber(addresses[i - 1]) - region:start()
  end
  return offsets
end

return driver
