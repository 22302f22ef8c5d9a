-- ml.explain for a log: its failures in order, and the first of them explained.
local advice = require "memlab.analysis.log.advice"
local candidates = require "memlab.analysis.candidates"
local errors = require "memlab.errors"
local failure_of = require "memlab.analysis.log.failure"
local log_tables = require "memlab.analysis.log.tables"
local policies = require "memlab.policy"
local settings = require "memlab.settings"
local tables = require "memlab.tables"

---Dates with times, as in ISO 8601, vLLM's logs and glog's.
local TIMES = {
  "(%d%d%d%d)[-/](%d%d)[-/](%d%d)[T _](%d%d):(%d%d):(%d%d)[.,]?(%d*)",
  "()%f[%d](%d%d)%-?(%d%d) (%d%d):(%d%d):(%d%d)[.,]?(%d*)",
}

---@param message memlab.LogMessage
---@return string? Such that later ones of a format sort later.
---@return integer? format
local function time_of(message)
  for format, pattern in ipairs(TIMES) do
    local parts = { message.prefix:match(pattern) }
    if parts[1] then
      return table.concat(parts, "", type(parts[1]) == "number" and 2 or 1), format
    end
  end
end

---Ranks' logs that were joined end to end are in order only by their times.
---@param messages memlab.LogMessage[]
local function sort_by_time(messages)
  local keys, first_format = {}, select(2, time_of(messages[1]))
  for position, message in ipairs(messages) do
    local time, format = time_of(message)
    if not time or format ~= first_format then
      return
    end
    keys[message] = { time, position }
  end
  table.sort(messages, function(a, b)
    return tables.is_less(keys[a], keys[b])
  end)
end

---@param message memlab.LogMessage|memlab.LoggedFailure
---@return string? Nil if its line does not say.
local function sender_of(message)
  return (message.rank or message.pid or message.host)
    and ("%s %s %s"):format(message.rank, message.pid, message.host)
end

---Whether a message says less than another, and nothing else: it lacks the prefix, or is cut short.
---@param message memlab.LogMessage
---@param original memlab.LogMessage
---@return boolean
local function is_echo(message, original)
  for name, figure in pairs(message.figures) do
    if figure.bytes ~= (original.figures[name] or {}).bytes then
      return false
    end
  end
  local sender, source = sender_of(message), sender_of(original)
  return (message.gpu or original.gpu) == original.gpu
    and (sender or source) == source
    and (source ~= nil or message.file == original.file)
end

---So many others with the same request are compared with a message, which keeps the cost linear.
local MOST_ORIGINALS = 64

