local api = require "spec.support.api"
local ml = require "memlab"
local shell = require "spec.support.shell"

-- The first fit and the best fit both leave a hole where 1 was that is too small for 3.
local HOLE = "a 1 100 0\na 2 100 0\nf 1\na 3 200 0\n"

-- At most 7 bytes are live, but no plan is lower than 8, by brute force.
local NO_PLAN_AT_PEAK = "id,lower,upper,size\n"
  .. "a,0,1,3\nb,0,2,4\nc,1,4,1\nd,1,3,2\ne,2,3,2\nf,2,4,2\ng,3,6,4\nh,4,5,3\n"

describe("the planned policy", function()
  local folder
  before_each(function()
    folder = shell.folder()
  end)
  after_each(function()
    folder:remove()
  end)

  local function replay(text, settings)
    settings = settings or {}
    settings.policy = "planned"
    return ml.replay(folder:write("job", text), settings)
  end

  local function reserved(text, settings)
    return replay(text, settings).stats.peak_reserved_bytes
  end

  it("reserves the live peak, once", function()
    local result = replay(HOLE)
    assert.same({ 300, 1 }, { result.stats.peak_reserved_bytes, result.driver_allocs })
  end)

  it("plans older blocks, and requests that failed in the recording", function()
    assert.equal(350, reserved "older_block 1 100 0\na 2 100 0\nf 1\noom 250 0\na 3 200 0\n")
  end)

  it("rounds sizes up to an alignment", function()
    assert.equal(512, reserved(HOLE, { options = "alignment:256" }))
  end)

  it("holds a block until the streams that use it have finished", function()
    assert.equal(200, reserved "a 1 100 0\nr 1 1\nf 1\na 2 100 0\ns 1\n")
    assert.equal(100, reserved "a 1 100 0\nr 1 1\nf 1\ns 1\na 2 100 0\n")
  end)

  it("gives a block behind its stream's work only to that stream", function()
    assert.equal(100, reserved "a 1 100 0\nlaunch 0 5\nf 1\na 2 100 0\n")
    assert.equal(200, reserved "a 1 100 0\nlaunch 0 5\nf 1\na 2 100 1\n")
  end)

  it("keeps streams apart if they never finish", function()
    assert.equal(200, reserved(("a 1 100 0\nlaunch 0 5\nf 1\na 1 100 1\nlaunch 1 5\nf 1\n"):rep(9)))
  end)

  it("waits for a stream rather than fail", function()
    assert.equal(0, replay("a 1 100 0\nr 1 1\nf 1\na 2 100 0\n", { capacity = 100 }).ooms)
  end)

  it("fails only the requests that no plan has room for", function()
    local result = replay(HOLE .. "a 4 1 0\nf 3\na 5 200 0\n", { capacity = 300 })
    assert.same({ 1, 300 }, { result.ooms, result.stats.peak_requested_bytes })
  end)

  it("says how far from the bound it stopped, unless it has proved that it is there", function()
    local file = folder:write("job.csv", NO_PLAN_AT_PEAK)
    local hasty = folder:run("memlab replay --json --options budget:0 " .. file)
    local gap = shell.decode(hasty.stdout).stats.peak_reserved_bytes - 7
    local distance = ("%d B (%.2f%%) above the bound of 7 bytes"):format(gap, 100 * gap / 7)
    api.contains(hasty.stderr, "ran out of its budget of 0 steps", distance)
    api.contains(folder:run("memlab convert job.csv a.csv --options budget:0").stderr, distance)
    local patient = folder:run("memlab replay --json " .. file)
    assert.same(
      { "", 8 },
      { patient.stderr, shell.decode(patient.stdout).stats.peak_reserved_bytes }
    )
  end)

  it("gives fit its lowest plan", function()
    assert.equal(300, ml.fit(folder:write("a", HOLE), { policy = "planned" }).min_capacity_bytes)
    assert.equal(8, ml.fit(folder:write("b", NO_PLAN_AT_PEAK), {}).min_capacity_bytes)
  end)

  it("gives fit the height of a plan that is above the live peak", function()
    local large = NO_PLAN_AT_PEAK:gsub("(%d)\n", "%1000000\n")
    assert.equal(8e6, ml.fit(folder:write("b", large), {}).min_capacity_bytes)

    -- A graph takes it to 3000 bytes above the live peak, and waiting for stream 1 saves 7000.
    local text = "begin_graph 0\na 1 3000 0 pool=1\nf 1\nend_graph\n"
      .. "a 2 7000 0\nr 2 1\nf 2\na 3 7000 0\n"
    assert.equal(17000, reserved(text))
    assert.equal(10000, ml.fit(folder:write("c", text), { policy = "planned" }).min_capacity_bytes)
  end)

  it("serves the other analyses", function()
    folder:write("job.trace", HOLE)
    folder:write("grid.yaml", "workloads: [job.trace]\npolicy: [direct, planned]\n")
    for _, command in ipairs { "tune", "explain", "report -o page.html" } do
      assert.equal(0, folder:run(("memlab %s job.trace --policy planned"):format(command)).status)
    end
    local rows = shell.decode(folder:run("memlab sweep grid.yaml --json").stdout).results
    assert.same({ "planned", 300 }, { rows[2].policy, rows[2].peak_reserved_bytes })
  end)

  it("is refused where there is no foresight", function()
    api.contains(api.error_of(ml.device, { policy = "planned" }), "only a replay has", "replay")
    local job = folder:write("job", HOLE)
    api.fails("give another --policy", ml.shrink, job, nil, { policy = "planned", capacity = 250 })
  end)

  it("fails a run once, and only if that opens a device", function()
    folder:write("job.trace", HOLE)
    folder:write("replays.lua", 'require("memlab").replay "job.trace"')
    folder:write("opens.lua", 'require("memlab").device()')
    assert.equal(0, folder:run("memlab run replays.lua --policy planned").status)
    assert.matches(
      "^[^\n]*foresight[^\n]*\n$",
      folder:run("memlab run opens.lua --policy planned").stderr
    )
  end)

  it("replays each GPU of a script on its own card", function()
    folder:write(
      "two.lua",
      [[local ml = require "memlab"
      ml.device({ capacity = "30MiB" }):alloc(ml.params({ n = "25MiB" }).n)
      ml.device({ capacity = "60MiB" }):alloc "50MiB"]]
    )
    local function run(flags)
      return folder:run("memlab replay two.lua --json --policy planned " .. flags)
    end
    local each = shell.decode(run("").stdout).gpus
    assert.same({ 30 * 2 ^ 20, 60 * 2 ^ 20 }, { each[1].capacity_bytes, each[2].capacity_bytes })
    api.contains(run("--arg n=40MiB").stderr, "differ in capacity", "--gpu")
    assert.equal(1, shell.decode(run("--arg n=40MiB --gpu 0").stdout).ooms)
  end)

  it("takes a vast budget only from the user", function()
    local result = replay('device 0 policy="planned" options="budget:1e12,alignment:2"\n' .. HOLE)
    assert.equal("alignment:2", result.options)
    api.contains(result.warnings[1], "5e9 steps at most")
    assert.equal("budget:1e12", replay(HOLE, { options = "budget:1e12" }).options)
  end)

  describe("with a graph", function()
    -- It needs 200 bytes, of which 100 seem free once it is captured.
    local GRAPH = "begin_graph 0\na 1 200 0 pool=1\nf 1\na 2 100 0 pool=1\nend_graph\n"

    it("keeps all of its pool until that is released and free", function()
      assert.equal(300, reserved(GRAPH .. "a 3 100 0\n"))
      assert.equal(300, reserved(GRAPH .. "f 2\na 3 100 0\nrelease_pool 1\n"))
      assert.equal(200, reserved(GRAPH .. "f 2\nrelease_pool 1\na 3 200 0\n"))
    end)

    it("gives it what was freed before it", function()
      assert.equal(200, reserved("a 3 200 0\nf 3\n" .. GRAPH))
    end)

    it("shares a pool between graphs, and no more than that", function()
      local next_graph = "f 2\nbegin_graph 0\na 3 200 0 pool=%d\nend_graph\n"
      assert.equal(200, reserved(GRAPH .. next_graph:format(1)))
      assert.equal(400, reserved(GRAPH .. next_graph:format(2)))
    end)

    it("takes any private pool for one, unless it lends", function()
      local ops = "a 1 200 0 pool=1\nf 1\na 2 100 0\n"
      assert.same({ 300, 200 }, { reserved(ops), reserved("pool 1 use_on_oom\n" .. ops) })
    end)

    it("does not give a pool what it needs only after the job's peak", function()
      local warm_up = "a 8 1000 0\nf 8\n"
      assert.equal(1010, reserved("a 1 10 0 pool=1\n" .. warm_up .. "a 2 1000 0 pool=1\n"))
      assert.equal(1010, reserved("a 1 10 0 pool=1\nf 1\n" .. warm_up .. "a 2 1000 0 pool=1\n"))
    end)

    it("still reuses a pool's bytes across the job's peak, where that needs less", function()
      assert.equal(250, reserved "a 1 200 0 pool=1\nf 1\na 2 50 0\nf 2\na 3 200 0 pool=1\n")
    end)

    it("fits in no less", function()
      local job = folder:write("job", GRAPH .. "a 3 100 0\n")
      assert.equal(300, ml.fit(job, { policy = "planned" }).min_capacity_bytes)
    end)
  end)

  -- HOLE, in which any other policy leaves one. The second asks only when it first places a block.
  for _, policy in ipairs { "planned", "seer.lua" } do
    describe("or " .. policy .. ", given a script,", function()
      local function run(command)
        local result = folder:run(("memlab %s --json --policy %s"):format(command, policy))
        return shell.decode(result.stdout), result.status
      end

      before_each(function()
        folder:write(
          "job.lua",
          [[local ml = require "memlab"
          local n, gpu = ml.params({ n = 100 }).n, ml.device()
          local first = gpu:alloc(n)
          gpu:alloc(n)
          gpu:free(first)
          gpu:alloc(2 * n)]]
        )
        folder:write(
          "seer.lua",
          [[local segment
          return { per_stream = true, place = function(pool, size)
            local all = pool:foresight()
            segment = segment or pool:grow(all[2].size + all[3].size)
            return segment, pool:request().block == 2 and all[3].size or 0, size
          end }]]
        )
      end)

      it("has it recorded and replayed", function()
        local result = run "replay job.lua"
        assert.same({ policy, 300 }, { result.policy, result.stats.peak_reserved_bytes })
        assert.equal(300, run("fit job.lua").min_capacity_bytes)
        assert.equal(0, select(2, run "tune job.lua"))
        assert.equal("fits", run("explain job.lua --capacity 300").verdict)
      end)

      it("judges it by the replay, on its own card", function()
        local result, status = run "replay job.lua --capacity 300"
        assert.same({ 300, 0, 0 }, { result.capacity_bytes, result.ooms, status })
        assert.equal(1, select(2, run "replay job.lua --capacity 299"))
        assert.equal(1000, run("fit job.lua --capacity 3002 --max n").max_value)
        folder:write("grid.yaml", "workloads: [job.lua]\ncapacities: [299, 300]\n")
        local rows = run("sweep grid.yaml").results
        assert.same({ false, true }, { rows[1].fits, rows[2].fits })
        assert.same({ policy, 300 }, { rows[2].policy, rows[2].peak_reserved_bytes })
      end)
    end)
  end

  for options, cause in pairs {
    ["budget:-1"] = "'-1' is not a number of steps",
    ["budget:2s"] = "'2s' is not a number of steps",
    ["budget:1e13"] = "from 0 to 1e12",
    ["alignment:0"] = "'0' is not from 1 byte to 1 GiB",
  } do
    it("refuses " .. options, function()
      api.contains(api.error_of(replay, HOLE, { options = options }), cause)
    end)
  end
end)
