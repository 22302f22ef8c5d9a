-- memlab's luassert assertions. Each returns whether it holds, and the message for either case.
local bounce = require "memlab.api.bounce"
local errors = require "memlab.errors"
local find_device = require("memlab.api.devices").find
local gauges = require "memlab.api.gauges"
local golden = require "memlab.spec.golden"
local luassert = require "luassert"
local ml = require "memlab"
local native = require "memlab.native"
local result_of = require "memlab.spec.results"
local say = require "say"
local sessions = require "memlab.session"
local tables = require "memlab.tables"
local text = require "memlab.text"

---@param heading string
---@param tags table<string, memlab.Tag>
---@param field "bytes"|"bytes_at_peak"
---@return string
local function holders(heading, tags, field)
  local listing = text.tags(tags, field)
  return listing and ("\n%s:\n%s"):format(heading, listing) or ""
end

---@param gpu memlab.Device
---@return string
local function other_kinds(gpu)
  local rows = {}
  for _, kind in ipairs { "managed", "tracked" } do
    local gauge = gauges[kind](gpu)
    local now, peak = text.statistic("bytes", gauge.bytes), text.statistic("bytes", gauge.peak)
    rows[#rows + 1] = gauge.peak > 0 and { kind, now .. " now", peak .. " at most" } or nil
  end
  return rows[1] and "\nNot in the pool:\n" .. text.columns("lrr", rows) or ""
end

---@param gpu memlab.Device
---@return string
local function holders_now_and_at_peak(gpu)
  local tags = gpu:tags()
  return holders("Held now", tags, "bytes")
    .. holders("Held at the lifetime peak of requested bytes", tags, "bytes_at_peak")
    .. other_kinds(gpu)
end

---What a run, a replay or a capture returned, one of its devices, or a command to capture.
---@alias memlab.Result memlab.Report|memlab.ReplayResult|memlab.Capture|memlab.CommandLine

---@class memlab.assert
local assertions = {}

---@param source any
---@return string name
---@return table stats With what is live of the other kinds.
---@return string evidence
local function stats_of(source)
  local result = result_of("memory_stats", source)
  if not result then
    local gpu = find_device("memory_stats", source)
    local stats = tables.copy(gpu:memory_stats(), {
      managed_bytes = gauges.managed(gpu).bytes,
      tracked_bytes = gauges.tracked(gpu).bytes,
      bounce_bytes = gauges.bounce(sessions.current).bytes,
    })
    return gpu:name(), stats, holders_now_and_at_peak(gpu)
  end
  local count = text.count(#result.devices, "device")
  local device = result.main
    or errors.raise("memory_stats", "the %s has %s; give one of its `devices`", result.noun, count)
  local stats = tables.copy(device.stats, {
    managed_bytes = device.managed_bytes or 0,
    tracked_bytes = device.tracked_bytes or 0,
    bounce_bytes = result.bounce_bytes,
  })
  return device.name, stats, holders("Held at the end", device.tags, "bytes")
end

---Holds if each named field of `gpu:memory_stats()` has the given value. Sizes may be text. The
---fields `managed_bytes`, `tracked_bytes` and `bounce_bytes` are what is live of those kinds. A
---result has its statistics at its end.
---@param gpu memlab.Device|memlab.Result
---@param expected table<string, memlab.Size>
---@return boolean holds
---@return string message
function assertions.memory_stats(gpu, expected)
  local name, stats, evidence = stats_of(gpu)
  errors.check_type("memory_stats", "the expected figures", expected, "table")
  errors.check_keys("memory_stats", "field", expected, tables.sorted_keys(stats))
  if next(expected) == nil then
    errors.raise("memory_stats", "name at least one field, or nothing is checked")
  end

  local same, different = {}, {}
  for _, field in ipairs(tables.sorted_keys(expected)) do
    local actual = stats[field]
    local wanted = type(actual) == "number" and ml.size(expected[field]) or expected[field]
    table.insert(actual == wanted and same or different, {
      field,
      "expected " .. text.statistic(field, wanted),
      "actual " .. text.statistic(field, actual),
    })
  end
  local holds = #different == 0
  return holds,
    ("Expected the memory stats of %s %s.\n%s%s"):format(
      name,
      holds and "to differ" or "to match",
      text.columns("lll", holds and same or different),
      evidence
    )
end

local PEAK_NAMES = { "requested", "transient", "pool", "active", "reserved", "bounce" }

local PEAKS = {}
for _, name in ipairs(PEAK_NAMES) do
  local field = (name == "transient" and "%s_bytes" or "peak_%s_bytes"):format(name)
  PEAKS[name], PEAKS[name .. "_bytes"], PEAKS[field] = field, field, field
end

---The peaks inside `fn`. The bank counts the device's requests of every kind.
---@param gpu memlab.Device
---@param fn function
---@return table<string, integer>
local function measure(gpu, fn)
  local internal, at_entry = native.internal.gauges, gpu:counters().current_bytes
  local listener = { bounce_peak = internal.bounce_bytes() }
  local pool, total = gauges.listen(listener, gpu.measure, gpu, internal.peak_total, gpu, fn)
  return tables.copy(pool, {
    peak_requested_bytes = total,
    transient_bytes = total - at_entry,
    peak_pool_bytes = pool.peak_requested_bytes,
    peak_bounce_bytes = listener.bounce_peak,
  })
end

---Only the latest measurement's tags are kept, so one inside `fn` can hide those of its peak.
---@param gpu memlab.Device
---@param pool_peak integer
---@return string
local function holders_at_measured_peak(gpu, pool_peak)
  local tags, total = native.internal.window_tags(gpu), 0
  for _, tag in pairs(tags) do
    total = total + tag.bytes_at_peak
  end
  local heading = "Held at the measured peak of requested bytes"
  return total == pool_peak and holders(heading, tags, "bytes_at_peak") .. other_kinds(gpu)
    or holders_now_and_at_peak(gpu)
end

---The field of the peaks that the options of `peak_within` name.
---@param options { field: string? }?
---@param names string[] Those that they may.
---@return string
local function peak_field(options, names)
  errors.check_type("peak_within", "options", options or {}, "table")
  errors.check_keys("peak_within", "key", options or {}, { "field" })
  local name = options and options.field or "requested"
  local is_allowed = tables.find(names, function(each)
    return PEAKS[each] == PEAKS[name]
  end)
  if not is_allowed then
    errors.check_name("peak_within", "field", name, names)
  end
  return PEAKS[name]
end

---@param field string
---@param name string The device's.
---@param peak integer
---@param budget integer
---@param evidence string
---@return boolean holds
---@return string message
local function judge_peak(field, name, peak, budget, evidence)
  local holds = peak <= budget
  return holds,
    ("Expected %s on %s to be %s %s, but it was %s%s.%s"):format(
      field,
      name,
      holds and "over" or "within",
      text.statistic(field, budget),
      text.statistic(field, peak),
      holds and "" or ", which is " .. ml.format_size(peak - budget) .. " over",
      evidence
    )
end

---A result has each kind's peak but not when it came, so `requested` is their sum.
---@param result memlab.Finished
---@param device table
---@return table<string, integer>
local function peaks_of(result, device)
  local pool = device.lifetime_peaks.peak_requested_bytes
  local others = (device.peak_managed_bytes or 0) + (device.peak_tracked_bytes or 0)
  return tables.copy(device.lifetime_peaks, {
    peak_requested_bytes = pool + others,
    peak_pool_bytes = pool,
    peak_bounce_bytes = result.peak_bounce_bytes,
  })
end

---@param measured memlab.Measurement
---@param size memlab.Size
---@param options { field: string? }?
---@return boolean holds
---@return string message
local function measured_peak_within(measured, size, options)
  local field = peak_field(options, { "requested", "transient", "active", "reserved" })
  return judge_peak(field, "the measured pool", measured[field], ml.size(size), "")
end

---@param result memlab.Finished
---@param size memlab.Size
---@param options { field: string? }?
---@return boolean holds
---@return string message
local function result_peak_within(result, size, options)
  local field = peak_field(options, { "requested", "pool", "active", "reserved", "bounce" })
  local budget = ml.size(size)
  if result.ran_out then
    return false,
      ("Expected a peak within the budget, but the %s ran out of memory."):format(result.noun)
  end
  local device = result.devices[tables.greatest(result.devices, function(each)
    return { peaks_of(result, each)[field] }
  end)]
  if not device or device.peak_is_known == false then
    errors.raise("peak_within", "the %s has no events, so its peak is not known", result.noun)
  end ---@cast device table
  local evidence = holders("Held at the peak of requested bytes", device.tags, "bytes_at_peak")
  return judge_peak(field, device.name, peaks_of(result, device)[field], budget, evidence)
end

---Holds if the peak inside `fn` is at most `size`, whatever `fn` resets. `options.field` is
---"requested" (the default) for pool, managed and tracked bytes together, or "transient" for those
---above entry; the pool's own "pool", "active" or "reserved"; or "bounce". With a result in
---place of `gpu`, there is no `fn`, and it holds only if that did not run out of memory. So too
---with the pool's peaks that `gpu:measure` or `workloads.train` returns.
---@param gpu memlab.Device|memlab.Result|memlab.Measurement
---@param size memlab.Size
---@param fn function|table|nil
---@param options { field: string? }?
---@return boolean holds
---@return string message
function assertions.peak_within(gpu, size, fn, options)
  if type(gpu) == "table" and gpu.transient_bytes and type(fn) ~= "function" then
    return measured_peak_within(gpu --[[@as memlab.Measurement]], size, fn or options)
  end
  local result = result_of("peak_within", gpu)
  if result then
    return result_peak_within(result, size, fn --[[@as table?]] or options)
  end
  gpu = find_device("peak_within", gpu)
  errors.check_type("peak_within", "the third argument", fn, "function") ---@cast fn function
  local field, budget = peak_field(options, PEAK_NAMES), ml.size(size)
  local measured = measure(gpu, fn)
  local evidence = holders_at_measured_peak(gpu, measured.peak_pool_bytes)
  return judge_peak(field, gpu:name(), measured[field], budget, evidence)
end

---@param gpu memlab.Device
---@return table<integer, memlab.BlockInfo>
local function held_blocks(gpu)
  local held = {}
  for _, list in ipairs { gpu:blocks(), gpu:mappings() } do
    for _, info in ipairs(list) do
      held[info.block] = info
    end
  end
  for _, region in ipairs(gpu:regions()) do
    held[ml.hex(region:start())] = { tag = "(managed)", requested = region:size(), region = region }
  end
  return held
end

---@param result memlab.Finished
---@return boolean holds
---@return string message
local function nothing_left_by(result)
  local listing =
    holders("On the host", { ["(bounce)"] = { bytes = result.bounce_bytes } }, "bytes")
  for _, device in ipairs(result.devices) do
    local left = tables.copy(device.tags, {
      ["(managed)"] = { bytes = device.managed_bytes or 0 },
      ["(tracked)"] = { bytes = device.tracked_bytes or 0 },
    })
    listing = listing .. holders("On " .. device.name, left, "bytes")
  end
  local message = listing == "" and "Expected a leak, but the %s left nothing live.%s"
    or "Expected no leaks, but the %s left memory live.%s"
  return listing == "", message:format(result.noun, listing)
end

---Holds if `fn` gives back every block, mapping, region and bounce buffer that it takes, and leaves
---no more bytes tracked. Freeing an older one does not make up for a leak. A result, with no `fn`,
---must have nothing live at its end.
---@param gpu memlab.Device|memlab.Result
---@param fn function?
---@return boolean holds
---@return string message
function assertions.no_leaks(gpu, fn)
  local result = result_of("no_leaks", gpu)
  if result and type(fn) == "function" then
    errors.raise("no_leaks", "a function goes with a device, not with a result")
  elseif result then
    return nothing_left_by(result)
  end
  gpu = find_device("no_leaks", gpu)
  errors.check_type("no_leaks", "the second argument", fn, "function") ---@cast fn function
  local before, buffers = held_blocks(gpu), bounce.taken_from_now()
  local tracked_before = gauges.tracked(gpu).bytes
  fn()

  local leaks, count, bytes = {}, 0, 0
  local function add(name, size)
    local tag = leaks[name] or { bytes = 0, count = 0 }
    leaks[name], tag.bytes, tag.count = tag, tag.bytes + size, tag.count + 1
    count, bytes = count + 1, bytes + size
  end
  for block, info in pairs(held_blocks(gpu)) do
    if not before[block] or before[block].region ~= info.region then
      add(info.tag or native.untagged, info.requested)
    end
  end
  for _, buffer in ipairs(buffers()) do
    add("(bounce)", buffer:size())
  end
  if gauges.tracked(gpu).bytes > tracked_before then
    add("(tracked)", gauges.tracked(gpu).bytes - tracked_before)
  end
  if count == 0 then
    return true, ("Expected a leak on %s, but every new block was freed."):format(gpu:name())
  end
  return false,
    ("Expected no leaks on %s, but %s bytes in %s stayed live.%s"):format(
      gpu:name(),
      text.statistic("bytes", bytes),
      text.count(count, "block"),
      holders("Leaked", leaks, "bytes")
    )
end

---Holds if `fn` raises out of memory, or returns it as `try_alloc` does, and returns that error.
---Any other error is raised again. A result may stand in its place.
---@param fn function|memlab.Result
---@return boolean holds
---@return string message
---@return memlab.OutOfMemory?
function assertions.out_of_memory(fn)
  local result = result_of("out_of_memory", fn)
  if result then
    local message = result.ran_out and "Expected the memory to suffice, but the %s ran out of it."
      or "Expected out of memory, but the %s fits."
    return result.ran_out, message:format(result.noun)
  end
  errors.check_type("out_of_memory", "the argument", fn, "function") ---@cast fn function
  local returned, first, second = xpcall(fn, errors.annotate)
  local problem = returned and second or first
  if errors.is_out_of_memory(problem) then
    return true, "Expected the memory to suffice, but: " .. tostring(problem), problem
  elseif not returned then
    error(problem, 0)
  end

  local message = "Expected out of memory, but every request was met."
  for _, gpu in ipairs(ml.devices()) do
    local peak = text.statistic("bytes", gpu:lifetime_peaks().peak_reserved_bytes)
    message = ("%s\nOn %s, reserved bytes peaked at %s.%s"):format(
      message,
      tostring(gpu),
      peak,
      holders_now_and_at_peak(gpu)
    )
  end
  return false, message
end

---That of the assertion that is being made.
local is_negated = false

---Holds if `value` is what `golden/SPEC/NAME.json` beside the spec has, as written by
---`memlab test --update`. Each figure may differ by `options.tolerance`, a size or a percentage.
---@param value any
---@param name string
---@param options { tolerance: memlab.Size? }?
---@return boolean holds
---@return string message
function assertions.matches_golden(value, name, options)
  return golden.check(value, name, options, is_negated)
end

local MESSAGE_KEY = "assertion.memlab"
say:set(MESSAGE_KEY, "%s")

for name, check in pairs(assertions) do
  luassert:register("assertion", name, function(state, arguments)
    is_negated = not state.mod
    local holds, message, result = check(unpack(arguments, 1, arguments.n))
    arguments[1], arguments.n, arguments.nofmt =
      message and text.printable_lines(message), 1, { true }
    return holds, result and { result, n = 1 }
  end, MESSAGE_KEY, MESSAGE_KEY)
end

return assertions
