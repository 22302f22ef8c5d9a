local api = require "spec.support.api"
local workloads = require "memlab.workloads"

local function total(tensors)
  local bytes = 0
  for _, tensor in ipairs(tensors) do
    bytes = bytes + tensor.bytes
  end
  return bytes
end

describe("a model", function()
  it("has as many parameters as its published checkpoint", function()
    local counts = {}
    for _, name in ipairs(workloads.models()) do
      counts[name] = workloads.model(name):parameters()
    end
    assert.same({
      gpt2 = 124439808,
      ["gpt2-medium"] = 354823168,
      ["gpt2-large"] = 774030080,
      ["gpt2-xl"] = 1557611200,
      ["llama2-7b"] = 6738415616,
      ["llama2-13b"] = 13015864320,
      ["llama3-8b"] = 8030261248,
    }, counts)
  end)

  it("lists its weights in a dtype, each under its own name", function()
    local weights, seen = workloads.model("gpt2"):weights "f32", {}
    assert.equal(4 * 124439808, total(weights))
    assert.equal(148, #weights)
    for _, tensor in ipairs(weights) do
      assert.is_nil(seen[tensor.name])
      seen[tensor.name] = true
    end
  end)

  it("keeps sbh(34 + 5as/h) bytes a layer for the backward pass, its input first", function()
    local s, b, h, a = 384, 3, 1024, 16
    local tensors = workloads.model("gpt2-medium"):layer_activations("f16", b, s)
    assert.equal(s * b * h * (34 + 5 * a * s / h), total(tensors))
    assert.same({ name = "input", bytes = 2 * s * b * h }, tensors[1])
  end)

  it("has a KV cache that grouped heads make smaller", function()
    assert.equal(512 * api.KiB, workloads.model("llama2-7b"):kv_bytes_per_token "f16")
    assert.equal(128 * api.KiB, workloads.model("llama3-8b"):kv_bytes_per_token "f16")
  end)

  it("can be given by shape, with GPT-2's defaults", function()
    assert.equal(124439808, workloads.model({ layers = 12, hidden = 768, heads = 12 }):parameters())
  end)

  it("is the caller's own to change", function()
    workloads.model("gpt2").layers = 1
    assert.equal(12, workloads.model("gpt2").layers)
  end)

  it("refuses a name or a shape that makes no sense", function()
    api.fails("did you mean 'llama2-7b'?", workloads.model, "llama-7b")
    api.fails("did you mean 'layers'?", workloads.model, { layer = 1, hidden = 8, heads = 2 })
    api.fails("hidden must be a whole number", workloads.model, { layers = 1, heads = 2 })
    api.fails("or fewer", workloads.model, { layers = 2 ^ 40, hidden = 8, heads = 2 })
    api.fails("multiple of heads", workloads.model, { layers = 1, hidden = 9, heads = 2 })
  end)
end)

describe("a random source", function()
  local function draw(count, random, method, ...)
    local values = {}
    for i = 1, count do
      values[i] = random[method](random, ...)
    end
    return values
  end

  local function share(values, low, high)
    local count = 0
    for _, value in ipairs(values) do
      count = count + (value >= low and value <= high and 1 or 0)
    end
    return count / #values
  end

  it("repeats for the same seed, whatever other sources do", function()
    local first, second = workloads.random(7), workloads.random(7)
    assert.same(draw(20, first, "fraction"), draw(20, second, "fraction"))
  end)

  it("differs for another seed, however alike", function()
    local seen = {}
    for _, seed in ipairs { 0, 1, -1, 2 ^ 32, 2 ^ 32 + 1 } do
      local value = workloads.random(seed):fraction()
      assert.is_nil(seen[value])
      seen[value] = true
    end
  end)

  it("spreads fractions evenly from 0 to 1", function()
    local values = draw(4000, workloads.random(1), "fraction")
    assert.equal(1, share(values, 0, 1 - 2 ^ -53))
    assert.near(0.25, share(values, 0.5, 0.75), 0.03)
  end)

  it("draws whole numbers evenly, both ends included", function()
    local values = draw(4000, workloads.random(1), "uniform", 1021, "1KiB")
    assert.equal(1, share(values, 1021, 1024))
    for value = 1021, 1024 do
      assert.near(0.25, share(values, value, value), 0.03)
    end
  end)

  it("draws sizes with each doubling as likely as any other", function()
    local values = draw(4000, workloads.random(1), "log_uniform", "1KiB", "1GiB")
    assert.equal(1, share(values, 2 ^ 10, 2 ^ 30))
    assert.near(0.25, share(values, 2 ^ 10, 2 ^ 15), 0.03)
    assert.near(0.25, share(values, 2 ^ 25, 2 ^ 30), 0.03)
    assert.equal(5, workloads.random(1):log_uniform(5, 5))
  end)

  it("draws exponential gaps", function()
    local values = draw(4000, workloads.random(1), "exponential", 10)
    assert.near(1 - math.exp(-1), share(values, 0, 10), 0.03)
    assert.near(math.exp(-2), share(values, 20, math.huge), 0.03)
  end)

  it("chooses evenly from a list", function()
    local values = draw(4000, workloads.random(1), "choice", { 10, 20 })
    assert.near(0.5, share(values, 10, 10), 0.03)
    assert.near(0.5, share(values, 20, 20), 0.03)
  end)

  it("refuses what it cannot draw from", function()
    local random = workloads.random(1)
    api.fails("seed must be a whole number", workloads.random, 0.5)
    api.fails("low <= high", random.uniform, random, 2, 1)
    api.fails("1 <= low", random.log_uniform, random, 0, 1)
    api.fails("at least one item", random.choice, random, {})
    for _, mean in ipairs { -1, 0 / 0, math.huge } do
      api.fails("the mean must be", random.exponential, random, mean)
    end
  end)
end)
