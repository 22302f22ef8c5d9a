-- How a grid is read: which rows it makes, and what is refused.
local api = require "spec.support.api"
local ml = require "memlab"

local MiB, GiB = api.MiB, api.GiB
local JOB = "a 1 20971520 0\nf 1\n"

local function rows_of(grid, files, settings)
  files = files or {}
  files["grid.yaml"], files["job.trace"] = grid, JOB
  return api.with_files(files, function(folder)
    return ml.sweep(folder.path .. "/grid.yaml", settings).results
  end)
end

local function pools_of(lines, settings)
  local pools = {}
  for position, row in ipairs(rows_of("workloads: job.trace\n" .. lines, {}, settings)) do
    assert.is_nil(row.error)
    pools[position] = row.policy .. " " .. row.options
  end
  return pools
end

describe("a sweep's grid", function()
  it("makes rows in order, with the last axis changing fastest", function()
    local rows =
      rows_of "capacities: [16MiB, t4]\npolicies: [direct, pytorch]\nworkloads: [job.trace]"
    assert.same({ "direct", "direct", "pytorch", "pytorch" }, api.column(rows, "policy"))
    assert.same(
      { 16 * MiB, ml.size "t4", 16 * MiB, ml.size "t4" },
      api.column(rows, "capacity_bytes")
    )
    assert.same({ false, true, false, true }, api.column(rows, "fits"))
    assert.equal("t4", rows[2].card)
  end)

  it("takes the singular, `settings`, and the same as a table", function()
    local expected =
      rows_of "workloads: [job.trace]\noptions: ['max_split_size_mb:64']\ncapacities: [1GiB]"
    assert.same(
      expected,
      rows_of "workload: job.trace\nsettings: { max_split_size_mb: 64 }\ncapacity: 1G"
    )
    api.with_files({ ["job.trace"] = JOB }, function(folder)
      expected[1].workload = folder.path .. "/job.trace"
      local grid = {
        workloads = { expected[1].workload },
        options = { max_split_size_mb = 64 },
        capacity = GiB,
      }
      assert.same(expected, ml.sweep(grid).results)
    end)
  end)

  it("sweeps the limit, the overhead and the fraction", function()
    local function fits(line)
      return api.column(rows_of("workloads: job.trace\ncapacity: 40MiB\n" .. line), "fits")
    end
    assert.same({ false, true, true }, fits "limit: [19MiB, 20MiB, null]")
    assert.same({ true, true, false }, fits "overhead: [0, 20MiB, 21MiB]")
    assert.same({ false, true }, fits "fraction: [0.25, 0.75]")
  end)

  it("takes what it leaves out from the settings", function()
    local settings = { policy = "caching", options = "split_ceiling:64MiB", capacity = "2GiB" }
    assert.same({ "caching split_ceiling:64MiB" }, pools_of("", settings))
    assert.same(
      { "caching split_ceiling:64MiB", "direct " },
      pools_of("policies: [caching, direct]", settings)
    )
    assert.same(
      { "direct ", "caching split_ceiling:1G" },
      pools_of("policies: [direct, caching]", { options = "split_ceiling:1G" })
    )
    local rows = rows_of("workloads: job.trace\ncapacities: [1GiB, ~]", {}, settings)
    assert.same({ GiB, 2 * GiB }, api.column(rows, "capacity_bytes"))
  end)

  it("gives each set of a flat list to the policies that accept it", function()
    assert.same(
      { "pytorch expandable_segments:True", "direct ", "caching split_ceiling:64MiB" },
      pools_of(
        "policies: [pytorch, direct, caching]\n"
          .. "options: [split_ceiling:64MiB, expandable_segments:True]"
      )
    )
    assert.same(
      { "pytorch ", "pytorch expandable_segments:True", "direct " },
      pools_of "policies: [pytorch, direct]\noptions: [null, { expandable_segments: true }]"
    )
  end)

  it("gives a policy sets of its own", function()
    for _, lines in ipairs {
      "policies:\n- direct\n- pytorch: ['', max_split_size_mb:64]",
      "policies:\n  direct:\n  pytorch: ['', max_split_size_mb:64]",
      "policies:\n- name: direct\n- { policy: pytorch, options: ['', max_split_size_mb:64] }",
      "policies: [direct, pytorch]\noptions:\n  pytorch: { max_split_size_mb: [~, 64] }",
      "options: { direct: ~, pytorch: ['', max_split_size_mb:64] }",
    } do
      assert.same({ "direct ", "pytorch ", "pytorch max_split_size_mb:64" }, pools_of(lines))
    end
  end)

  it("follows aliases, and tells two cards of one size apart", function()
    local rows = rows_of "workloads: job.trace\ncapacities: &sizes [16MiB, 32MiB]\nlimits: *sizes"
    assert.same({ false, false, false, true }, api.column(rows, "fits"))
    assert.equal(2, #rows_of(("workloads: job.trace\ncapacities: [t4, %d]"):format(ml.size "t4")))
  end)

  it("finds files from its own folder, with ranks in order", function()
    local files = { ["a[1]/grid.yaml"] = "workloads: [rank*.trace, 'b[2].trace', none*]" }
    for _, name in ipairs { "rank10", "rank2", "b[2]" } do
      files["a[1]/" .. name .. ".trace"] = JOB
    end
    local rows = api.with_files(files, function(folder)
      return ml.sweep(folder.path .. "/a[1]/grid.yaml").results
    end)
    assert.same(
      { "rank2.trace", "rank10.trace", "b[2].trace", "none*" },
      api.column(rows, "workload")
    )
    assert.same({ true, true, true, false }, api.column(rows, "fits"))
  end)

  local function numbers(count)
    local list = {}
    for number = 1, count do
      list[number] = number
    end
    return "[" .. table.concat(list, ", ") .. "]"
  end

  for _, case in ipairs {
    { "capacitys: 1G", 2, "did you mean 'capacity'" },
    { "capacity: 1G\ncapacities: 2G", 3, "already given on line 2" },
    { "capacities:\n- 1G\n- a100-41gb", 4, "a100-41gb" },
    { "capacities:\n- 1G\n- 1024MiB", 4, "already given on line 3" },
    { "capacities: []", 2, "empty list" },
    { "capacities: [[1G]]", 2, "single value" },
    { "capacities: &loop [*loop]", 2, "single value" },
    { "capacities: *none", 2, "no anchor" },
    { "capacities: [1G, 2G]\noverhead: 1.5G", 3, "overhead" },
    { "fraction: [0.5, 2]", 2, "fraction" },
    { "limit: 0", 2, "limit" },
    { "limit: 18446744073709551615", 2, "too large" },
    { "Policies: [{ Policy: direct, Options: { a: TRUE } }]", 2, "unknown option 'a'" },
    { "gpu: first", 2, "not the index of a GPU" },
    { "policies:\n- direct\n- pytorh", 4, "did you mean 'pytorch'" },
    { "policies: [direct, Direct]", 2, "already given" },
    { "policies: [{ options: '' }]", 2, "name no `policy`" },
    { "policies: [direct, pytorch]\noptions:\n- max_split_size:1", 4, "max_split_size_mb" },
    { "policies: [direct, pytorch]\noptions: expandable_segments:Maybe", 3, "Maybe" },
    { "policies:\n- direct: expandable_segments:True\n- pytorch", 3, "the pytorch policy has it" },
    { "options: expandable_segments:True", 2, "the pytorch policy has it" },
    { "policies: direct\noptions:\n  pytorch: ''", 4, "not among the grid's policies" },
    { "options:\n- ''\n- null", 4, "already given on line 3" },
    { "params: { batch: [1, 2, 1] }", 2, "already given" },
    { "params: batch=1", 2, "key: value" },
    { "params: { batch: { from: 1 } }", 2, "single value" },
    { "params:\n  a: &n " .. numbers(1000) .. "\n  b: *n\n  c: *n", 3, "at most 100000" },
    { "capacity: &n " .. numbers(400) .. "\nlimit: *n", 1, "160000 points" },
    { "\tcapacity: 1G", 2, "tab" },
    { "---\ncapacity: 1G", 3, "a second YAML document" },
  } do
    local lines, line, cause = unpack(case)
    it(("refuses %q before anything runs"):format(lines:sub(1, 60):gsub("\n", " ")), function()
      api.with_files({ ["grid.yaml"] = "workloads: mark.lua\n" .. lines }, function(folder)
        folder:write("mark.lua", ("io.open(%q, 'w'):close()"):format(folder.path .. "/ran"))
        local problem = api.error_of(ml.sweep, folder.path .. "/grid.yaml")
        api.contains(problem, ("grid.yaml:%d: "):format(line), cause)
        assert.is_nil(folder:read "ran")
      end)
    end)
  end

  it("refuses a capacity that is less than the caller's overhead", function()
    local grid = "workloads: job.trace\ncapacities: [2G, 1G]"
    api.contains(api.error_of(rows_of, grid, {}, { overhead = "1.5G" }), "grid.yaml:2:", "overhead")
  end)

  it("refuses a small file that aliases make huge", function()
    local lines = { "workloads: a.lua\nparams:\n  p: [&long " .. numbers(2000) .. "]" }
    for number = 1, 2000 do
      lines[#lines + 1] = ("  p%d: [*long]"):format(number)
    end
    api.fails("at most 64.00 MiB; --max-yaml", rows_of, table.concat(lines, "\n"))
  end)

  it("refuses one with no workloads, or with one twice", function()
    api.fails("grid.yaml:1: a grid needs `workloads`", rows_of, "")
    api.fails("'job.trace' was already given", rows_of, "workloads: [./job.trace, '*.trace']")
    api.fails("no-such.yaml", ml.sweep, "no-such.yaml")
  end)

  it("names the key that is wrong in a table", function()
    api.fails("grid.capacities[2]: ", ml.sweep, { workloads = "a", capacities = { "1G", "big" } })
    api.fails("grid.polices: unknown key", ml.sweep, { workloads = "a", polices = "direct" })
    api.fails("a grid needs `workloads`", ml.sweep, {})
    api.fails("a path or a table", ml.sweep, 5)
    api.fails("did you mean 'threads'", ml.sweep, { workloads = "a" }, { thread = 1 })
  end)
end)
