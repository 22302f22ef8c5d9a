-- The forms that a message takes in real logs, and the commands that are given one.
require "spec.support.text"
local json = require "dkjson"
local logs = require "spec.support.logs"
local shell = require "spec.support.shell"
local tables = require "memlab.tables"

local GiB, MiB = 2 ^ 30, 2 ^ 20

local FIGURES = {
  gpu = 2,
  request = 2304,
  total = 24320,
  free = 1000.25,
  allocated = 17664,
  cached = 4352,
  allowed = 24320,
  processes = { { 512, pid = 41234 }, { 22528 } },
}
local MESSAGE = logs.message(FIGURES)
local LISTED = logs.message(tables.copy(FIGURES, { wording = "reserved" }))
local OTHER = logs.message(tables.copy(FIGURES, { gpu = 5, request = 96, free = 11.5, cached = 7 }))

local function check(result, case)
  assert.same(
    { "fragmented", 2, 2.25 * GiB, 23.75 * GiB, 1000.25 * MiB, 17.25 * GiB, 21.5 * GiB, "CUDA" },
    {
      result.verdict,
      result.index,
      result.request_bytes,
      result.capacity_bytes,
      result.free_bytes,
      result.allocated_bytes,
      result.reserved_bytes,
      result.platform or "CUDA",
    },
    case
  )
  assert.equal(1, result.count, case)
end

