-- Slurm's own commands: submitting an array job, asking after it, and cancelling it.
local errors = require "memlab.errors"
local internal = require("memlab.native").internal
local tables = require "memlab.tables"
local text = require "memlab.text"

local slurm = {}

---@class memlab.SlurmJob
---@field id string
---@field cluster string?

---@class memlab.SlurmStatus
---@field tasks table<string, integer> How many are in each state, such as "RUNNING".
---@field reason string? Why some are pending.
---@field is_alive boolean

---The states that a task does not leave.
local HAS_ENDED = {
  BOOT_FAIL = true,
  CANCELLED = true,
  COMPLETED = true,
  DEADLINE = true,
  FAILED = true,
  NODE_FAIL = true,
  OUT_OF_MEMORY = true,
  PREEMPTED = true,
  REVOKED = true,
  TIMEOUT = true,
}

---sbatch's options that would take the job out of memlab's hands.
local REFUSED = {
  array = { letter = "a", reason = "memlab makes the array; --threads N gives the job N tasks" },
  quiet = { letter = "Q", reason = "sbatch would not tell memlab the job's id" },
  wait = { letter = "W", reason = "it would keep memlab from following the job" },
  wrap = { reason = "memlab gives sbatch the script itself" },
}

---Its options that never take the next word as their value.
local SWITCH_LETTERS = "[HOksv]"
local SWITCHES = {
  "contiguous",
  "exclusive",
  "get-user-env",
  "hold",
  "ignore-pbs",
  "nice",
  "no-kill",
  "no-requeue",
  "overcommit",
  "oversubscribe",
  "parsable",
  "propagate",
  "reboot",
  "requeue",
  "spread-job",
  "test-only",
  "use-min-nodes",
  "verbose",
}

---A user's standing choices that would hide a job, spare it, or keep sbatch from returning.
local UNSET = [[unset SBATCH_WAIT $(env | sed -En 's/^((SQUEUE|SCANCEL)_[A-Z_]*)=.*/\1/p')]]

---LuaJIT does not give a pipe's exit status.
local SHELL = 'exec 2>&1 </dev/null; %s\n(%s)\necho " $?"'

---The shell stores the id, and obeys Ctrl-C, since memlab may be gone before sbatch answers.
local SUBMIT = [[
is_interrupted=
trap is_interrupted=1 INT
trap '' HUP PIPE
(trap '' INT; exec sbatch %s) >%s || exit
[ -z "$is_interrupted" ] || {
  IFS=';' read -r id cluster <%s
  scancel ${cluster:+"--clusters=$cluster"} "$id"
}]]

---@param words string[]
---@return string
local function line_of(words)
  return table.concat(tables.map(words, text.shell_word), " ")
end

---@param script string For the shell.
---@return boolean succeeded
---@return string output Both streams.
local function run(script)
  local pipe = assert(io.popen(SHELL:format(UNSET, script)))
  local printed = pipe:read "*a" or ""
  pipe:close()
  if internal.is_interrupted() then
    error("interrupted", 0)
  end
  local output, status = printed:match "^(.*) (%d+)\n$"
  return status == "0", ((output or printed):gsub("\n$", ""))
end

---@param program string
---@param job memlab.SlurmJob
---@param ... string
---@return string
local function about(program, job, ...)
  return line_of(tables.append({ program, job.cluster and "--clusters=" .. job.cluster }, { ... }))
end

---Whether this machine can submit jobs.
---@return boolean
function slurm.is_installed()
  return (run "command -v sbatch")
end

