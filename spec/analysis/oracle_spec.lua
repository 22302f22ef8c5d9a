-- What explain and fit claim, held against PyTorch's own allocator on generated workloads.
local ml = require "memlab"
local stringx = require "pl.stringx"
local torch = require "spec.support.torch"
local traces = require "spec.support.traces"

-- The oracle's last row, which has its peaks and its counts.
local function oracle(text, capacity, options)
  local answer = torch.ask(text, { capacity = capacity, options = options })
  local cells = stringx.split(assert(answer.stdout:match "%d+,peak,[^\n]*", answer.stderr), ",")
  return {
    peak_reserved_bytes = tonumber(cells[8]),
    driver_allocs = tonumber(cells[10]),
    retries = tonumber(cells[12]),
    fits = cells[13] == "0",
  }
end

describe("beside the real allocator", function()
  if not (torch.oracle and torch.generator) then
    pending "needs MEMLAB_ORACLE and MEMLAB_TRACE_GENERATOR"
    return
  end

  for _, workload in ipairs { "train", "serve", "random", "boundary", "streams", "pressure" } do
    describe(workload, function()
      local text, trace, fit

      lazy_setup(function()
        text = torch.generate(workload .. " --ops 3000 --seed 11"):gsub("\np\n", "\n")
        trace = traces.read(text)
        fit = ml.fit(trace)
      end)

      it("runs at fit's capacity, and fails just below it and where fit says", function()
        assert.is_true(oracle(text, fit.min_capacity_bytes).fits)
        assert.is_true(oracle(text, fit.safe_capacity_bytes).fits)
        assert.is_false(oracle(text, fit.min_capacity_bytes - 1).fits)
        for _, range in ipairs { unpack(fit.failures_above, 1, 2) } do
          assert.is_false(oracle(text, range.from_bytes).fits)
          assert.is_false(oracle(text, range.to_bytes).fits)
        end
      end)

      it("does under each remedy what explain says", function()
        local capacity = fit.min_capacity_bytes - 1
        local result = ml.explain(trace, { capacity = capacity })
        assert.same({ "fragmented", true }, { result.verdict, #result.remedies > 0 })
        for _, remedy in ipairs(result.remedies) do
          traces.has(oracle(text, capacity, remedy.options), remedy)
        end
      end)
    end)
  end
end)
