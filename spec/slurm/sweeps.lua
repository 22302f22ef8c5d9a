-- Sweeps on the real Slurm that `run`, beside this, starts. So it is not named as a spec is, and
-- only `./dev test-slurm` loads it.
require "spec.support.text"
local captures = require "spec.support.fake_captures"
local journals = require "memlab.analysis.sweep.journal"
local shell = require "spec.support.shell"
local terminal = require "spec.support.terminal"

local UNSHARED = assert(os.getenv "MEMLAB_UNSHARED", "run this with ./dev test-slurm")

-- It logs each run. The row that $HOLD names waits until there is a file called go.
local SCRIPT = [[
local ml = require "memlab"
local n = ml.params({ n = 0 }).n
os.execute(("printf %d >>log"):format(n))
if tostring(n) == os.getenv "HOLD" then
  os.execute "echo $SLURM_JOB_ID >held; until [ -e go ]; do sleep 0.05; done"
end
assert(n ~= 9, "nine is too many")
ml.result("share", n / require "divisor")
ml.result("empty", {})
ml.device():alloc(n * 2 ^ 20)
]]

local FILES = {
  ["grid.yaml"] = "workloads: a.lua\nparams: { n: [1, 2, 3, 4, 5] }",
  ["a.lua"] = SCRIPT,
  ["divisor.lua"] = "return 7",
  ["job.trace"] = "a 1 3000000 0\na 2 100 0\nf 1\na 3 30000000 0\n",
}

-- Row 1 runs here, to show the script's parameters. One task has rows 2 to 5.
local SWEEP = "memlab sweep grid.yaml --json --threads 1 "

local AWAIT = 'await() { timeout 60 sh -c "until $1; do sleep 0.05; done" || exit 99; }\n'

