-- The prompt: reads statements from a terminal or a pipe, runs them and shows their values.
local complete = require "memlab.cli.prompt.complete"
local editor = require "memlab.editor"
local errors = require "memlab.errors"
local failure = require "memlab.cli.failure"
local ml = require "memlab"
local native = require "memlab.native"
local process = require "memlab.process"
local sessions = require "memlab.session"
local show = require "memlab.cli.prompt.show"
local status = require "memlab.cli.status"
local tasks = require "memlab.api.tasks"
local text = require "memlab.text"
local torch_names = require "memlab.cli.torch_names"

---The file that a variable names, or else one in the home folder. Left to itself, libedit would
---take an empty $HOME for the working folder, and an editrc's macros can type any statement.
---@param variable string Set to nothing, it names none.
---@param name string
---@return string?
local function users_file(variable, name)
  local home = os.getenv "HOME" or ""
  local path = os.getenv(variable) or home ~= "" and home .. "/" .. name or ""
  return path ~= "" and path or nil
end

---Never a device such as /dev/null, since libedit changes the mode of what it writes to.
---@return string?
local function history_path()
  local path = users_file("MEMLAB_HISTORY", ".memlab_history")
  return path and (native.internal.file_stamp(path) or not process.exists(path)) and path or nil
end

---@param history string?
local function open_terminal(history)
  editor.open(history, users_file("EDITRC", ".editrc"))
  print(("memlab %s, on %s"):format(ml.version, text.printable(tostring(rawget(_G, "gpu")))))
  local defined = rawget(_G, "trace") and "`ml`, `gpu` and `trace`" or "`ml` and `gpu`"
  print(defined .. " are defined. Tab completes, help() explains, Ctrl-D leaves.")
end

---@param prompt string
---@param is_terminal boolean
---@return string? line With its ending. Nil at the end, or on Ctrl-C.
local function read_line(prompt, is_terminal)
  if not is_terminal then
    io.stdout:flush() -- Whoever drives the pipe may be waiting for the last answer.
    return io.stdin:read "*L"
  end
  local line = editor.read_line(prompt, complete)
  if not line then
    print()
  end
  return line
end

---A statement is a chunk of its own, so its locals would be gone by the next. Lines pasted from a
---script are more use as globals.
---@param source string
---@return string
local function without_local(source)
  return source:match "^%s*local%s+(function%s.*)"
    or source:match "^%s*local%s+([%w_,%s]+=.*)"
    or source
end

---@param source string
---@return function? chunk
---@return string? problem
---@return boolean? is_unfinished
local function compile(source)
  local expression, expression_problem = load("return " .. source, "=prompt", "t")
  if expression then
    -- After a tail call, an error would be blamed on the prompt's own code.
    local whole = source:gsub(";%s*$", "")
    return load("return (function(...) return ... end)(" .. whole .. "\n)", "=prompt", "t")
      or expression
  end
  local statement, problem = load(without_local(source), "=prompt", "t")
  if statement then
    return statement
  end
  local at_the_end = "near '<eof>'$"
  ---@cast problem string
  ---@cast expression_problem string
  return nil, problem, (problem:find(at_the_end) or expression_problem:find(at_the_end)) ~= nil
end

---Once `exit` has been called. It is raised too, which ends the statement.
---@type { status: integer? }?
local leaving

---@param code integer|boolean|nil As for `os.exit`.
local function exit(code)
  local exit_status = code == true and status.OK or code == false and status.FAILED or code
  local is_whole = type(exit_status) == "number" and exit_status % 1 == 0
  if code ~= nil and not (is_whole and exit_status >= 0 and exit_status <= 255) then
    errors.raise("exit", "a status is a whole number from 0 to 255")
  end
  leaving = { status = tonumber(exit_status) }
  tasks.return_to_script()
  error(leaving)
end

