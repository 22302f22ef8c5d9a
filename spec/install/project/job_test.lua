local ml = require "memlab"

it("passes", function()
  ml.device():alloc "1MiB"
  assert.memory_stats(ml.device(), { requested_bytes = "1MiB" })
end)

it("fails", function()
  assert.peak_within(ml.device(), "1MiB", function()
    ml.device():alloc "2MiB"
  end)
end)
