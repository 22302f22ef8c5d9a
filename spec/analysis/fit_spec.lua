require "spec.support.text"
local api = require "spec.support.api"
local failures = require "spec.support.failures"
local jobs = require "spec.support.jobs"
local ml = require "memlab"
local traces = require "spec.support.traces"
local workloads = require "memlab.workloads"

local GiB, MiB, has = api.GiB, api.MiB, traces.has

local function fit(text, settings)
  return ml.fit(traces.sketch(text), settings)
end

local function fit_script(body, settings)
  local source = 'local ml = require "memlab" local gpu = ml.device() ' .. body
  return api.with_files({ ["job.lua"] = source }, function(folder)
    return ml.fit(folder.path .. "/job.lua", settings)
  end)
end

local function card(result, name)
  for _, each in ipairs(result.cards) do
    if each.name == name then
      return each
    end
  end
end

describe("the smallest capacity", function()
  it("is found below a range that fails, which is shown", function()
    local result = fit(failures.island)
    has({
      min_capacity_bytes = 620 * MiB,
      safe_capacity_bytes = 900 * MiB,
      lower_bound_bytes = 604 * MiB,
      is_exhaustive = true,
    }, result)
    assert.equal(1, #result.failures_above)
    has({ from_bytes = 700 * MiB, to_bytes = 900 * MiB - 1 }, result.failures_above[1])
  end)

  for seed = 1, 4 do
    it("is the one that trying every capacity finds, with seed " .. seed, function()
      local random, lines, live = workloads.random(seed), {}, {}
      for id = 1, 150 do
        lines[#lines + 1] = ("a %d %d %d"):format(id, random:uniform(1, 60 * MiB), id % 2)
        live[#live + 1] = id
        lines[#lines + 1] = #live > 8 and "f " .. table.remove(live, random:uniform(1, #live))
          or nil
      end
      local trace = traces.read(table.concat(lines, "\n"))
      local result, least, failing = ml.fit(trace), nil, {}
      for capacity = 2 * MiB, 2 * GiB, 2 * MiB do -- Every segment is a multiple of this.
        local fits = trace:replay({ capacity = capacity }).ooms == 0
        least = least or fits and capacity
        failing[#failing + 1] = least and not fits and capacity or nil
      end
      local reported = {}
      for _, range in ipairs(result.failures_above) do
        for capacity = range.from_bytes, range.to_bytes, 2 * MiB do
          reported[#reported + 1] = capacity
        end
      end
      assert.same(
        { least, failing, true },
        { result.min_capacity_bytes, reported, result.is_exhaustive }
      )
    end)
  end

  it("is the lower bound itself with no cache", function()
    has(
      { min_capacity_bytes = 604 * MiB, lower_bound_bytes = 604 * MiB },
      fit(failures.island, { policy = "direct" })
    )
  end)

  it("includes the overhead, and allows for a fraction", function()
    local with_overhead = fit(failures.island, { overhead = "100MiB" })
    has({ min_capacity_bytes = 720 * MiB, lower_bound_bytes = 704 * MiB }, with_overhead)
    has(
      { min_capacity_bytes = 1200 * MiB, is_exhaustive = false },
      fit("a 1 600M 0", { fraction = 0.5 })
    )
  end)

  it("is none if a limit is in the way", function()
    local result = fit("a 1 600M 0", { limit = "500MiB" })
    assert.same({ nil, 600 * MiB }, { result.min_capacity_bytes, result.lower_bound_bytes })
    assert.contains(result.notes[1], "reserve only 500.00 MiB")
  end)

  it("is found however far it lies above the live bytes", function()
    assert.equal(2 * MiB, fit("a 1 1 0").min_capacity_bytes)
    local reserving = { policy = "rmm-pool", options = "initial_size:64GiB" }
    assert.equal(64 * GiB, fit("a 1 1M 0", reserving).min_capacity_bytes)
    assert.equal(
      30 * GiB,
      fit_script('gpu:alloc "30GiB"', { capacity = "1KiB" }).min_capacity_bytes
    )
  end)

  it("does not pass off a policy's error as a want of memory", function()
    local policy = [[return { place = function(pool, size)
      assert(pool:headroom() >= 2 ^ 30, "my bug")
      return pool:grow(size)
    end }]]
    api.with_files({ ["p.lua"] = policy }, function(folder)
      local result = fit("a 1 600M 0", { policy = folder.path .. "/p.lua" })
      api.contains(result.notes[1], ("With %d bytes there was an error"):format(GiB - 1), "my bug")
    end)
  end)

  it("counts the request at which a recording ends, and says so", function()
    local result = ml.fit(traces.read(jobs.failing))
    has({ min_capacity_bytes = 110 * MiB, ends_at_failure = true }, result)
  end)

  it("is one at which a plain replay of a recording that starts mid-run succeeds", function()
    local trace = traces.read(jobs.midrun.snapshot)
    has({ min_capacity_bytes = 150 * MiB }, ml.fit(trace))
    assert.equal(0, trace:replay({ capacity = "150MiB" }).ooms)
    has({ min_capacity_bytes = 122 * MiB }, ml.fit(trace, { from_empty = true }))
  end)

  it("for several jobs is one at which they all run", function()
    local result = ml.fit { traces.sketch(failures.island), traces.sketch "a 1 800M 0" }
    assert.same({ 620 * MiB, 800 * MiB }, api.column(result.traces, "min_capacity_bytes"))
    has({ min_capacity_bytes = 900 * MiB, failures_above = {} }, result)
  end)

  it("for a script that makes do with less is that less", function()
    local result = fit_script 'local _ = gpu:try_alloc "10GiB" or gpu:alloc "1GiB"'
    assert.equal(GiB, result.min_capacity_bytes)
    assert.contains(result.notes[1], "catches failures")
  end)

  it("for a script that sizes itself by the card is still exact", function()
    local body = 'gpu:alloc(math.ceil(gpu:memory_stats().device_total_bytes / 2)) gpu:alloc "1GiB"'
    assert.equal(2 * GiB, fit_script(body, { policy = "direct" }).min_capacity_bytes)
  end)
end)

describe("the margin", function()
  it("on each card allows for the context", function()
    local result = fit "a 1 14G 0"
    assert.equal(GiB, result.allowance_bytes)
    has({ fits = false, margin_bytes = ml.size "t4" - 15 * GiB }, card(result, "t4"))
    has({ fits = true, margin_bytes = ml.size "l4" - 15 * GiB }, card(result, "l4"))
    local lean = fit("a 1 14G 0", { overhead = "256MiB" })
    has({ fits = true, margin_bytes = ml.size "t4" - 14.25 * GiB }, card(lean, "t4"))
  end)

  it("does not make a card fit on which the job fails", function()
    local scaled = traces.sketch(failures.island):scale(18)
    local t4 = card(ml.fit(scaled), "t4")
    assert.same({ false, true }, { t4.fits, t4.margin_bytes > 0 })
  end)

  it("is given for a capacity that is named", function()
    has({ fits = true, margin_bytes = 30 * MiB }, fit(failures.island, { capacity = "650MiB" }))
    has({ fits = false, margin_bytes = -20 * MiB }, fit(failures.island, { capacity = "600MiB" }))
  end)
end)

describe("a script's largest parameter", function()
  local function largest(body, capacity)
    return fit_script(body, { max = "n", capacity = capacity or "1000MiB", policy = "direct" })
  end

  for _, default in ipairs { 0, 3, 5000 } do
    it("is found from a default of " .. default, function()
      local body = ("gpu:alloc(ml.params { n = %d }.n * 7 * 2 ^ 20 + 1)"):format(default)
      has({ max_value = 142, is_bounded = true, margin_bytes = 6 * MiB - 1 }, largest(body))
    end)
  end

  it("may be a size", function()
    assert.equal(1000 * MiB, largest('gpu:alloc(ml.params { n = "1MiB" }.n)').max_value)
  end)

  it("is found past values that fail, which are shown", function()
    local body = "local n = ml.params { n = 4 }.n gpu:alloc((n == 8 and 99 or n) * 100 * 2 ^ 20)"
    has({ max_value = 10, failures_below = { 8 } }, largest(body))
  end)

  it("counts an error as not fitting, and says so", function()
    local body =
      'local n = ml.params { n = 4 }.n assert(n % 4 == 0, "odd") gpu:alloc(n * 30 * 2 ^ 20)'
    local result = largest(body)
    assert.equal(32, result.max_value)
    assert.contains(result.notes[1], "odd")
  end)

  it("is said to rest on failures that the script catches", function()
    local body = "local n = ml.params { n = 4 }.n gpu:try_alloc(2 ^ 40) gpu:alloc(n * 100 * 2 ^ 20)"
    assert.contains(largest(body).notes[1], "catches failures")
  end)

  it("is none if even 1 is too much, and unbounded if it takes no memory", function()
    assert.is_nil(largest("gpu:alloc(ml.params { n = 4 }.n * 2 ^ 30)").max_value)
    assert.is_false(largest("ml.params { n = 4 } gpu:alloc(1)").is_bounded)
  end)

  it("must be a number that the script declares", function()
    api.fails("unknown parameter 'n'", largest, "ml.params { m = 1 } gpu:alloc(1)")
    api.fails(
      "must be a number or a size, not gpt2",
      largest,
      'ml.params { n = "gpt2" } gpu:alloc(1)'
    )
    api.fails("max takes one script", fit, "a 1 1 0", { max = "n" })
  end)
end)
