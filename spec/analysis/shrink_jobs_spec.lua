-- Shrinking real recordings, and generated workloads beside PyTorch's own allocator.
require "spec.support.text"
local api = require "spec.support.api"
local ml = require "memlab"
local shell = require "spec.support.shell"
local torch = require "spec.support.torch"
local traces = require "spec.support.traces"

local FOLDER = os.getenv "MEMLAB_TRACES"

local function shrink_to_trace(source, settings)
  return api.with_files({}, function(folder)
    local result = ml.shrink(source, folder.path .. "/small.trace", settings)
    result.text = folder:read "small.trace"
    return result
  end)
end

-- The numbers, from 1, of the operations that fail in the oracle.
local function oracle_failures(result, options)
  local answer = torch.ask(result.text, { capacity = result.capacity_bytes, options = options })
  assert.equal(0, answer.status, answer.stderr)
  local failures = {}
  for row in answer.stdout:gmatch "\n(%d+),a,oom," do
    failures[#failures + 1] = tonumber(row) + 1
  end
  return failures
end

local function check_with_oracle(result)
  assert.same({ result.ops }, oracle_failures(result, result.options))
  if result.remedy then
    assert.same({}, oracle_failures(result, result.remedy))
  end
end

describe("shrinking a real recording", function()
  if not FOLDER then
    pending "needs MEMLAB_TRACES"
    return
  end
  local fragmented = FOLDER .. "/snapshots/oom-fragmented-rank0.pickle"

  it("takes a fragmented job to a spec of at most 40 operations", function()
    local command = "memlab shrink %s -o oom_spec.lua --json && memlab test oom_spec.lua >&2"
    local run = shell.run(command:format(shell.quote(fragmented)))
    assert.equal(0, run.status, run.stderr)
    local result = shell.decode(run.stdout)
    traces.has({
      verdict = "fragmented",
      cause = "pinned",
      request_bytes = 4202692608,
      capacity_bytes = 41102213120,
      live_bytes = result.original.live_bytes,
      remedy = "expandable_segments:True",
    }, result)
    assert.is_true(result.ops <= 40)
  end)

  it("keeps the live bytes of a full one", function()
    traces.has(
      { verdict = "full", live_bytes = 84063351764, usable_bytes = 84298432512, ops = 2 },
      ml.shrink(FOLDER .. "/snapshots/oom-full-3gpu.pickle.gz")
    )
  end)

  if torch.oracle then
    it("gives a trace that fails in the oracle, and fits there with the remedy", function()
      check_with_oracle(shrink_to_trace(fragmented))
    end)
  end
end)

describe("shrinking a generated workload", function()
  if not (torch.oracle and torch.generator) then
    pending "needs MEMLAB_ORACLE and MEMLAB_TRACE_GENERATOR"
    return
  end

  for _, workload in ipairs { "train", "serve", "streams", "pressure", "pools" } do
    it("gives short traces of " .. workload .. " that fail in the oracle", function()
      local trace = traces.read(torch.generate(workload .. " --ops 3000 --capacity 2147483648"))
      for _, options in ipairs { "", "max_split_size_mb:128", "expandable_segments:True" } do
        local capacity = trace:replay({ options = options }).lifetime_peaks.peak_requested_bytes
        local result = shrink_to_trace(trace, { options = options, capacity = capacity })
        assert.equal(result.original.verdict, result.verdict)
        assert.is_true(result.ops <= 40)
        check_with_oracle(result)
      end
    end)
  end
end)