describe("a sweep on Slurm", function()
  local folder, expected

  local function run(command)
    folder:write("log", "")
    local result = folder:run(AWAIT .. command)
    result.ran = folder:read "log"
    return result
  end

  local function queue()
    return folder:run("squeue --noheader --array --states=pending,running --format=%T").stdout
  end

  local function assert_finishes(command, rows)
    local result = run(command)
    assert.equal(0, result.status, result.stderr)
    assert.same({ expected, rows }, { result.stdout, result.ran })
    assert.equal("", folder:run("ls -d grid.yaml.*").stdout)
    assert.equal("", queue())
    return result
  end

  -- Runs `action` while a task is in the middle of row 4. $! is then the sweep.
  local function at_row_4(action, flags)
    local start = "HOLD=4 env --default-signal=INT %s --slurm %s & await '[ -s held ]'; %s; wait $!"
    return run(start:format(SWEEP, flags or "", action))
  end

  -- As when a login is cut off.
  local function leave_job_running()
    assert.equal("1234", at_row_4("kill -HUP $!").ran)
    assert.equal("RUNNING\n", queue())
  end

  setup(function()
    expected = shell.run(SWEEP, FILES).stdout
    assert.equal(5, #shell.decode(expected).results)
  end)

  before_each(function()
    folder = shell.folder(FILES)
  end)

  after_each(function()
    folder:run "scancel --partition=all"
    folder:remove()
  end)

  describe("prints and writes what a local one does", function()
    local function assert_same_as_local(line, files)
      local function outcome(flags)
        local result = run(line .. flags)
        local written = {}
        for _, name in ipairs(files or {}) do
          written[name] = assert(folder:read(name))
          assert(os.remove(folder.path .. "/" .. name))
        end
        return { result.status, result.stdout, written }, result
      end
      local here, there, result = outcome "", outcome " --slurm"
      assert.same(here, there, result.stderr)
      assert.contains(result.stderr, "submitted job")
      return result
    end

    it("for each kind of workload, with errors, in more groups than MaxArraySize", function()
      folder:write("memlab.yaml", "overhead: 1MiB")
      run(("cp %s/scripts/policies/first_fit.lua own.lua"):format(shell.quote(shell.root)))
      folder:write(
        "grid.yaml",
        ([[
workloads: [a.lua, job.trace, missing.trace, [luajit, %q, "batch={n}"] ]
params: { n: [1, 9] }
policies: [pytorch, caching, own.lua]
capacities: [600MiB, 2GiB]
]]):format(captures.program)
      )
      local files = { "o.csv", "o.json", "o.html", "o.md", "o.tex", "o.svg" }
      local line = "memlab sweep grid.yaml --baseline pytorch -o " .. table.concat(files, " -o ")
      local result = assert_same_as_local(line, files)
      assert.contains(result.stderr, "35 rows in 4 tasks")
      assert.contains(result.stdout, "nine is too many")
    end)

    it("for metrics that take a search", function()
      folder:write(
        "grid.yaml",
        "workloads: [a.lua, job.trace]\nparams: {n: [2, 9]}\ncapacity: [1GiB, 2GiB]"
      )
      local result =
        assert_same_as_local "memlab sweep grid.yaml --json -j 2 --metric min_capacity_bytes"
      assert.is_number(shell.decode(result.stdout).results[6].min_capacity_bytes)
    end)

    it("for a search whose rows share a capture", function()
      local grid = "workloads: [[luajit, %q]]\noptions: ['', 'expandable_segments:True']"
      folder:write("grid.yaml", grid:format(captures.program))
      assert_same_as_local "memlab sweep grid.yaml --json --metric min_capacity_bytes"
    end)

    it("under any names", function()
      local odd = 'it\'s a "%j" $x \\ [*] \255'
      local moved = ("mkdir %s && cp *.lua %s && cp grid.yaml %s/%s && cd %s"):gsub(
        "%%s",
        function()
          return shell.quote(odd)
        end
      )
      local sweep = ("memlab sweep %s --json -j 1"):format(shell.quote(odd))
      local flags = [[--sbatch '-J "my 100% job"' --sbatch=--comment=\"it\'s\ \$HOME\"]]
      local result = run(("%s && %s --slurm %s"):format(moved, sweep, flags))
      assert.same({ 0, expected }, { result.status, result.stdout }, result.stderr)
      local job = result.stderr:match "job (%d+)"
      assert.equal("my 100% job|it's $HOME\n", run("squeue -h -t all -o '%j|%k' -j " .. job).stdout)
    end)

    it("though Slurm's variables are set, and keeps its own from a captured program", function()
      folder:write(
        "job.sh",
        'env | grep -E "^(SLURM|SBATCH)" | sort >>seen; exec ' .. captures.line
      )
      folder:write("grid.yaml", "workloads: [[sh, job.sh]]")
      local variables = "SLURM_NTASKS=1 SBATCH_WAIT=1 SBATCH_EXPORT=NONE SBATCH_ARRAY_INX=3 "
        .. "SQUEUE_PARTITION=other "
      assert_same_as_local(variables .. "memlab sweep grid.yaml --allow-writes", { "seen" })
    end)
  end)

  it("loses only the row in progress of a killed task", function()
    local killed = at_row_4 "scancel --full --signal=KILL $(cat held)"
    assert.same({ 2, "", "1234" }, { killed.status, killed.stdout, killed.ran })
    assert.contains(killed.stderr, "left 2 of 5 rows unfinished")
    assert.contains(assert_finishes(SWEEP .. "--slurm", "45").stderr, "resuming with 3 of 5 rows")
  end)

  it("keeps the row of a folder of ranks when a task is killed", function()
    folder:write("ranks/rank0.trace", FILES["job.trace"])
    folder:write("grid.yaml", "workloads: [ranks, a.lua]\nparams: { n: [1, 4] }")
    assert.equal(2, at_row_4("scancel $(cat held)").status)
    assert.contains(run(SWEEP .. "--slurm").stderr, "1 row in 1 task")
  end)

  it("loses only the capture in progress of a cancelled task", function()
    folder:write(
      "job.sh",
      ([[
printf $1 >>log
if [ $1 = "$HOLD" ]; then echo >held; sleep 60; fi
exec %s batch=$1]]):format(captures.line)
    )
    folder:write("grid.yaml", "workloads: [[sh, job.sh, '{n}']]\nparams: { n: [3, 4, 5] }")
    local unbroken = run(SWEEP .. "--allow-writes").stdout
    assert.equal("34", at_row_4("scancel --partition=all", "--allow-writes").ran)
    local result = run(SWEEP .. "--slurm --allow-writes")
    assert.same({ unbroken, "45" }, { result.stdout, result.ran })
  end)

  it("is finished locally after a task was cancelled", function()
    assert.contains(at_row_4("scancel $(cat held)").stderr, "(tasks: 1 cancelled)")
    assert_finishes(SWEEP, "45")
  end)

  it("goes on by itself when a task is requeued, as on pre-emption", function()
    -- A node refuses to start a job within the second in which it was killed.
    local requeue = "job=$(cat held); scontrol requeue $job; "
      .. "await '[ $(squeue -h -o %T) = PENDING ]'; touch go; "
      .. "sleep 1; scontrol update job=$job StartTime=now"
    local result = at_row_4(requeue)
    assert.same(
      { 0, expected, "123445" },
      { result.status, result.stdout, result.ran },
      result.stderr
    )
  end)

  it("cancels the job on Ctrl-C, and prints the finished rows", function()
    local stopped = at_row_4 "await '[ $(wc -l <grid.yaml.journal) = 4 ]'; kill -INT $!"
    assert.equal(130, stopped.status)
    assert.same(
      { unpack(shell.decode(expected).results, 1, 3) },
      shell.decode(stopped.stdout).results
    )
    assert.equal("", queue())
    assert_finishes(SWEEP .. "--slurm", "45")
  end)

  it("cancels a job that sbatch accepts only after Ctrl-C", function()
    folder:write("slow/sbatch", '#!/bin/sh\ntouch asked; sleep 2; PATH=${PATH#*:}; sbatch "$@"')
    local start = "chmod +x slow/*; PATH=$PWD/slow:$PATH setsid env --default-signal=INT "
    local stopped = run(
      start .. SWEEP .. "--slurm --sbatch --hold & await '[ -e asked ]'; kill -INT -$!; wait $!"
    )
    assert.equal(130, stopped.status)
    local is_cancelled = "squeue -h -t all -o %T -j $(cat grid.yaml.slurm/job) | grep -q CANCELLED"
    assert.equal(0, run(("await '[ -s grid.yaml.slurm/job ] && %s'"):format(is_cancelled)).status)
    assert_finishes(SWEEP, "2345")
  end)

  it("shows why a job is pending", function()
    local screen = terminal.open(FILES)
    finally(terminal.close)
    terminal.start(shell.quote(shell.memlab) .. " sweep grid.yaml --slurm --sbatch --hold")
    terminal.await "job %d+, 0%% done; tasks: 4 pending %(JobHeldUser%)"
    terminal.press "C-c"
    assert.contains(terminal.expect "status 130", "cancelled job")
    assert.same({ "", "1" }, { queue(), screen:read "log" })
  end)

  describe("whose job has outlived it", function()
    before_each(leave_job_running)

    it("follows that job, and submits no other", function()
      local again = SWEEP .. "--slurm 2>said & await 'grep -q following said'; touch go; wait $!"
      assert_finishes(again, "5")
      assert.is_nil(folder:read("said"):find "submitted")
    end)

    it("takes the rows that it went on to finish", function()
      run "touch go; await '[ -z \"$(squeue -h)\" ]'"
      assert_finishes(SWEEP .. "--slurm", "")
    end)

    it("runs a row again if a figure in its file is damaged", function()
      run "touch go; await '[ -z \"$(squeue -h)\" ]'"
      run "sed -i s/5242880/5242881/ grid.yaml.slurm/*/5.statistics"
      assert_finishes(SWEEP .. "--slurm", "5")
    end)

    for damage, command in pairs { emptied = ": >", lost = "rm", changed = "sed -i s/t/d/" } do
      it("cancels it, and keeps its rows, if its manifest is " .. damage, function()
        run(command .. " grid.yaml.slurm/manifest")
        assert.contains(assert_finishes(SWEEP .. "--slurm", "45").stderr, "cancelled job")
      end)
    end

    it("cancels it to finish locally", function()
      assert.contains(assert_finishes(SWEEP, "45").stderr, "cancelled Slurm job")
    end)

    it("cancels it for --fresh", function()
      assert_finishes(SWEEP .. "--slurm --fresh", "12345")
    end)

    it("cancels it if the grid has changed, and keeps the rows that still hold", function()
      folder:write("grid.yaml", "workloads: a.lua\nparams: { n: [1, 6, 3, 4] }")
      local result = run(SWEEP .. "--slurm")
      assert.same({ run(SWEEP).stdout, "64" }, { result.stdout, result.ran })
      assert.equal("", queue())
    end)

    it("leaves alone another job that has come to have its id", function()
      local other = "scancel $(cat held); sbatch --parsable -o /dev/null --wrap 'sleep 60' >other"
      local result = run(other .. "; mv other grid.yaml.slurm/job; " .. SWEEP .. "--slurm")
      assert.same({ expected, "45", "RUNNING\n" }, { result.stdout, result.ran, queue() })
    end)

    it("takes none of its rows if an input has changed", function()
      folder:write("divisor.lua", "return 8")
      local result =
        run(SWEEP .. "--slurm 2>said & await 'grep -q following said'; touch go; wait $!")
      assert.equal(run(SWEEP).stdout, result.stdout)
      assert.not_equal(expected, result.stdout)
    end)
  end)

  it("waits for results that show only after the job has ended", function()
    folder:write(
      "late/squeue",
      [[#!/bin/sh
PATH=${PATH#*:}
until [ -z "$(squeue -h)" ]; do sleep 0.05; done
results=$(echo grid.yaml.slurm/memlab-*)
mv $results/*.statistics late
(sleep 3; mv late/*.statistics $results) >/dev/null 2>&1 &
squeue "$@"]]
    )
    assert_finishes("chmod +x late/*; PATH=$PWD/late:$PATH " .. SWEEP .. "--slurm", "12345")
  end)

  it("submits one job when it is started twice at once", function()
    local start = SWEEP .. "--slurm --sbatch --hold 2>>said & "
    local both = "await '[ $(grep -Ec \"job [0-9]|submitting|cannot make\" said) = 2 ]'"
    run(("%s first=$!; %s %s; kill $first $!; wait"):format(start, start, both))
    assert.equal("PENDING\n", queue())
  end)

  describe("that a second sweep finishes first", function()
    local function overtaken(second)
      return at_row_4(("kill -STOP $!; first=$!; (%s); kill -CONT $first"):format(second))
    end

    it("runs the rows that it missed, if that one followed its job", function()
      local follow = SWEEP .. "--slurm >second 2>said & await 'grep -q following said'; touch go"
      local result = overtaken(follow .. "; wait $!")
      assert.same({ 0, expected, expected }, { result.status, result.stdout, folder:read "second" })
    end)

    it("says so, if that one cancelled its job", function()
      local result = overtaken(SWEEP .. ">second")
      assert.same({ 2, expected }, { result.status, folder:read "second" })
      assert.contains(result.stderr, "another sweep of this grid has taken over")
    end)
  end)

  it("follows its job though the last of sbatch's options lacks a value", function()
    assert_finishes(SWEEP .. "--slurm --sbatch --job-name", "12345")
  end)

  it("passes on a refusal by sbatch, and leaves no folder", function()
    local refused = run(SWEEP .. "--slurm --sbatch '--partition nowhere'")
    assert.equal(2, refused.status)
    assert.contains(refused.stderr, "invalid partition specified: nowhere")
    assert_finishes(SWEEP .. "--slurm", "2345")
  end)

  it("spares a folder of its name that is not its own", function()
    local with_checksum = journals.encode_line("manifest", { name = "." })
    for _, manifest in ipairs { '{"name": "."}', with_checksum } do
      folder:write("grid.yaml.slurm/manifest", manifest)
      assert.contains(run(SWEEP .. "--slurm").stderr, "cannot make grid.yaml.slurm")
      assert.equal(expected, run(SWEEP).stdout)
      assert.equal(manifest, folder:read "grid.yaml.slurm/manifest")
    end
  end)

  it("says when the nodes cannot see the grid's folder", function()
    local result = run(("cp *.* %s && cd %s && %s --slurm"):format(UNSHARED, UNSHARED, SWEEP))
    assert.equal(2, result.status)
    assert.contains(result.stderr, "No task wrote to grid.yaml.slurm; can the nodes see it?")
  end)

  it(
    "says when they cannot see an input, and takes a node's own copy only if it is alike",
    function()
      local path = UNSHARED .. "/own.trace"
      folder:write("grid.yaml", "workloads: " .. path)
      local function with_copy(command)
        run(("sbatch -o /dev/null --wrap '%s'; await '[ -z \"$(squeue -h)\" ]'"):format(command))
        return run(SWEEP .. "--slurm")
      end
      run("cp job.trace " .. path)
      assert.contains(run(SWEEP .. "--slurm").stderr, "a node does not see " .. path)
      assert.contains(
        with_copy("tr 3 4 <job.trace >" .. path).stderr,
        "a node does not see " .. path
      )
      assert.equal(with_copy("cp job.trace " .. path).stdout, run(SWEEP).stdout)
    end
  )
end)
