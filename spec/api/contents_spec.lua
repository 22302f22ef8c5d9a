local api = require "spec.support.api"
local ml = require "memlab"
local shell = require "spec.support.shell"

describe("host memory", function()
  for _, policy in ipairs(ml.policies()) do
    it("is aligned to 64 bytes and writable at both ends under " .. policy, function()
      local gpu, blocks = ml.device { backend = "host", policy = policy }, {}
      for i = 0, 31 do
        local size = 64 + 1024 * (i % 16) + i % 3
        blocks[i] = gpu:alloc(size)
        assert.equal(0, gpu:block(blocks[i]).address % 64)
        gpu:fill(blocks[i], i)
      end
      for i, block in pairs(blocks) do
        assert.equal(string.char(i):rep(gpu:block(block).requested), gpu:read(block))
      end
    end)
  end

  it("reads back what was written and filled, by range", function()
    local host = ml.host()
    local block = host:alloc(8)
    host:fill(block, ("."):byte())
    host:write(block, "a\0b", { offset = 1 })
    host:fill(block, 255, { offset = 5, size = 2 })
    assert.equal(".a\0b.\255\255.", host:read(block))
    assert.equal("\0b", host:read(block, { offset = 2, size = 2 }))
    assert.equal("", host:read(block, { offset = 8 }))
  end)

  it("refuses a range past the requested size, and changes nothing", function()
    local host = ml.host()
    local block = host:alloc(4)
    host:write(block, "abcd")
    api.fails("past the end", host.write, host, block, "xy", { offset = 3 })
    api.fails("past the end", host.fill, host, block, 0, { size = 5 })
    api.fails("past the end", host.read, host, block, { offset = 5 })
    api.fails("past the end", host.read, host, block, { offset = 2 ^ 63, size = 2 ^ 63 })
    assert.equal("abcd", host:read(block))
  end)

  it("is not there on a simulated device", function()
    local gpu = ml.device()
    local block, mapping = gpu:alloc "2GiB", gpu:adopt { size = 1 }
    api.fails("use the host backend", gpu.read, gpu, block)
    api.fails("use the host backend", gpu.write, gpu, block, "a")
    api.fails("use the host backend", gpu.fill, gpu, block, 0)
    api.fails("use the host backend", mapping.read, mapping)
  end)
end)

describe("an adopted file", function()
  local CONTENT = ("0123456789"):rep(30000) .. "end"
  local folder, path
  before_each(function()
    folder = shell.folder()
    path = folder:write("model.bin", CONTENT)
  end)
  after_each(function()
    folder:remove()
  end)

  it("counts at its exact length, under its tag and in the bank", function()
    for _, gpu in ipairs { ml.device(), ml.host() } do
      local mapping = gpu:adopt(path, { tag = "weights" })
      assert.equal(#CONTENT, mapping:size())
      assert.memory_stats(gpu, { wrapped_bytes = #CONTENT, requested_bytes = #CONTENT })
      assert.equal(#CONTENT, gpu:tags().weights.bytes)
      assert.equal(#CONTENT, gpu:counters().current_bytes)
      assert.same({ mapping:address() }, api.column(gpu:mappings(), "address"))
      mapping:drop()
      assert.equal(0, gpu:counters().current_bytes)
    end
  end)

  it("is read in place, so a later change to the file shows", function()
    local mapping = ml.host():adopt(path)
    assert.equal(CONTENT, mapping:read())
    local file = assert(io.open(path, "r+b"))
    file:write "abc"
    file:close()
    assert.equal("bc3", mapping:read { offset = 1, size = 3 })
  end)

  it("outlives the file's name", function()
    local mapping = ml.host():adopt(path)
    assert(os.remove(path))
    assert.equal("end", mapping:read { offset = #CONTENT - 3 })
  end)

  it("gives an error, not a crash, where the file has been cut short", function()
    local mapping = ml.host():adopt(path)
    folder:write("model.bin", "short")
    api.fails("cut short", mapping.read, mapping)
    assert.equal("short", mapping:read { size = 5 })
    mapping:drop()
    assert.memory_stats(ml.host(), { wrapped_bytes = 0 })
  end)

  it("cannot be written, copied or freed as a block", function()
    local host = ml.host()
    host:adopt(path)
    local block, stream = host:mappings()[1].block, host:default_stream()
    api.fails("adopted mapping", host.write, host, block, "x")
    api.fails("adopted mapping", host.fill, host, block, 0)
    api.fails("adopted mapping", host.free, host, block)
    api.fails("adopted mapping", stream.copy, stream, block, host:alloc(1))
  end)

  it("must exist, be a regular file and hold something", function()
    local gpu = ml.device()
    api.fails(path .. ".gone", gpu.adopt, gpu, path .. ".gone")
    api.fails("not a regular file", gpu.adopt, gpu, folder.path)
    api.fails("empty", gpu.adopt, gpu, folder:write("empty.bin", ""))
    assert.memory_stats(gpu, { wrapped_allocs = 0, num_oom = 0 })
  end)
end)

describe("a mapping", function()
  it("holds zeros when it is given only a size", function()
    assert.equal(("\0"):rep(5000), ml.host():adopt({ size = 5000 }):read())
  end)

  it("leaves a discrete card's free bytes alone, even if it is larger than the card", function()
    local gpu = ml.device { capacity = "1GiB" }
    gpu:adopt { size = "2GiB" }
    assert.memory_stats(gpu, { reserved_bytes = "2GiB", device_free_bytes = "1GiB" })
  end)

  it("uses up a unified device's memory, byte for byte", function()
    local gpu = ml.device { capacity = 1000, unified = true }
    local mapping = gpu:adopt { size = 601 }
    assert.memory_stats(gpu, { device_free_bytes = 399 })
    assert.equal(400, api.error_of(gpu.adopt, gpu, { size = 400 }).requested_bytes)
    mapping:drop()
    assert.memory_stats(gpu, { device_free_bytes = 1000 })
  end)

  it("ends when it is dropped or its device closes, never by the collector", function()
    local gpu = ml.device {}
    local dropped, kept = gpu:adopt { size = 1 }, gpu:adopt { size = 1 }
    gpu:adopt { size = 1 }
    dropped:drop()
    collectgarbage()
    assert.memory_stats(gpu, { wrapped_allocs = 2 })
    assert.same({ true, false }, { dropped:is_dropped(), kept:is_dropped() })
    gpu:close()
    assert.is_true(kept:is_dropped())
  end)
end)
