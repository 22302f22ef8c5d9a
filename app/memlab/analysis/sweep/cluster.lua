-- Has a Slurm cluster run a sweep's points: shares them out among the tasks of one array job,
-- follows it, and takes its results into the journal. What is kept of a job outlasts memlab.
local errors = require "memlab.errors"
local exchange = require "memlab.analysis.sweep.exchange"
local inputs = require "memlab.inputs"
local lfs = require "lfs"
local native = require "memlab.native"
local progress = require "memlab.progress"
local slurm = require "memlab.analysis.sweep.slurm"
local sources = require "memlab.sources"
local tables = require "memlab.tables"
local task = require "memlab.analysis.sweep.task"
local text = require "memlab.text"
local warn = require "memlab.warnings"

local internal = native.internal

---Sites limit the jobs that a user may have queued, and each task counts as one.
local DEFAULT_TASKS = 64

---Rows of a recording that go to one task together, which loads it once.
local REPLAYS_TOGETHER = 16

---Between two questions to Slurm. It grows with the wait, to spare the controller.
local LEAST_POLL_SECONDS, MOST_POLL_SECONDS = 0.25, 10

---How long results may take to show after a job. NFS keeps a folder's listing for up to a minute.
local LATE_SECONDS, LATE_SECONDS_AFTER_FAILURE = 75, 5

---Between two lines of progress, where there is no terminal.
local REPORT_SECONDS = 10

---How long a folder with no job's id may belong to a sweep that still waits for sbatch.
local SUBMITTING_SECONDS = 60

---@class memlab.SlurmRequest
---@field arguments string[] For sbatch.
---@field say fun(message: string) Tells the user how the job is getting on.

---@class memlab.JobManifest
---@field name string
---@field signature integer? Of the sweep that the job is for, if that is known.
---@field results integer How many it is to give.
---@field time integer

---@class memlab.Cluster
---@field folder string
---@field runner memlab.SweepRunner
---@field request memlab.SlurmRequest? Nil for a local sweep, which only takes over what a job did.
---@field manifest memlab.JobManifest?
---@field job memlab.SlurmJob?
---@field taken table<string, true> The results that have been read, by name.
---@field taken_count integer
---@field awaited table<string, memlab.Point> By a result's name, for a job of this very run.
local Cluster = {}
Cluster.__index = Cluster

---@return number
local function seconds()
  return internal.real_now() / 1e9
end

---@param duration number In seconds.
local function pause(duration)
  internal.sleep(("%dms"):format(duration * 1000), 0, true)
end

---@param status memlab.SlurmStatus
---@return boolean
local function has_failed(status)
  return tables.find(tables.sorted_keys(status.tasks), function(state)
    return state ~= "COMPLETED" and state ~= "COMPLETING"
  end) ~= nil
end

---@return memlab.SlurmJob?
function Cluster:read_job()
  return slurm.job_of(exchange.read_text(self.folder .. "/job") or "")
end

---Whether the folder is still this job's. Another sweep may have followed it too, and cleared it.
---@return boolean
function Cluster:has_folder()
  return self.manifest ~= nil
    and internal.find_files(sources.literal(self.folder .. "/" .. self.manifest.name))[1] ~= nil
end

---The folder is moved away first, so its name is free whatever a dying task does, or NFS keeps.
function Cluster:clear()
  local away = self:has_folder() and self.folder .. "-" .. self.manifest.name
  if away and os.rename(self.folder, away) then
    progress.describe("removing " .. self.folder)
    os.execute("trap '' INT HUP; rm -rf -- " .. text.shell_word(away))
  end
  self.manifest, self.job, self.taken, self.taken_count, self.awaited = nil, nil, {}, 0, {}
end

---A result of this run's job stands as a local one would. An earlier job's must pass the journal.
---@param name string
---@param result memlab.TaskResult
---@param unshared string?
function Cluster:take(name, result, unshared)
  local point, journal = self.awaited[name], self.runner.journal
  if unshared and point then
    errors.raise("sweep", "a node does not see %s as this machine does; share its folder", unshared)
  elseif result.key and not unshared then
    journal:add(result.key, result.figures, result.inputs)
    journal.recalled[result.key] = not point
  end
  if point then
    point[name:match "%a+$"] = result.figures
    inputs.note_all(result.inputs)
  end
end

---Takes the results that have appeared.
function Cluster:collect()
  local results = self.folder .. "/" .. self.manifest.name
  local submitted = internal.file_stamp(results .. "/task.sh") or ""
  for _, name in ipairs(exchange.result_names(results)) do
    if not self.taken[name] then
      local result, unshared = exchange.read_result(results .. "/" .. name, submitted)
      if result then
        self.taken[name], self.taken_count = true, self.taken_count + 1
        self:take(name, result, unshared)
      end
    end
  end
end