---The option in a word, if memlab cannot allow it. sbatch takes the start of a long name for the
---whole, and short ones behind others that have no value.
---@param word string
---@return string?
local function refused_option(word)
  local start, letter =
    word:match "^%-%-([^=][^=]+)", word:match("^%-" .. SWITCH_LETTERS .. "*(%a)")
  return tables.find(tables.sorted_keys(REFUSED), function(name)
    return start and name:sub(1, #start) == start or letter and letter == REFUSED[name].letter
  end)
end

---@param word string
---@return boolean
local function takes_next_word(word)
  local name, letter = word:match "^%-%-([^=]+)$", word:match("^%-" .. SWITCH_LETTERS .. "*(%a)$")
  return name ~= nil and not tables.contains(SWITCHES, name)
    or letter ~= nil and not letter:find(SWITCH_LETTERS)
end

---Why sbatch cannot be given these arguments, if it cannot.
---@param arguments string[]
---@return string?
function slurm.refusal(arguments)
  local may_be_value = false
  for _, word in ipairs(arguments) do
    local is_option, refused = word:find "^%-%-?%w" ~= nil, refused_option(word)
    if refused then
      return ("%s cannot be given, since %s"):format(word, REFUSED[refused].reason)
    elseif word == "--" or not (is_option or may_be_value) then
      return ("'%s' is no option, and memlab gives sbatch the script itself"):format(word)
    end
    may_be_value = takes_next_word(word)
  end
end

---The most tasks that an array may have here.
---@return number
function slurm.max_array_size()
  local _, settings = run "scontrol show config"
  return tonumber(settings:match "\nMaxArraySize%s*=%s*(%d+)") or math.huge
end

---Submits a script as tasks 0 to `count` - 1. The user's arguments override memlab's defaults.
---@param script string[] Its path and its arguments.
---@param count integer
---@param arguments string[]
---@param receipt string The file that gets the job's id.
---@return string remarks What sbatch had to say.
function slurm.submit(script, count, arguments, receipt)
  local words = { "--job-name=memlab", "--export=ALL", "--output=/dev/null", "--requeue" }
  tables.append(words, { "--parsable", ("--array=0-%d"):format(count - 1) })
  tables.append(words, arguments)
  words[#words + 1] = "--" -- It is all that an option which lacks its value can take.
  local file = text.shell_word(receipt)
  local succeeded, output = run(SUBMIT:format(line_of(tables.append(words, script)), file, file))
  if not succeeded then
    errors.raise("sweep", "sbatch refused the job:\n%s", output)
  end
  return output
end

---@param receipt string What sbatch printed, to which a site's wrapper may have added lines.
---@return memlab.SlurmJob?
function slurm.job_of(receipt)
  local id, cluster = ("\n" .. receipt):match "\n(%d+);?([^%s]*)\n"
  return id and { id = id, cluster = cluster ~= "" and cluster or nil }
end

---A job that Slurm has forgotten has no tasks.
---@param job memlab.SlurmJob
---@param script string? Part of its script's path, if its id may have come round again.
---@return memlab.SlurmStatus?
---@return string? problem
function slurm.status(job, script)
  local query =
    { "--noheader", "--array", "--states=all", "--format=|%T|%r|%o", "--jobs=" .. job.id }
  local succeeded, output = run(about("squeue", job, unpack(query)))
  if not succeeded and not output:find "Invalid job id" then
    return nil, output
  end
  local status = { tasks = {}, is_alive = false }
  local lines = output:find(script or "", 1, true) and "\n" .. output or ""
  for state, reason in lines:gmatch "\n|([%u_]+)|([^|\n]*)|" do
    status.tasks[state] = (status.tasks[state] or 0) + 1
    status.is_alive = status.is_alive or not HAS_ENDED[state]
    status.reason = status.reason or state == "PENDING" and reason ~= "None" and reason or nil
  end
  return status
end

---As in "6 pending (Resources), 2 running".
---@param status memlab.SlurmStatus
---@return string
function slurm.describe(status)
  local parts = tables.map(tables.sorted_keys(status.tasks), function(state)
    local reason = state == "PENDING" and status.reason and (" (%s)"):format(status.reason) or ""
    return ("%d %s%s"):format(status.tasks[state], state:lower():gsub("_", " "), reason)
  end)
  return table.concat(parts, ", ")
end

---It goes through even if Ctrl-C is pressed again, or memlab exits meanwhile.
---@param job memlab.SlurmJob
---@return boolean succeeded
function slurm.cancel(job)
  local script = "trap '' INT HUP; %s; %s </dev/null >/dev/null 2>&1"
  local status = os.execute(script:format(UNSET, about("scancel", job, job.id)))
  return status == 0 or status == true
end

return slurm
