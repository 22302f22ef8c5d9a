-- A job's replays, as the page draws them.
local commands = require "memlab.trace.commands"
local native = require "memlab.native"
local sites = require "memlab.analysis.sites"
local tables = require "memlab.tables"
local traces = require "memlab.trace"

local internal = native.internal.replay
local films = {}

local FIGURES = {
  "policy",
  "options",
  "capacity_bytes",
  "start",
  "driver_allocs",
  "driver_frees",
  "retries",
  "ooms",
}

---@class memlab.Film
---@field columns table<string, string>
---@field origins table[]
---@field lanes table[]
---@field frames { text: string, kind: memlab.FrameKind }[]
---@field figures memlab.Comparison

---Native frames are of use only where there are no others.
---@param stack memlab.Frame[]
---@param number_of fun(frame: memlab.Frame): integer, memlab.FrameKind
---@return integer[]
local function frame_numbers(stack, number_of)
  local all, scripted = {}, {}
  for level, frame in ipairs(stack) do
    local number, kind = number_of(frame)
    all[level], scripted[#scripted + 1] = number, kind ~= "native" and number or nil
  end
  return scripted[1] and scripted or all
end

---Gives each origin its name and its frames, which are numbered from 0 and listed once.
---@param trace memlab.Trace
---@param film memlab.Film
local function name_origins(trace, film)
  local frames, numbers = {}, {}
  local function number_of(frame)
    local key = ("%s\0%d\0%s"):format(frame.file, frame.line, frame.name)
    if not numbers[key] then
      numbers[key] = #frames
      frames[#frames + 1] = { text = sites.place_of(frame), kind = sites.kind_of(frame) }
    end
    return numbers[key], frames[numbers[key] + 1].kind
  end
  for position, origin in ipairs(film.origins) do
    local stack = traces.stack(trace, origin.stack)
    local origin_of_stack = sites.origin(stack)
    film.origins[position] = {
      tag = origin.tag,
      site = origin_of_stack.site and origin_of_stack.name,
      frames = frame_numbers(stack, number_of),
    }
  end
  film.frames = frames
end

---@param job memlab.Job
---@param settings table<string, any>
---@param has_map boolean Or only the reserved bytes, the failures and the retries.
---@return memlab.Film
function films.shoot(job, settings, has_map)
  return commands.with_replay(job.trace, job.track, settings, function(replay)
    local film, peaks = internal.film(replay, has_map), replay:lifetime_peaks()
    film.figures = tables.copy(tables.pick(internal.summary(replay), FIGURES), peaks)
    name_origins(job.trace, film)
    return film
  end)
end

return films