---A launcher prints a rank's message again without its prefix, and a report's title has its start.
---@param messages memlab.LogMessage[]
---@return memlab.LogMessage[] In no order.
local function without_echoes(messages)
  local fullest, keys, by_request = { unpack(messages) }, {}, {}
  for position, message in ipairs(messages) do
    keys[message] =
      { -#tables.sorted_keys(message.figures), sender_of(message) and 0 or 1, position }
  end
  table.sort(fullest, function(a, b)
    return tables.is_less(keys[a], keys[b])
  end)
  return tables.map(fullest, function(message)
    local request = ("%s %s"):format(message.kind, (message.figures.request or {}).bytes)
    local others = by_request[request] or {}
    by_request[request] = others
    local original = tables.find(others, function(other)
      return is_echo(message, other)
    end)
    if original then
      original.count = original.count + message.count
      original.line =
        math.min(original.line, original.file == message.file and message.line or math.huge)
    elseif #others < MOST_ORIGINALS then
      others[#others + 1] = message
    end
    return not original and message
  end)
end

---@param op string
---@param log memlab.Log
---@param given memlab.ExplainSettings
---@return memlab.LogMessage[]
local function choose_messages(op, log, given)
  -- A retry comes before most failures, and is news only where none followed.
  local has_failure = tables.find(log.messages, function(message)
    return message.kind ~= "retry"
  end)
  ---@type memlab.LogMessage[]
  local messages = tables.map(without_echoes(log.messages), function(message)
    local index = message.file and message.rank or message.gpu -- As for a folder's recordings.
    local is_wanted = not given.gpu or index == given.gpu
    return is_wanted and not (has_failure and message.kind == "retry") and message
  end)
  if not messages[1] then
    errors.raise(op, "the log has no message about GPU %s", tostring(given.gpu))
  end
  table.sort(messages, function(a, b)
    return tables.is_less(
      { a.file_position or 0, a.line, a.position },
      { b.file_position or 0, b.line, b.position }
    )
  end)
  sort_by_time(messages)
  return messages
end

---The first that says enough, unless a line was asked for.
---@param op string
---@param messages memlab.LogMessage[]
---@param line any
---@return memlab.LogMessage
local function choose_one(op, messages, line)
  if line ~= nil then
    errors.check_type(op, "at", line, "number")
    local asked_for = tables.find(messages, function(message)
      return message.line == line
    end)
    if not asked_for then
      errors.raise(op, "none of the log's failures is listed at line %s", tostring(line))
    end
    return assert(asked_for)
  end
  return tables.find(messages, function(message)
    return message.kind ~= "other_device" and message.figures.free and message.figures.allocated
  end) or tables.find(messages, function(message)
    return not advice.OTHER_KINDS[message.kind]
  end) or messages[1]
end

---@param result memlab.LogExplanation
---@param chosen memlab.LoggedFailure
---@param is_asked_for boolean
---@return string?
local function about_order(result, chosen, is_asked_for)
  local first, last = result.failures[1], nil
  for _, failure in ipairs(result.failures) do
    local is_own = failure.index == chosen.index
      and failure.file == chosen.file
      and sender_of(failure) == sender_of(chosen)
    last = is_own and failure.capacity_bytes and failure or last
  end
  if first ~= chosen and not is_asked_for then
    return ("The first failure, at line %d, has too few figures to explain."):format(first.line)
  elseif last and last.line > chosen.line then
    local sentence = "The log has later failures on this GPU, so the job may have caught this one. "
      .. "--at %d explains the last."
    return sentence:format(last.line)
  end
end

---A table is about the messages of its own file.
---@param log memlab.Log
---@return fun(file: string?): memlab.LogTables
local function tables_by_file(log)
  local read = {}
  return function(file)
    read[file or ""] = read[file or ""]
      or log_tables.read(tables.map(log.tables, function(found)
        return found.file == file and found
      end))
    return read[file or ""]
  end
end

---@param op string
---@param given memlab.ExplainSettings
local function refuse_settings(op, given)
  for _, key in ipairs { "from_empty", "params", unpack(settings.pool_keys) } do
    if given[key] then
      local cause = "%s: a log cannot be replayed under other settings. Without it, the answer "
        .. "says how to make a trace that can"
      errors.raise(op, cause, key)
    end
  end
end

---@param op string
---@param log memlab.Log
---@param given memlab.ExplainSettings
---@return memlab.LogExplanation
return function(op, log, given)
  refuse_settings(op, given)
  local ruled_out = candidates.ruled_out(op, policies.OF_CAPTURES, given.without)
  local messages, tables_in = choose_messages(op, log, given), tables_by_file(log)
  local chosen, failures, result, explained = choose_one(op, messages, given.at), {}, {}, nil
  for position, message in ipairs(messages) do
    local failure, summary, gpu = failure_of(message, tables_in(message.file))
    failures[position] = failure
    if message == chosen then
      explained = failure
      result = tables.copy(failure, { memory_summary = summary, nvidia_smi = gpu })
    end
  end
  ---@cast result memlab.LogExplanation
  ---@cast explained -nil
  result.at, result.failures, result.omitted = "message", failures, log.omitted
  result.remedies = advice.remedies(result, chosen, ruled_out)
  result.advice = advice.in_words(result, result.remedies[1] ~= nil)
  result.notes =
    tables.append({ about_order(result, explained, given.at ~= nil) }, advice.notes(result, chosen))
  result.command = advice.command(result, chosen, result.nvidia_smi)
  result.warnings = { log.damage and log.damage .. "; only what comes before that was read" }
  return result
end
