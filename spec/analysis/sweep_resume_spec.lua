-- Sweeps that are stopped part of the way, by their own third row, and started again.
require "spec.support.text"
local api = require "spec.support.api"
local shell = require "spec.support.shell"

-- It logs each run. Given a signal in $STOP, the third sends it to the sweep and awaits its end.
local SCRIPT = [[
local ml = require "memlab"
local n = ml.params({ n = 0 }).n
local log = assert(io.open("log", "a"))
log:write(n)
log:close()
if n == 3 and os.getenv "STOP" then
  local sweep = assert(io.open "/proc/self/stat"):read("*a"):match "%) . (%d+)"
  os.execute(("kill -%s %s"):format(os.getenv "STOP", sweep))
  while io.open("/proc/self/stat"):read("*a"):match "%) . (%d+)" == sweep do
    os.execute "sleep 0.01"
  end
end
ml.result("share", n / require "lib.divisor")
ml.result("empty", {})
ml.device():alloc(n * 2 ^ 20)
]]

local COMMAND = "memlab sweep grid.yaml --threads 1 --json "

describe("an interrupted sweep", function()
  local folder

  before_each(function()
    folder = shell.folder {
      ["grid.yaml"] = "workloads: [job.trace, work/a.lua]\nparams: { n: [1, 2, 3, 4] }",
      ["job.trace"] = "a 1 100 0\n",
      ["work/a.lua"] = SCRIPT,
      ["work/lib/divisor.lua"] = "return 7",
    }
  end)

  after_each(function()
    folder:remove()
  end)

  -- Also gives the rows of the script that ran.
  local function run(flags, signal)
    folder:write("log", "")
    local result = folder:run(
      (signal and "STOP=" .. signal .. " " or "") .. COMMAND .. (flags or "") .. "; exit $?"
    )
    return result, folder:read "log"
  end

  local function resumed_rows(flags)
    local result, ran = run(flags)
    assert.equal(0, result.status, result.stderr)
    return shell.decode(result.stdout).results, ran
  end

  it("prints the finished rows on Ctrl-C, and later runs only the rest", function()
    local unbroken = run().stdout
    folder:write("rows.csv", "older")
    local stopped = run("-o rows.csv", "INT")
    assert.equal(130, stopped.status)
    local partial = shell.decode(stopped.stdout)
    assert.is_true(partial.interrupted)
    assert.same({ unpack(shell.decode(unbroken).results, 1, 3) }, partial.results)
    assert.equal("older", folder:read "rows.csv")

    local result, ran = run()
    assert.same({ 0, unbroken, "34" }, { result.status, result.stdout, ran })
    assert.is_nil(folder:read "grid.yaml.journal")
  end)

  it("survives being killed in the middle of a line, twice", function()
    local unbroken = run().stdout
    assert.equal(137, run("", "KILL").status)
    folder:write("grid.yaml.journal", folder:read("grid.yaml.journal"):sub(1, -20))
    assert.equal("23", select(2, run("", "KILL")))
    local result, ran = run()
    assert.same({ unbroken, "34" }, { result.stdout, ran })
  end)

  it("passes over a line that is damaged", function()
    run("", "KILL")
    local damaged, count = folder:read("grid.yaml.journal"):gsub("0%.142857", "0.942857")
    assert.equal(1, count)
    folder:write("grid.yaml.journal", damaged)
    local rows, ran = resumed_rows()
    assert.same({ 1 / 7, "134" }, { rows[2].results.share, ran })
  end)

  it("runs again what a changed module, script or flag affects", function()
    run("", "KILL")
    folder:write("work/lib/divisor.lua", "return 8")
    assert.equal("123", select(2, run("", "KILL")))
    folder:write("work/a.lua", SCRIPT .. "\n")
    assert.equal("123", select(2, run("", "KILL")))
    assert.equal("123", select(2, run("--link pcie3", "KILL")))
    assert.equal("1234", select(2, resumed_rows "--capacity 1GiB"))
  end)

  it("watches a module whose name the script computes", function()
    folder:write(
      "work/a.lua",
      (SCRIPT:gsub('require "lib.divisor"', 'require("lib." .. "divisor")'))
    )
    run("", "KILL")
    folder:write("work/lib/divisor.lua", "return 8")
    assert.equal(1 / 8, resumed_rows()[2].results.share)
  end)

  it("runs again only the rows that read a file which has changed, or was not there", function()
    local reads =
      'local data = io.open("d\\233ta" .. n) ml.result("data", data and data:read "*a" or "")'
    folder:write("work/a.lua", SCRIPT .. reads)
    folder:write("d\233ta1", "old")
    run("", "KILL")
    folder:write("d\233ta1", "new")
    assert.equal("13", select(2, run("", "KILL")))
    folder:write("d\233ta2", "made")
    local rows, ran = resumed_rows()
    assert.same({ "new", "made", "234" }, { rows[2].results.data, rows[3].results.data, ran })
  end)

  it("follows a link that has come to lead elsewhere", function()
    folder:write("work/a.lua", SCRIPT .. 'ml.result("data", io.lines "data"())')
    folder:run "echo old >one; echo new >two; ln -s one data"
    run("", "KILL")
    folder:run "ln -sf two data"
    assert.equal("new", resumed_rows()[2].results.data)
  end)

  it("says that it resumes, and only then", function()
    assert.equal("", run().stderr)
    run("", "KILL")
    assert.contains(run().stderr, "resuming with 3 of 5 rows from grid.yaml.journal")
  end)

  it("spares a file that only its earlier rows read", function()
    folder:write("work/a.lua", SCRIPT .. 'if n == 1 then io.open "rows.csv" end')
    folder:write("rows.csv", "data")
    run("", "KILL")
    assert.same({ 2, "data" }, { run("-o rows.csv").status, folder:read "rows.csv" })
  end)

  it("replays a changed recording, and keeps the other rows of a changed grid", function()
    run("", "KILL")
    folder:write("job.trace", "a 1 200 0\n")
    folder:write("grid.yaml", "workloads: [job.trace, work/a.lua]\nparams: { n: [5, 2, 1] }")
    local rows, ran = resumed_rows()
    assert.same(
      { 200, 5 * api.MiB, 2 * api.MiB, api.MiB },
      api.column(rows, "peak_requested_bytes")
    )
    assert.equal("5", ran)
  end)

  it("keeps the row of a folder of ranks until a rank changes, comes or goes", function()
    for change, expected in pairs {
      ["true"] = { "2", 2e8 },
      ["echo 'step 1' >ranks/train.log; cp grid.yaml* ranks; touch ranks/0.out"] = { "2", 2e8 },
      ["echo 'a 1 900000000 0' >ranks/rank0.trace"] = { "1", 9e8 },
      ["mkdir ranks/late; echo 'a 1 300000000 0' >ranks/late/rank2.trace"] = { "1", 3e8 },
      ["rm ranks/rank1.trace"] = { "1", 1e8 },
    } do
      folder:run "rm -rf ranks"
      folder:write("ranks/rank0.trace", "a 1 100000000 0\n")
      folder:write("ranks/rank1.trace", "a 1 200000000 0\n")
      folder:write("grid.yaml", "workloads: [ranks, work/a.lua]\nparams: { n: [1, 3] }")
      run("", "KILL")
      folder:run(change)
      local result = run()
      local peak = shell.decode(result.stdout).results[1].peak_requested_bytes
      assert.same(expected, { result.stderr:match "resuming with (%d)", peak }, change)
    end
  end)

  it("runs again the rows of a policy whose file has changed", function()
    local policy = "return { place = function(pool) return pool:grow(%d), 0, 4 * 2 ^ 20 end }"
    folder:write("grid.yaml", folder:read "grid.yaml" .. "\npolicy: mine.lua")
    folder:write("mine.lua", policy:format(8 * api.MiB))
    assert.equal("123", select(2, run("", "KILL")))
    folder:write("mine.lua", policy:format(6 * api.MiB))
    local rows, ran = resumed_rows()
    assert.same({ "mine.lua", 6 * api.MiB }, { rows[1].policy, rows[1].peak_reserved_bytes })
    assert.equal("1234", ran)
  end)

  it("runs again the rows of a policy whose module has changed", function()
    local policy = "local size = require 'size' "
      .. "return { place = function(pool) return pool:grow(size), 0, 4 * 2 ^ 20 end }"
    folder:write("grid.yaml", folder:read "grid.yaml" .. "\npolicy: mine.lua")
    folder:write("mine.lua", policy)
    folder:write("size.lua", "return 8 * 2 ^ 20")
    run("", "KILL")
    folder:write("size.lua", "return 6 * 2 ^ 20")
    local rows = resumed_rows()
    assert.same(
      { 6 * api.MiB, 6 * api.MiB },
      { rows[1].peak_reserved_bytes, rows[2].peak_reserved_bytes }
    )
  end)

  it("takes over a journal of release 0.1, whose rows name no inputs", function()
    local entry = '[1,"1 10 1.0",false,false,[],[]]\t{"fits":true,"peak_requested_bytes":1}'
    local sum = require("memlab.native").internal.checksum(entry)
    folder:write("grid.yaml.journal", ("# memlab sweep journal 1\n%d %s\n"):format(sum, entry))
    local result, ran = run()
    assert.same({ 0, "", "1234" }, { result.status, result.stderr, ran })
    assert.is_nil(folder:read "grid.yaml.journal")
  end)

  it("starts again with --fresh", function()
    run("", "KILL")
    assert.equal("1234", select(2, resumed_rows "--fresh"))
  end)

  it("only warns if it can keep no journal, and leaves another's file alone", function()
    folder:write("grid.yaml.journal", "os.exit(9)")
    local result = run "--fresh"
    assert.same({ 0, "os.exit(9)" }, { result.status, folder:read "grid.yaml.journal" })
    assert.contains(result.stderr, "is not a sweep's journal")

    folder:run "rm grid.yaml.journal && mkdir grid.yaml.journal"
    local unwritable = run()
    assert.same({ 0, result.stdout }, { unwritable.status, unwritable.stdout })
    assert.contains(unwritable.stderr, "cannot be resumed")
  end)
end)
