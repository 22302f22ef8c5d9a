-- The part of the Lua API that answers questions about a job. Each loads when it is first called.
local native = require "memlab.native"

---@class memlab
local ml = native.api

---@param task string What its progress is called.
---@param fn function
---@param ... any
---@return any
local function during(task, fn, ...)
  return require("memlab.progress").during(task, fn, ...)
end

---@class memlab.ReplaySettings
---@field gpu integer? Default: all of them.
---@field policy string? Default: that of flags or configuration, else the recording's.
---@field options string|table|nil They change those that they name. `NAME:default` drops one.
---@field capacity memlab.Size? Likewise.
---@field limit memlab.Size?
---@field overhead memlab.Size?
---@field fraction number?
---@field driver_costs string|table|nil As for a device.
---@field from_empty boolean? Start from an empty cache, even where the layout could be used.
---@field steps string? For a replay: a file that gets a CSV row for each op.

---What was recorded, as `memlab info --json` prints it.
---@param trace memlab.Trace|string A trace, or its path.
---@return memlab.TraceInfo
function ml.info(trace)
  return require("memlab.analysis.replay").info(trace)
end

---Plays each GPU's requests through a pool, and returns what `memlab replay --json` prints. A
---request that fails is counted, and the replay goes on.
---@param trace memlab.Trace|string A trace, or its path.
---@param given memlab.ReplaySettings?
---@param on_event? fun(event: memlab.TraceEvent, replay: memlab.Replay): any Called after each of
---the program's events. It stops the replay by returning false.
---@return memlab.ReplayResult
function ml.replay(trace, given, on_event)
  return require("memlab.analysis.replay").replay(trace, given, on_event)
end

---Whether the model makes the decisions of a snapshot, as `memlab verify --json` prints it. Without
---`gpu`, it checks every one.
---@param trace memlab.Trace|string A trace, or its path.
---@param given memlab.ReplaySettings?
---@return { devices: memlab.Verification[] }
function ml.verify(trace, given)
  return require("memlab.analysis.replay").verify(trace, given)
end

---Writes a trace as a .trace, a snapshot, minimalloc's .csv or Perfetto's .json, by the path's
---extension. Under other settings it writes what a replay does, and so it does where the format
---needs addresses that the trace lacks.
---@param trace memlab.Trace|string A trace, or its path.
---@param path string
---@param given memlab.ReplaySettings?
---@return memlab.Conversion
function ml.convert(trace, path, given)
  return require("memlab.analysis.convert").to_path(trace, path, given)
end

---What a PyTorch program would use on a card, found with no GPU: `memlab capture --json`. The
---result is a job too, and has the `trace`. Raises if the program cannot be captured.
---@param command memlab.CommandLine Such as `{ "python", "train.py", ranks = 8 }`.
---@param settings memlab.CommandLine? More settings.
---@return memlab.Capture
function ml.capture(command, settings)
  return during("capturing", require("memlab.analysis.capture").run, command, settings)
end

---Where the bytes were at the failure, else at the peak, and what helps: `memlab explain --json`.
---For the path of a log, it gives a `memlab.LogExplanation` of its out-of-memory messages.
---@param job memlab.JobSource
---@param settings memlab.ExplainSettings?
---@return memlab.Explanation|memlab.LogExplanation
function ml.explain(job, settings)
  return during("explaining", require("memlab.analysis.explain").run, job, settings or {})
end

---The smallest capacity that runs all the jobs, or with `max` the largest value of a parameter
---that fits: `memlab fit --json`.
---@param jobs memlab.JobSource|memlab.JobSource[]
---@param settings memlab.FitSettings?
---@return memlab.Fit|memlab.ParameterFit
function ml.fit(jobs, settings)
  return during("fitting", require "memlab.analysis.fit", jobs, settings or {})
end

---Searches the policy's options for those that serve all the jobs best: `memlab tune --json`.
---@param jobs memlab.JobSource|memlab.JobSource[]
---@param settings memlab.TuneSettings?
---@return memlab.Tuning
function ml.tune(jobs, settings)
  local page_of = require("memlab.view.page.trade_off").of_tuning
  return during("tuning", require "memlab.analysis.tune", jobs, settings or {}, page_of)
end

---Runs a grid of workloads and settings: `memlab sweep --json`.
---@param grid string|table The path of a YAML file, or the same as a table.
---@param settings memlab.SweepSettings?
---@return memlab.Sweep
function ml.sweep(grid, settings)
  local formats = require "memlab.view.sweep_formats"
  return (during("sweeping", require "memlab.analysis.sweep", grid, settings, formats))
end

---What grew from one job to another, or with every iteration of one: `memlab diff --json`.
---@param before memlab.DiffInput A job, or a result that was saved.
---@param after memlab.DiffInput?
---@param settings memlab.DiffSettings?
---@return memlab.Diff
function ml.diff(before, after, settings)
  return during("comparing", require "memlab.analysis.diff", before, after, settings)
end

---Writes a short spec that fails as the job does: `memlab shrink --json`.
---@param job memlab.JobSource
---@param path string?
---@param settings memlab.JobSettings?
---@return memlab.Shrunk
function ml.shrink(job, path, settings)
  return during("shrinking", require "memlab.analysis.shrink", job, path, settings)
end

---Writes a job's page, and returns what `memlab report --json` prints.
---@param job memlab.JobSource
---@param path string It ends in .html.
---@param settings memlab.ReportSettings?
---@return memlab.Reported
function ml.report(job, path, settings)
  return during("making the page", require "memlab.view.page", job, path, settings or {})
end

---@class memlab.Trace
local Trace = native.Trace

---The same as `ml.info(trace)`.
---@return memlab.TraceInfo
function Trace:info()
  return ml.info(self)
end

---The same as `ml.replay(trace, ...)`.
---@param given memlab.ReplaySettings?
---@param on_event? fun(event: memlab.TraceEvent, replay: memlab.Replay): any
---@return memlab.ReplayResult
function Trace:replay(given, on_event)
  return ml.replay(self, given, on_event)
end

---Writes it in the format of the path's extension, as `ml.convert` does, under its own settings.
---@param path string
function Trace:save(path)
  require("memlab.analysis.convert").save(self, path)
end
