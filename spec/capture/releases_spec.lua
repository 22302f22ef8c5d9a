-- What the hook promises, on the oldest and the newest release of PyTorch and one between.
require "spec.support.text"
local captures = require "spec.support.captures"
local ml = require "memlab"
local shell = require "spec.support.shell"

local MiB = 2 ^ 20
local WEIGHTS = 2 * 1024 * 4096 * 4

local CHECKPOINTS = [[
import os, subprocess, torch
torch.save(torch.nn.Linear(8, 8).cuda().state_dict(), "last.pt")
assert torch.load("last.pt")["weight"].shape == (8, 8)
os.remove("best.pt")
subprocess.run(["rm", "-r", "old"], check=True)
]]

for _, version in ipairs { "2.6", "2.11", "2.16" } do
  local run = captures.runner(version)

  describe("a capture with torch " .. version, function()
    if not run then
      return pending "needs ./dev test-capture"
    end

    local folder
    before_each(function()
      folder = shell.folder()
    end)
    after_each(function()
      folder:remove()
    end)

    local function capture(arguments, status)
      local result = run("memlab capture --json " .. arguments, folder)
      return captures.answer(result, status), result.stderr
    end

    it("declares what the wheel's headers do", function()
      local check = "%s/spec/capture/stand_ins_abi %s"
      local result = run(check:format(shell.quote(shell.root), shell.quote(captures.venv(version))))
      assert.equal(0, result.status, result.stdout .. result.stderr)
    end)

    it("computes small values as the CPU does", function()
      local _, output = capture "-- python $P/small_values.py"
      local report = shell.decode(output:match '{"cases[^\n]*')
      assert.same({}, report.differences)
      assert.is_true(report.cases > 30)
    end)

    it("adds no request of its own", function()
      assert.equal("finished", capture("--max-steps 0 -- python $P/same_requests.py").ending)
    end)

    it("tags each block, and nests the scopes", function()
      local tags = capture("-o job.trace -- python $P/two_layers.py 16384").devices[1].tags
      assert.equal(WEIGHTS, tags.weights.bytes)
      assert.equal(2 * WEIGHTS, tags.optimizer.bytes)
      -- The peak is in ReLU's backward pass, after that of the last layer. The input and ReLU's
      -- output are held, with the loss and its gradient.
      assert.equal(WEIGHTS / 2, tags.gradients.bytes_at_peak)
      assert.near((64 + 256) * MiB, tags.activations.bytes_at_peak, 8)

      local scopes = {}
      for line in folder:read("job.trace"):gmatch "[^\n]+" do
        scopes[#scopes + 1] = line:match '^begin "(.*)"' or line:match "^end$"
      end
      local step = "forward Sequential 0 end 1 end 2 end end end backward end optimizer end "
      assert.equal(step:rep(4), table.concat(scopes, " ") .. " ")
    end)

    it("stops when every optimizer has made its steps", function()
      local answer = capture "--max-steps 1 -- python $P/two_layers.py 8 gan"
      assert.same({ "max_steps", 1 }, { answer.ending, answer.steps })
      assert.equal(2 * WEIGHTS, answer.devices[1].tags.optimizer.bytes)
    end)

    it("gives a sweep the same row whether it is captured or replayed", function()
      local function options_of(list)
        folder:write("grid.yaml", "workloads: [[python, job.py, '8']]\noptions: " .. list)
        local line = "cp $P/two_layers.py job.py; memlab sweep grid.yaml --json --max-steps 1"
        local rows = captures.answer(run(line, folder)).results
        return rows[#rows].options
      end
      local expected = "max_split_size_mb:30,version:" .. version
      assert.equal(expected, options_of "['max_split_size_mb:30']")
      assert.equal(expected, options_of "['', 'max_split_size_mb:30']")
    end)

    it("explains a failure, and saves it", function()
      local answer = capture("--capacity t4 -o job.pickle -- python $P/two_layers.py 500000", 1)
      assert.same({ false, "full" }, { answer.fits, answer.explanation.verdict })
      assert.equal(500000 * 4096 * 4, ml.explain(folder.path .. "/job.pickle").request_bytes)
    end)

    it("does not say that a program fits which skipped every batch", function()
      local answer = capture("--capacity t4 -- python $P/two_layers.py 500000 stubborn", 1)
      assert.same({ false, "out_of_memory", 0 }, { answer.fits, answer.ending, answer.steps })
    end)

    it("plays any rank of torchrun's, alone", function()
      local launcher = "torchrun --nnodes 8 --nproc-per-node 8 --rdzv-endpoint 127.0.0.1:1"
      local answer, output = capture(("--rank 13 -- %s $P/two_layers.py 8 ddp"):format(launcher))
      assert.same({ 13, 64, 4 }, { answer.rank, answer.ranks, answer.steps })
      assert.contains(output, "ranks 13 64 here")
    end)

    it("exchanges objects and saves a checkpoint as any rank", function()
      for _, rank in ipairs { 0, 3 } do
        local answer =
          capture(("--rank %d -- torchrun --nproc_per_node 4 $P/exchanges.py"):format(rank))
        assert.same({ "finished", 3 }, { answer.ending, answer.steps })
      end
    end)

    it("counts the steps that a CUDA graph replays", function()
      assert.equal(21, capture("--max-steps 0 -- python $P/graphed_steps.py").steps)
    end)

    it("keeps its version, and the captures of its graphs", function()
      local command = "-o job.trace --capacity 24GiB %s -- python $P/streams_in_graph.py %s"
      local function blocks(options, join, status)
        local answer = capture(command:format(options, join), status)
        assert.equal(0, run("memlab verify job.trace", folder).status)
        return math.floor(answer.devices[1].lifetime_peaks.peak_reserved_bytes / (7000 * MiB))
      end
      assert.equal(3, blocks("", "join", 1))
      local result = ml.explain(folder.path .. "/job.trace")
      assert.same({ "version:" .. version, true }, { result.options, result.is_in_graph })
      if version ~= "2.6" then
        local reuse = "--options graph_capture_record_stream_reuse:True"
        assert.equal(1, blocks(reuse, "join"))
        assert.equal(3, blocks(reuse, "", 1))
      end
    end)

    it("keeps the fraction under which it collects garbage", function()
      local sizes = "for size in 600, 700: torch.empty(size << 18, device='cuda')"
      folder:write("sizes.py", "import torch\n" .. sizes)
      local flags = "-o job.trace --capacity 4GiB --options garbage_collection_threshold:0.1"
      local answer = capture(flags .. " --fraction 1 -- python sizes.py")
      local reserved = answer.devices[1].lifetime_peaks.peak_reserved_bytes / MiB
      assert.equal(version == "2.6" and 700 or 1300, reserved)
      assert.equal(0, run("memlab verify job.trace", folder).status)
    end)

    it("leaves checkpoints that the program saves over or removes", function()
      local files = { ["last.pt"] = "last", ["best.pt"] = "best", ["old/1.pt"] = "old" }
      for name, content in pairs(files) do
        folder:write(name, content)
      end
      folder:write("train.py", CHECKPOINTS)
      assert.is_true(capture("-- python train.py").fits)
      for name, content in pairs(files) do
        assert.equal(content, folder:read(name))
      end
    end)

    it("keeps the trace of a crash, and names its line", function()
      folder:write("crash.py", "import ctypes, torch\ntorch.ones(99).cuda()\nctypes.string_at(8)\n")
      local answer = capture("-- python crash.py", 2)
      assert.same({ false, "crashed", 3 }, { answer.fits, answer.ending, answer.error.site.line })
      assert.equal(99 * 4, answer.devices[1].lifetime_peaks.peak_requested_bytes)
    end)
  end)
end