function Cluster:cancel()
  local id = self.job.id
  if not slurm.cancel(self.job) then
    warn(("job %s could not be cancelled; try `scancel %s`"):format(id, id))
  elseif self.request then
    self.request.say(("cancelled job %s"):format(id))
  else
    warn(("cancelled Slurm job %s, whose rows now run here"):format(id))
  end
end

---Shows progress until the job is over.
---@return memlab.SlurmStatus
function Cluster:await_end()
  local started, reported, reported_at = seconds(), nil, seconds()
  while true do
    local status, problem = slurm.status(self.job)
    self:collect()
    local has_all = self.taken_count >= self.manifest.results
    if status and not status.is_alive then
      return status
    elseif has_all and not (status and (status.tasks.RUNNING or status.tasks.PENDING)) then
      return status or { tasks = {}, is_alive = false } -- A node may take minutes to clean up.
    elseif not status then
      warn(("cannot ask after job %s, and will keep trying: %s"):format(self.job.id, problem))
    end
    local report = ("job %s, %d%% done; tasks: %s"):format(
      self.job.id,
      100 * self.taken_count / self.manifest.results,
      status and slurm.describe(status) or "unknown"
    )
    progress.describe(report)
    local is_due = report ~= reported and seconds() - reported_at >= REPORT_SECONDS
    if is_due and not internal.progress.is_enabled() then
      self.request.say(report)
      reported, reported_at = report, seconds()
    end
    pause(math.min(math.max((seconds() - started) / 20, LEAST_POLL_SECONDS), MOST_POLL_SECONDS))
  end
end

---Waits for the job, and for results that are late.
---@return memlab.SlurmStatus
function Cluster:follow()
  local status = self:await_end()
  local deadline = seconds() + (has_failed(status) and LATE_SECONDS_AFTER_FAILURE or LATE_SECONDS)
  while self.taken_count < self.manifest.results and seconds() < deadline and self:has_folder() do
    pause(LEAST_POLL_SECONDS)
    self:collect()
  end
  return status
end

---Calls `fn`, and leaves no job running if that fails or is interrupted.
---@param fn function
---@param ... any
---@return any
function Cluster:guard(fn, ...)
  return errors.finally(function(succeeded)
    if succeeded or not self.manifest then
      return
    end
    self.job = self.job or self:read_job()
    if self.job then
      self:cancel()
    elseif not internal.is_interrupted() then -- Otherwise sbatch may yet answer.
      self:clear()
    end
  end, fn, self, ...)
end

---Whether the folder's job may still run.
---@return boolean
function Cluster:is_alive()
  if not self.job then
    if self.request and os.time() - self.manifest.time < SUBMITTING_SECONDS then
      local message = "another sweep is submitting this grid; if none is, remove %s"
      errors.raise("sweep", message, self.folder)
    end
    return false
  end
  local status, problem = slurm.status(self.job, self.manifest.name)
  if not status and self.request then
    errors.raise("sweep", "cannot tell whether job %s is still running: %s", self.job.id, problem)
  end
  return status ~= nil and status.is_alive
end

---The same for two sweeps if one's job is of use to the other.
---@param all memlab.Point[]
---@return integer
function Cluster:signature(all)
  local sum = internal.checksum(self.runner.search or "")
  for _, point in ipairs(all) do
    local stamp = point.workload.path and internal.file_stamp(point.workload.path)
    sum = internal.checksum(("%.0f %s %s"):format(sum, self.runner:key(point) or "", stamp or ""))
  end
  return sum
end

---Sees an earlier job out. It is followed if it is for these very points, and otherwise cancelled.
---@param all memlab.Point[]
---@param is_fresh boolean?
function Cluster:take_over(all, is_fresh)
  if not self.manifest then
    return
  elseif self:is_alive() then
    if self.request and not is_fresh and self.manifest.signature == self:signature(all) then
      self.request.say(("following job %s, which is still in the queue"):format(self.job.id))
      self:guard(self.follow)
    else
      self:cancel()
    end
  end
  if not is_fresh then
    self:collect()
  end
  self:clear()
end

