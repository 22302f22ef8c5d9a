-- Small traces, with the figures that RMM's own pool gives.
local rmm = require "spec.support.rmm"

local FIRST_ADDRESS, ADDRESS_STEP = 2 ^ 40, 2 ^ 21

-- "SEGMENT+OFFSET/POOL_SIZE", for segments of up to 2 MiB, which sim places that far apart.
local function summarise(step)
  local distance = step.address - FIRST_ADDRESS
  local place = ("%d+%d"):format(math.floor(distance / ADDRESS_STEP), distance % ADDRESS_STEP)
  return ("%s/%d"):format(step.result == "ok" and place or step.result, step.pool_size)
end

-- Plays ops that have commas between them, and compares what became of each request.
local function expect(settings, ops, expected)
  local outcomes = {}
  for _, step in ipairs((rmm.play(ops:gsub(", ", "\n") .. "\n", settings))) do
    if step.kind == "a" then
      outcomes[#outcomes + 1] = summarise(step)
    end
  end
  assert.equal(expected, table.concat(outcomes, " "))
end

describe("the rmm-pool policy", function()
  describe("on one stream", function()
    it("rounds requests up to 256 bytes", function()
      expect(
        { initial_size = 4096 },
        "a 1 1 0, a 2 256 0, a 3 257 0, a 4 1 0",
        "0+0/4096 0+256/4096 0+512/4096 0+1024/4096"
      )
    end)

    it("takes the smallest block that fits, and the lowest among equals", function()
      expect(
        { initial_size = 4096 },
        "a 1 1024 0, a 2 256 0, a 3 512 0, a 4 256 0, a 5 512 0, a 6 256 0, "
          .. "f 1, f 5, f 3, a 7 512 0, a 8 512 0, a 9 512 0",
        "0+0/4096 0+1024/4096 0+1280/4096 0+1792/4096 0+2048/4096 0+2560/4096 "
          .. "0+1280/4096 0+2048/4096 0+0/4096"
      )
    end)

    it("merges a block with both of its neighbours", function()
      expect(
        { initial_size = 768 },
        "a 1 256 0, a 2 256 0, a 3 256 0, f 1, f 3, f 2, a 4 768 0",
        "0+0/768 0+256/768 0+512/768 0+0/768"
      )
    end)

    it("never merges two segments, even if they touch", function()
      expect(
        {},
        "a 1 2097152 0, a 2 2097152 0, f 1, f 2, a 3 4194304 0",
        "0+0/2097152 1+0/4194304 2+0/8388608"
      )
    end)
  end)

  describe("with no maximum", function()
    it("doubles, or grows by the request if that is more", function()
      expect(
        {},
        "a 1 1024 0, a 2 256 0, a 3 1024 0, a 4 8192 0",
        "0+0/1024 1+0/2048 2+0/4096 3+0/12288"
      )
    end)

    it("halves its growth until the device agrees, but not below the request", function()
      expect(
        { capacity = 11264 },
        "a 1 8192 0, a 2 256 0, a 3 2304 0",
        "0+0/8192 1+0/10240 oom/10240"
      )
    end)

    it("fails on a full device rather than give up an idle segment", function()
      expect({ capacity = 2048 }, "a 1 1024 0, f 1, a 2 2048 0", "0+0/1024 oom/1024")
    end)
  end)

  describe("with a maximum", function()
    it("grows by half of the room left, or by the request if that is more", function()
      expect(
        { maximum_size = 8192 },
        "a 1 256 0, a 2 4096 0, a 3 4096 0",
        "0+0/4096 1+0/8192 oom/8192"
      )
    end)

    it("gives up idle segments from the lowest, and no more than it needs", function()
      expect(
        { initial_size = 1024, maximum_size = 4352 },
        "a 1 1024 0, a 2 2048 0, f 1, f 2, a 3 2304 0, a 4 2048 0",
        "0+0/1024 1+0/3072 2+0/4352 1+0/4352"
      )
    end)

    it("gives them up even if the request then fails", function()
      expect({ initial_size = 256, maximum_size = 1024 }, "a 1 512 0, a 2 768 0", "1+0/768 oom/512")
    end)

    it("keeps them if the request is over the maximum", function()
      expect(
        { initial_size = 256, maximum_size = 1024 },
        "a 1 2048 0, a 2 256 0",
        "oom/256 0+0/256"
      )
    end)

    it("can pass the maximum by rounding, and then gives up nothing", function()
      expect(
        { maximum_size = 768 },
        "a 1 256 0, a 2 512 0, f 1, f 2, a 3 768 0",
        "0+0/384 1+0/896 oom/896"
      )
    end)
  end)

  describe("on several streams", function()
    it("keeps their free neighbours apart, and prefers its own", function()
      expect(
        { initial_size = 1024 },
        "a 1 512 0, a 2 512 1, f 1, f 2, a 3 512 1, a 4 512 1",
        "0+0/1024 0+512/1024 0+512/1024 0+0/1024"
      )
    end)

    it("takes from the stream that was used first, though another has a better fit", function()
      expect(
        { initial_size = 1280 },
        "a 1 1024 2, a 2 256 1, f 2, f 1, a 3 256 3",
        "0+0/1280 0+1024/1280 0+0/1280"
      )
    end)

    it("merges their lists rather than grow, and stops at the first fit", function()
      expect(
        { initial_size = 1024 },
        "a 1 256 1, a 2 256 2, a 3 256 3, a 4 256 4, f 1, f 2, f 3, f 4, a 5 512 5, a 6 256 4",
        "0+0/1024 0+256/1024 0+512/1024 0+768/1024 0+0/1024 0+768/1024"
      )
    end)
  end)
end)