local function check_alone(text)
  local result = logs.explain(text)
  check(result, text:sub(-2000))
  assert.equal(1, #result.failures, text:sub(-2000))
  return result
end

-- Pieces of a width, after a first one that may be shorter.
local function pieces(text, width, first)
  local all = { text:sub(1, first or width) }
  for start = (first or width) + 1, #text, width do
    all[#all + 1] = text:sub(start, start + width - 1)
  end
  return all
end

local function wrapped(text, format, width, first)
  local number = 0
  return table.concat(tables.map(pieces(text, width, first), function(piece)
    number = number + 7
    return (format:gsub("NN", ("%02d"):format(number % 60)):gsub("TEXT", { TEXT = piece }))
  end))
end

local function utf16(text)
  return "\255\254" .. text:gsub(".", "%0\0")
end

describe("a message that is broken into lines", function()
  for name, format in pairs {
    ["by a terminal"] = "TEXT\n",
    ["with CRLF and blank lines"] = "TEXT\r\n\r\n",
    ["under a rank"] = "[rank3]: TEXT\n",
    ["under srun's label"] = " 3: TEXT\n",
    ["under a time"] = "2025-01-02T10:11:NN.0NNZ TEXT\n",
    ["under a coloured prefix"] = "\27[36m(Worker pid=77)\27[0m ERROR 01-02 10:11:NN TEXT\n",
    ["in a box"] = "│ TEXT   │\n",
    ["in a quotation"] = "> TEXT\n",
    ["in a notebook"] = '    "TEXT\\n",\n',
    ["in records of JSON"] = '{"log":"TEXT\\n","stream":"stderr","time":"10:11:NN"}\n',
    ["between the lines of a progress bar"] = "TEXT\n NN%|##   | NN/60 [00:NN<00:10]\r",
  } do
    it("is read " .. name .. ", wherever the breaks fall", function()
      for first = 1, 24 do
        check_alone(wrapped(MESSAGE, format, 24, first))
        check_alone(wrapped(LISTED, format, 71, 3 * first))
      end
    end)
  end

  it("is read between another rank's", function()
    for width = 30, 90, 3 do
      local lines, other = {}, pieces(OTHER, width)
      for position, piece in ipairs(pieces(MESSAGE, width)) do
        lines[position] = ("[rank2]: %s\n[rank5]: %s\n"):format(piece, other[position] or "")
      end
      local result = logs.explain(table.concat(lines))
      check(result, width)
      assert.same({ 1000.25 * MiB, 11.5 * MiB }, tables.pluck(result.failures, "free_bytes"))
    end
  end)

  it("takes nothing from the message after it, if it is cut short", function()
    local result = logs.explain(OTHER:match "^.-GPU " .. "\nstep 5 of 9\n" .. MESSAGE)
    assert.same({ 96 * MiB }, { result.failures[1].request_bytes, result.failures[1].free_bytes })
    check(result)
  end)
end)

describe("a message is read", function()
  local COLOURED = MESSAGE:gsub("[%d.]*%d", "\27[1;36m%0\27[0m")
  for name, text in pairs {
    ["with its numbers in colour"] = COLOURED,
    ["with what is left of colours"] = COLOURED:gsub("\27", ""),
    ["with colours that are spelt out"] = COLOURED:gsub("\27", "^["),
    ["in JSON"] = json.encode { text = "Traceback:\n" .. COLOURED .. "\n" },
    ["in JSON in JSON"] = json.encode { json.encode { wrapped(COLOURED, "TEXT\n", 9000) } },
    ["in a Python string"] = ("b'%s'"):format(COLOURED:gsub("\27", "\\x1b")),
    ["after a progress bar"] = ("\r 10%|█    | 1/10"):rep(5000) .. MESSAGE,
    ["after backspaces"] = ("1/9 [=>...]" .. ("\b"):rep(11)):rep(50) .. MESSAGE,
    ["after a hole"] = "The job has started.\n" .. ("\0"):rep(5000) .. MESSAGE,
    ["with its numbers in bold"] = MESSAGE:gsub("[%d.]*%d", "**%0**"),
    ["in HTML"] = MESSAGE:gsub("([%d.]*%d) ", '<span class="n">%1</span>&nbsp;'),
    ["with decimal commas"] = MESSAGE:gsub("(%d)%.(%d)", "%1,%2"),
    ["with its thousands apart"] = MESSAGE:gsub("1000", "1,000"),
    ["after the warning of a retry"] = "memory allocation failed with OOM on device 2\n" .. MESSAGE,
    ["with no-break spaces"] = MESSAGE:gsub(" ", "\194\160"),
    ["with its GPU as a character"] = MESSAGE:gsub("GPU 2", "GPU \2"),
    ["in UTF-16"] = utf16(("step\r\n"):rep(100000) .. MESSAGE),
    ["after a line like a trace's"] = "device cuda:0\n" .. MESSAGE,
    ["after a line like a script's"] = "-----\n" .. MESSAGE,
    ["in a comment"] = "# " .. MESSAGE .. "\n",
    ["after words that are no message"] = "If CUDA out of memory occurs, retry.\n" .. MESSAGE,
  } do
    it(name, function()
      check_alone(text)
    end)
  end

  it("after thousands of processes have begun one and not gone on", function()
    local lines = {}
    for pid = 1, 20000 do
      lines[pid] = ("(pid=%d) out of memory\n"):format(pid)
    end
    check_alone(table.concat(lines) .. MESSAGE)
  end)

  it("among a flood of other errors, each of which is counted", function()
    local flood = ("CUDA error: out of memory\n"):rep(100000)
    local result = logs.explain(flood .. MESSAGE .. "\n" .. OTHER .. "\n" .. flood)
    check(result)
    assert.same({ 1, 100001, 100002 }, tables.pluck(result.failures, "line"))
    assert.same({ 200000, 1, 1 }, tables.pluck(result.failures, "count"))
    assert.same({}, result.warnings)
  end)

  it("after more warnings than are kept", function()
    local lines = {}
    for rank = 1, 5000 do
      lines[rank] = ("[rank%d]: allocation failed with OOM on device 2\n"):format(rank)
    end
    check(logs.explain(table.concat(lines) .. MESSAGE .. "\nDetected 1 oom_kill event\n"))
  end)

  it("twice from one line", function()
    assert.same({ 2, 5 }, tables.pluck(logs.explain(MESSAGE .. OTHER).failures, "index"))
  end)

  it("once wherever it falls in a long log, with its line", function()
    for _, edge in ipairs { 224 * 1024, 256 * 1024 } do
      for length = edge - 400, edge + 40, 11 do
        local lines = math.floor(length / 10)
        local text = ("123456789\n"):rep(lines) .. ("x"):rep(length % 10) .. MESSAGE
        assert.equal(lines + 1, check_alone(text .. ("\n"):rep(300000)).line)
      end
    end
  end)

  for prefix, sender in pairs {
    ["[rank12]: "] = { rank = 12 },
    ["[default4]:"] = { rank = 4 },
    ["3: [rank27]: "] = { rank = 27 },
    ["[1,6]<stderr>:"] = { rank = 6 },
    ["node-7: [rank9]: "] = { host = "node-7", rank = 9 },
    ["(RayWorker pid=881, ip=10.0.0.4) "] = { pid = 881, host = "10.0.0.4" },
    ['{"rank": 5, "text": "Traceback\\n  File x\\n'] = { rank = 5 },
    ["12:30:45 ERROR: /runs/rank3/train.py "] = {},
  } do
    it("with its sender after " .. prefix, function()
      assert.same(sender, tables.pick(check_alone(prefix .. MESSAGE), { "rank", "pid", "host" }))
    end)
  end
end)

describe("memlab explain, given a log,", function()
  local function run(command, log)
    return shell.run(command, { ["job.log"] = log or MESSAGE })
  end

  it("reads a file, a pipe or gzip", function()
    for _, command in ipairs {
      "memlab explain job.log --json",
      "cat job.log | memlab explain - --json",
      "gzip <job.log | memlab explain /dev/stdin --json",
    } do
      check(shell.decode(run(command).stdout), command)
    end
  end)

  it("draws the card, marks the remedy as unproven, and ends with the capture", function()
    local result = run "COLUMNS=44 memlab explain job.log"
    assert.equal(0, result.status)
    assert.matches("^Fragmented: a request for 2.25 GiB failed on GPU 2", result.stdout)
    -- 40 cells of 608 MiB
    assert.contains(result.stdout, "\n  " .. ("#"):rep(29) .. ":::::::+@..\n")
    assert.matches("@ +512.00 MiB +2.1%% +other processes\n", result.stdout)
    assert.contains(result.stdout, "(unproven)\n  export ")
    assert.matches("\n +memlab capture %-%-capacity 23.75GiB [^\n]*\n$", result.stdout)
  end)

  it("groups the ranks that failed alike", function()
    local log = ("[rank5]: %s\n[rank2]: %s\n[rank6]: %s\n"):format(OTHER, MESSAGE, OTHER)
    local shown = run("memlab explain job.log", log).stdout
    assert.matches(
      "1 +2 +96.00 MiB +%a+ +rank 5, rank 6\n +2 +1 +2.25 GiB +fragmented +rank 2\n",
      shown
    )
  end)

  it("answers from what comes before the damage in a file", function()
    local result = run "(cat job.log; seq 200000) | gzip | head -c 100000 | memlab explain - --json"
    check(shell.decode(result.stdout))
    assert.contains(result.stderr, "cut short; only what comes before that was read")
  end)

  it("sends none of its text to the terminal as control", function()
    local name = "\27]0;title\7\27[2J\155\194\155\b"
    local smi = logs.nvidia_smi {
      { name = "Idle", used = 0, total = 1 },
      { name = "Idle", used = 0, total = 1 },
      { name = "A" .. name, used = 23040, total = 24576, processes = { { 41234, name, 512 } } },
    }
    local shown = run("memlab explain job.log", smi .. name .. "host1: " .. MESSAGE).stdout
    assert.contains(shown, "pid 41234  ]0;title")
    assert.is_nil(shown:find "[^\n -~]")
  end)

  it("says so if there is no message, and how to get one", function()
    for _, log in ipairs { "Epoch 1\nKilled\n", '{"loss": 1}', "see: CUDA out of memory\n" } do
      local result = run("memlab explain job.log", log)
      assert.equal(2, result.status)
      assert.contains(result.stderr, "job.log: this text is no recording, and has no out-of-memory")
      assert.contains(result.stderr, "2>&1")
    end
  end)

  it("still names the fault in a damaged trace", function()
    assert.contains(run("memlab explain job.log", "a 1 512 0\nf 2\n").stderr, "job.log:2: ")
  end)
end)

describe("another command, given a log,", function()
  for _, command in ipairs { "info", "replay", "tune", "fit", "diff", "shrink" } do
    it("points to explain: " .. command, function()
      for _, log in ipairs { MESSAGE, ("step 1\n"):rep(100000) .. MESSAGE } do
        local result = shell.run(("memlab %s job.log"):format(command), { ["job.log"] = log })
        assert.equal(2, result.status)
        assert.contains(result.stderr, "'memlab explain'")
      end
    end)
  end
end)
