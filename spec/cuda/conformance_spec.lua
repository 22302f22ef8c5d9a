local fake = require "spec.support.fake"
local shell = require "spec.support.shell"

fake.describe("the conformance specs", function()
  -- Runs them all, and gives the set of reasons for which some were pending.
  local function reasons_pending(device, variables)
    local child = fake.memlab("test spec/conformance --json --device " .. device, variables)
    local outcome, problems, reasons = shell.decode(child.stdout), {}, {}
    for _, list in ipairs { outcome.failures, outcome.errors } do
      for _, problem in ipairs(list) do
        problems[#problems + 1] = ("%s\n%s"):format(problem.name, problem.message)
      end
    end
    assert.equal("", table.concat(problems, "\n\n"))
    assert.equal(0, child.status, child.stderr)
    assert.is_true(#outcome.successes > 100)
    for _, spec in ipairs(outcome.pendings) do
      reasons[spec.message:match "needs (.*)" or spec.message] = true
    end
    return reasons
  end

  it("pass on a card, but for those that need counts", function()
    assert.same({ ["counts from CUPTI"] = true }, reasons_pending "cuda:0")
  end)

  it("pass on a lone card without concurrent access, under the oldest driver", function()
    local variables =
      { FAKE_CUDA_ATTRIBUTES = "89=0", FAKE_CUDA_CARDS = 1, FAKE_CUDA_VERSION = 12020 }
    local expected = { ["concurrent managed access"] = true, ["two cards"] = true }
    assert.same(expected, reasons_pending("cuda:0", variables))
  end)

  it("pass on a second card that can neither manage nor adopt memory", function()
    local variables = { FAKE_CUDA_ATTRIBUTES = "1:83=0,1:89=0,1:113=0", MEMLAB_CUPTI = "off" }
    local expected = { ["managed memory"] = true, ["a device that can adopt"] = true }
    assert.same(expected, reasons_pending("cuda:1", variables))
  end)
end)