---@param source string
---@param chunk function
local function evaluate(source, chunk)
  local function print_values(...)
    if select("#", ...) > 0 then
      rawset(_G, "_", (...))
      io.stdout:write(show(source, ...), "\n")
    end
  end
  local succeeded, problem = xpcall(function()
    print_values(chunk())
    if tasks.count_unfinished() > 0 then
      ml.sleep(0) -- Those that are ready run, up to their next wait.
    end
  end, errors.annotate)
  process.take_interrupt()
  if not succeeded and not leaving then
    failure.print(problem)
  end
  tasks.report_failures(0, function(task, cause)
    failure.print(cause, tostring(task))
  end)
end

---As other prompts take `exit` alone, and a shell `exit 3`.
---@param source string
---@return string
local function as_call_if_exit(source)
  local word, code = source:gsub("%-%-.*", ""):match "^%s*(%a+)%s*(%d*)%s*;?%s*$"
  local is_exit = word and rawget(_G, word) == exit and not source:find(word .. "%d")
  return is_exit and (word == "exit" or word == "quit") and ("%s(%s)"):format(word, code) or source
end

---For a line that starts with `torch.`, or that only names something undefined, as in
---`gpu.empty_cache`: what memlab has instead.
---@param source string
---@return string?
local function hint_for_torch(source)
  local path, rest = source:match "^%s*([%a_][%w_.]*)%s*(.*)"
  ---@type any
  local value = _G
  local last
  for name in (path or ""):gmatch "[%w_]+" do
    local members = type(value) == "table" and value or errors.class_of(value)
    last, value = name, type(members) == "table" and rawget(members, name) or nil
  end
  local is_torchs = path and path:find "^torch%." and rawget(_G, "torch") == nil
  if value == nil and (is_torchs or rest == "") and torch_names[last] then
    return ("%s is PyTorch's name; in memlab, use %s"):format(last, torch_names[last])
  end
end

---Reads and runs one statement. Returns false at the end of the input, or after `exit`.
---@param is_terminal boolean
---@param history string?
---@return boolean
local function step(is_terminal, history)
  local trace = text.printable(ml.error_context.trace())
  local prompt, source = trace == "" and "memlab> " or ("memlab [%s]> "):format(trace), ""
  local chunk, problem, is_unfinished
  repeat
    local line = read_line(prompt, is_terminal)
    if process.take_interrupt() then
      return true
    elseif not line then
      if problem then
        failure.print(problem)
      end
      return false
    end
    source, prompt = source .. line, (" "):rep(native.internal.width(prompt) - 4) .. "..> "
    chunk, problem, is_unfinished = compile(as_call_if_exit(source))
  until not is_unfinished

  if is_terminal and source:find "%S" then
    editor.remember(source:gsub("\n$", ""), history)
  end
  local torch_hint = hint_for_torch(source)
  if torch_hint then
    failure.print(torch_hint)
  elseif chunk then
    evaluate(source, chunk)
  else
    failure.print(problem)
  end
  return not leaving
end

---After a script, the device that it used; otherwise the run's.
---@return memlab.Device
local function starting_device()
  local session = sessions.current
  local run_device = session.shared[session.setup.defaults]
  if not session.open[run_device] or session.open[run_device].is_implicit then
    for _, device in ipairs(session:devices()) do
      if device ~= run_device and device:name() ~= "host" then
        return device
      end
    end
  end
  return ml.device()
end

---@return integer? status If `exit` was given one.
return function()
  jit.off() -- A script may have turned it on, and Ctrl-C cannot stop a compiled loop.
  jit.flush()
  rawset(_G, "gpu", rawget(_G, "gpu") or starting_device())
  rawset(_G, "ml", ml)
  rawset(_G, "help", require "memlab.cli.prompt.help")
  for _, name in ipairs { "exit", "quit" } do
    rawset(_G, name, rawget(_G, name) or exit)
  end

  process.on_interrupt "raise"
  local is_terminal, history = process.is_interactive(), history_path()
  if is_terminal then
    open_terminal(history)
  end
  errors.finally(editor.close, function()
    repeat
    until not step(is_terminal, history)
    tasks.warn_of_rest()
    tasks.cancel(0)
  end)
  return leaving and leaving.status
end