---Groups the points that share work: a load, a capture or a search. Those of a capture are never
---parted, since a row may show whether it was captured or replayed.
---@param list memlab.Point[]
---@return memlab.Point[][]
function Cluster:groups_of(list)
  local groups, by_name, runner = {}, {}, self.runner
  for _, point in ipairs(list) do
    local workload = point.workload
    local name = workload.command and runner.batch_of(point, runner.search ~= nil)
      or runner.search and runner:needs_key(point)
      or workload.is_script and point
      or workload
    if not by_name[name] or name == workload and #by_name[name] == REPLAYS_TOGETHER then
      by_name[name] = {}
      groups[#groups + 1] = by_name[name]
    end
    table.insert(by_name[name], point)
  end
  return groups
end

---Each task's points. Neighbours in a grid take about as long, so they go to different tasks.
---@param list memlab.Point[]
---@param most_tasks integer
---@return memlab.Point[][]
function Cluster:share_out(list, most_tasks)
  local shares = {}
  for position, group in ipairs(self:groups_of(list)) do
    local number = (position - 1) % most_tasks + 1
    shares[number] = tables.append(shares[number] or {}, group)
  end
  for _, share in ipairs(shares) do
    table.sort(share, function(a, b)
      return a.number < b.number
    end)
  end
  return shares
end

---To make a folder is atomic even on NFS, so of two sweeps only one submits.
---@param manifest memlab.JobManifest
---@return string results The folder for them, as an absolute path.
function Cluster:claim(manifest)
  local is_made, problem = lfs.mkdir(self.folder)
  if not is_made then
    local is_there = lfs.symlinkattributes(self.folder, "mode")
    problem = is_there and "it exists; unless another sweep has just made it, move it" or problem
    errors.raise("sweep", "cannot make %s for the job's files: %s", self.folder, problem)
  end
  self.manifest = manifest
  local results = self.folder .. "/" .. manifest.name
  lfs.mkdir(results)
  exchange.write(self.folder .. "/manifest", manifest)
  return results:find "^/" and results or lfs.currentdir() .. "/" .. results
end

---@param shares memlab.Point[][]
---@param signature integer
function Cluster:submit(shares, signature)
  local results = self:claim {
    name = ("memlab-%d%09d"):format(os.time(), internal.real_now() % 1e9),
    signature = signature,
    results = #tables.sorted_keys(self.awaited),
    time = os.time(),
  }
  for number, share in ipairs(shares) do
    exchange.write(("%s/%d.plan"):format(results, number - 1), task.plan(share, self.runner))
  end
  local script = { results .. "/task.sh", internal.workers.executable() }
  internal.write_file(script[1], task.SCRIPT)
  tables.append(script, { lfs.currentdir(), results })
  local remarks = slurm.submit(script, #shares, self.request.arguments, self.folder .. "/job")
  self.job = self:read_job()
  if not self.job then
    errors.raise("sweep", "sbatch submitted no job:\n%s", remarks)
  elseif remarks ~= "" then
    warn(remarks)
  end
end

---Where to look for the reason that tasks failed.
---@return string
function Cluster:evidence()
  local logs = exchange.logs(self.folder)
  for _, log in ipairs(logs) do
    local last_line = exchange.read_end(log, 1000):match "([^\n]+)\n*$"
    if last_line then
      return ("\n%s ends: %s"):format(log, last_line)
    end
  end
  return logs[1] and "" or ("\nNo task wrote to %s; can the nodes see it?"):format(self.folder)
end

---Gives the points what they lack, or raises.
---@param all memlab.Point[]
---@param most_tasks integer?
function Cluster:run(all, most_tasks)
  local runner = self.runner
  for number, point in ipairs(all) do
    point.number = number
  end
  local rest = runner:unfinished(all)
  if not rest[1] then
    return
  end
  for _, point in ipairs(rest) do
    self.awaited[exchange.result_name(point.number, "statistics")] = not point.statistics and point
      or nil
    self.awaited[exchange.result_name(point.number, "needs")] = runner.search and point or nil
  end
  local room = math.max(slurm.max_array_size(), 1)
  local shares = self:share_out(rest, math.min(most_tasks or DEFAULT_TASKS, room))
  local status = self:guard(function()
    self:submit(shares, self:signature(all))
    local size = ("%s in %s"):format(text.count(#rest, "row"), text.count(#shares, "task"))
    self.request.say(("submitted job %s: %s"):format(self.job.id, size))
    return self:follow()
  end)

  local left = #runner:unfinished(rest)
  if left > 0 and not self:has_folder() and has_failed(status) then
    errors.raise("sweep", "another sweep of this grid has taken over from job %s", self.job.id)
  elseif left > 0 and not self:has_folder() then -- Another followed it, and cleared it first.
    self:clear()
    return self:run(all, most_tasks)
  elseif left > 0 then
    errors.raise(
      "sweep",
      "job %s left %d of %s unfinished (tasks: %s); the same command runs the rest%s",
      self.job.id,
      left,
      text.count(#all, "row"),
      next(status.tasks) and slurm.describe(status) or "unknown",
      self:evidence()
    )
  end
  self:clear()
end

---Takes in what an earlier job has finished so far.
---@param folder string
---@param runner memlab.SweepRunner
---@param request memlab.SlurmRequest?
---@param is_fresh boolean?
---@return memlab.Cluster
local function open(folder, runner, request, is_fresh)
  local self = setmetatable({ folder = folder, runner = runner, request = request }, Cluster)
  self:clear()
  local manifest = exchange.read_manifest(folder)
  if manifest then
    self.manifest, self.job = manifest, self:read_job()
    if not is_fresh then
      self:collect()
    end
  end
  return self
end

return { open = open }
