-- A command as a job, on a program that stands for PyTorch and the hook.
local captures = require "spec.support.fake_captures"
local ml = require "memlab"
local shell = require "spec.support.shell"
local supervised = require "spec.support.supervised"

if not supervised.has_namespaces then
  pending "a capture's sandbox needs user namespaces"
  return
end

local MiB, GiB = 2 ^ 20, 2 ^ 30
local run, count, peak, by_name = captures.run, captures.count, captures.peak, captures.by_name
local program = captures.program

describe("a command as a job", function()
  local folder
  before_each(function()
    folder = shell.folder()
  end)
  after_each(function()
    folder:remove()
  end)

  it("is explained from one capture", function()
    local result = count("explain --json --capacity t4", "batch=400")
    assert.same({ "full", 1 }, { result.json.verdict, result.captures })
    assert.same(
      { weights = 100 * MiB, activations = 8000 * MiB },
      by_name(result.json.by_tag, "bytes")
    )
  end)

  it("is an error if it cannot be captured, or fails", function()
    for _, words in ipairs { "explain", "tune", "diff", "fit", "fit --max n", "info" } do
      local parameter = words:find "max" and " {n}" or ""
      assert.equal(2, run(words, "refused=no" .. parameter).status, words)
      assert.equal(1, run(words, "raises=boom" .. parameter).status, words)
    end
  end)

  it("stands wherever a trace does", function()
    assert.equal(peak(2), run("info --json", "batch=2").json.devices[1].peak_reserved_bytes)
    assert.equal(GiB, run("replay --json --capacity t4").json.overhead_bytes)
    assert.equal(0, run("verify").status)
    assert.equal(0, run("convert job.trace", "", folder).status)
    assert.is_true(ml.info(folder.path .. "/job.trace").devices[1].is_captured)
    assert.equal(0, run("shrink --capacity t4", "batch=400").status)
    assert.equal(0, run("report -o job.html", "", folder).status)
    assert.truthy(folder:read("job.html"):find('"by_tag"', 1, true))
  end)

  it("leaves -- before a file's name as it was", function()
    folder:write("-job", "a 1 512 0\n")
    assert.equal(0, folder:run("memlab explain -- -job").status)
  end)

  it("is tuned on all its requests, even those after its failure", function()
    local result = count("tune --json --capacity t4", "batch=338")
    assert.same({ 1, 2 }, { result.status, result.captures })
    assert.is_false(result.json.traces[1].ends_at_failure)
    assert.equal(1, count("tune", "batch=3").captures)
  end)

  describe("under fit", function()
    it("needs one capture if it fits the default card", function()
      local result = count("fit --json", "batch=400")
      assert.same({ peak(400), 1 }, { result.json.min_capacity_bytes, result.captures })
      local cards = by_name(result.json.cards, "fits")
      assert.same({ false, true, nil }, { cards.t4, cards.a10, cards.mi300x })
    end)

    it("shows its whole need if it does not", function()
      local result = count("fit --json --capacity h100", "batch=3000")
      assert.same({ peak(3000), 2 }, { result.json.min_capacity_bytes, result.captures })
      assert.same({ 1, false }, { result.status, result.json.fits })
      assert.equal(ml.size "h100" - GiB - peak(3000), result.json.margin_bytes)
    end)

    it("is captured again if it reacts to failures", function()
      local answer = run("fit --json --capacity t4", "batch=512 backs_off").json
      assert.is_true(answer.fits)
      assert.is_true(answer.min_capacity_bytes < peak(4))
    end)

    it("finds its largest parameter in few captures", function()
      for card, start in pairs { h100 = "", t4 = "--arg n=5000", l4 = "--arg n=1" } do
        local result =
          count(("fit --json --max n --capacity %s %s"):format(card, start), "batch={n}")
        local largest = math.floor((ml.size(card) - GiB - peak(0)) / (40 * MiB))
        assert.same({ largest, true }, { result.json.max_value, result.json.is_bounded })
        assert.equal(peak(largest), result.json.peak_reserved_bytes)
        assert.is_true(result.captures <= 10, card .. " took " .. result.captures)
      end
    end)

    it("says if no value fits, or none is too large", function()
      local none = run("fit --json --max n --capacity 420MiB", "batch={n}")
      assert.same({ 1, nil }, { none.status, none.json.max_value })
      assert.equal(1, run("fit --json --max n --capacity 440MiB", "batch={n}").json.max_value)
      assert.is_false(run("fit --json --max n", "unused={n}").json.is_bounded)
    end)

    it("never takes a value that cannot be captured for one that does not fit", function()
      local script = ('[ {n} -gt 2 ] && set -- refused=no; %s batch={n} "$@"'):format(captures.line)
      local result = shell.run("memlab fit --max n -- sh -c " .. shell.quote(script))
      assert.same({ 2, "" }, { result.status, result.stdout })
    end)
  end)

  describe("under diff", function()
    it("is held to a baseline, by tag too", function()
      assert.equal(0, run("diff --save base.json", "batch=2", folder).status)
      assert.equal(0, run("diff base.json --budget 0", "batch=2", folder).status)
      local result = run("diff base.json --budget 0 --json", "batch=3", folder)
      assert.same({ 1, 40 * MiB }, { result.status, result.json.peak_requested_bytes.change })
      assert.same(
        { activations = 40 * MiB, weights = 0, gradients = 0, optimizer = 0 },
        by_name(result.json.tags, "change")
      )
      assert.same({ "optimizer" }, result.json.before.scope)
    end)

    it("is compared with another, or with a saved result of capture", function()
      local both = run("diff --json", "batch=2 -- " .. captures.line .. " batch=5").json
      assert.equal(120 * MiB, both.peak_reserved_bytes.change)
      folder:write("old.json", run("capture --json", "batch=2").stdout)
      assert.equal(
        40 * MiB,
        run("diff old.json --json", "batch=3", folder).json.peak_requested_bytes.change
      )
    end)

    it("shows what each step leaks", function()
      local growth = run("diff --json", "steps=20 leak=30").json.growth
      assert.same(
        { "growing", "optimizer", 30 * MiB },
        { growth.verdict, growth.scope, growth.bytes_per_iteration }
      )
    end)
  end)

  describe("in a grid", function()
    it("is a line, a list or a mapping, and runs in the grid's folder", function()
      folder:write("jobs/train", ('#!/bin/sh\nexec %s "$@"\n'):format(captures.line))
      folder:write(
        "jobs/grid.yaml",
        [[
workloads:
  - sh train "batch={n}"
  - [sh, train, batch=3, { m }]
  - { name: sharded, command: "sh train batch={n}", ranks: 2 }
params: { n: [2, 400], m: 1 }
capacities: [t4]
]]
      )
      local result, rows = folder:run "memlab sweep jobs/grid.yaml --json", {}
      for position, row in ipairs(shell.decode(result.stdout).results) do
        local fitted = row.fits and row.peak_reserved_bytes
        rows[position] = { row.workload, row.params, fitted, row.overhead_bytes }
      end
      assert.same({
        { "sh train batch={n}", { n = 2 }, peak(2), GiB },
        { "sh train batch={n}", { n = 400 }, false, GiB },
        { "sh train batch=3 {m}", { m = 1 }, peak(3), GiB },
        { "sharded", { n = 2 }, peak(2), 1280 * MiB },
        { "sharded", { n = 400 }, false, 1280 * MiB },
      }, rows)
    end)

    it("is captured once for all the options under which nothing fails", function()
      local tally = folder.path .. "/tally"
      local rows = ml.sweep({
        workloads = { { "luajit", program, "tally=" .. tally } },
        options = { "max_split_size_mb:512", "", "expandable_segments:True" },
      }, { allow_writes = true }).results
      assert.equal("x", folder:read "tally")
      assert.same(
        { "max_split_size_mb:512", "", "expandable_segments:True" },
        { rows[1].options, rows[2].options, rows[3].options }
      )
    end)

    it("has an error in its row if it cannot be captured", function()
      local row = ml.sweep({ workloads = { { "luajit", program, "on_cpu" } } }).results[1]
      assert.equal("input", row.error.kind)
      assert.error_matches(function()
        ml.sweep { workloads = { { "luajit", program, "{batch}" } }, params = { btach = 1 } }
      end, "did you mean 'batch'")
    end)
  end)

  describe("in Lua", function()
    it("is a list of words, even where a list of jobs could be", function()
      assert.equal(peak(2), ml.fit({ "luajit", program, "batch=2" }).min_capacity_bytes)
      local two = { { "luajit", program, "batch=2" }, { "luajit", program, "batch=3" } }
      assert.equal(peak(3), ml.fit(two).min_capacity_bytes)
      assert.equal(40 * MiB, ml.diff(unpack(two)).peak_requested_bytes.change)
      assert.equal(1280 * MiB, ml.explain({ "luajit", program }, { ranks = 2 }).overhead_bytes)
    end)

    it("is a result of ml.capture, which is captured again only on another card", function()
      local tally = "tally=" .. folder.path .. "/tally"
      local result = ml.capture { "luajit", program, "batch=400", tally, allow_writes = true }
      assert.equal("fits", ml.explain(result).verdict)
      assert.equal(peak(400), ml.fit(result).min_capacity_bytes)
      assert.equal(0, ml.diff(result, result).peak_requested_bytes.change)
      assert.equal("direct", ml.explain(result, { policy = "direct" }).policy)
      assert.equal("x", folder:read "tally")
      assert.equal("full", ml.explain(result, { capacity = "t4" }).verdict)
      assert.equal("xx", folder:read "tally")
      assert.equal(peak(400), ml.info(result.trace).devices[1].peak_reserved_bytes)
    end)
  end)
end)
