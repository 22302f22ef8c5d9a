local api = require "spec.support.api"
local device = require "spec.support.device"
local ml = require "memlab"
local shell = require "spec.support.shell"

local KiB, MiB, PAGE = api.KiB, api.MiB, device.PAGE

describe("a staged transfer on the run's device", function()
  local gpu, folder
  before_each(function()
    gpu, folder = ml.device(), shell.folder()
  end)
  after_each(function()
    folder:remove()
  end)

  for _, policy in ipairs(ml.bounce.policies()) do
    describe(("through %s buffers"):format(policy), function()
      local function round_trip(data, options)
        options.policy = policy
        local block = gpu:alloc(#data)
        local read = gpu:read_file(block, folder:write("in", data), options)
        local written = gpu:write_file(block, folder.path .. "/out", options)
        if device.holds_bytes() then
          device.same_bytes(data, #data > 0 and gpu:read(block) or "")
          device.same_bytes(data, folder:read "out")
        end
        assert.same({ #data, #data }, { read.bytes, written.bytes })
        assert.equal(0, ml.bounce.pool(policy):stats().num_in_use)
        return { read, written }
      end

      it("carries a file of any size there and back", function()
        ml.bounce.set_buffer_size(2 * PAGE)
        for _, size in ipairs { 0, 1, PAGE - 1, PAGE, PAGE + 1, 2 * PAGE, 7 * PAGE + 3 } do
          for _, transfer in ipairs(round_trip(device.noise(size, size + 1), {})) do
            assert.equal(math.ceil(size / (2 * PAGE)), transfer.copies)
          end
        end
      end)

      it("carries it through buffers of 3 bytes", function()
        ml.bounce.set_buffer_size(3)
        assert.same({ 34, 34 }, api.column(round_trip(device.noise(100), {}), "copies"))
      end)

      it("shares tasks of an odd size among threads, which hold a buffer each", function()
        ml.bounce.set_buffer_size(20001)
        local options = { task_size = 50003, threads = 4 }
        for _, transfer in ipairs(round_trip(device.noise(10 * 50003 + 1), options)) do
          assert.same({ 11, 31, 4 }, { transfer.tasks, transfer.copies, transfer.buffers })
          assert.equal(20001, transfer.largest_copy_bytes)
        end
        assert.equal(4, ml.bounce.pool(policy):num_free_buffers())
      end)

      it("uses Direct I/O if it is page-aligned, unless that is refused", function()
        ml.bounce.set_buffer_size "256KiB"
        local transfer = round_trip(device.noise(128 * KiB + 3), {})[1]
        local is_tried = policy ~= "pinned" and device.holds_bytes()
        assert.equal(is_tried, transfer.direct_io or transfer.direct_io_refused)
        assert.equal(transfer.direct_io and 128 * KiB or 0, transfer.direct_bytes)
      end)

      it("moves only the range that is asked for", function()
        device.needs "bytes"
        ml.bounce.set_buffer_size(3 * PAGE)
        local data, size = device.noise(12 * PAGE), 9 * PAGE + 11
        local part, block =
          data:sub(PAGE, PAGE - 1 + size), device.block_of(gpu, ("."):rep(size + 12))
        local options = { policy = policy, offset = 5, size = size, threads = 2 }
        options.file_offset = PAGE - 1
        gpu:read_file(block, folder:write("in", data), options)
        device.same_bytes("....." .. part .. ".......", gpu:read(block))
        options.file_offset = nil
        gpu:write_file(block, folder.path .. "/out", options)
        device.same_bytes(part, folder:read "out")
      end)

      it("follows its stream's earlier work", function()
        ml.bounce.set_buffer_size(PAGE)
        local stream, block = gpu:stream(), device.block_of(gpu, "old")
        local source = device.block_of(gpu, "new")
        stream:launch "5ms"
        stream:copy(block, source)
        local copied = stream:record()
        gpu:write_file(block, folder.path .. "/out", { policy = policy, stream = stream })
        assert.is_true(copied:query())
        assert.equal(device.holds_bytes() and "new" or nil, folder:read "out")
      end)
    end)
  end

  -- rapidsai/kvikio issue 452.
  it("copies the smaller of the task size and the buffer size at a time (case 7)", function()
    local path = folder.path .. "/large"
    local file = assert(io.open(path, "wb"))
    file:seek("set", 80e6 - 1)
    file:write "x"
    file:close()
    local block = gpu:alloc(80e6)
    local function copies(buffer_size)
      ml.bounce.set_buffer_size(buffer_size)
      local transfer = gpu:read_file(block, path, { task_size = "40MB" })
      return { transfer.tasks, transfer.copies, transfer.largest_copy_bytes }
    end
    assert.same({ 2, 6, 16 * MiB }, copies "16MiB")
    assert.same({ 2, 2, 40e6 }, copies "40MB")
    assert.same({ 2, 2, 40e6 }, copies "48MB")
  end)
end)
