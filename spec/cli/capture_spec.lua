-- `memlab capture` and `ml.capture`, on a program that stands for PyTorch and the hook.
local captures = require "spec.support.fake_captures"
local ml = require "memlab"
local pickle = require "spec.support.pickle"
local shell = require "spec.support.shell"
local supervised = require "spec.support.supervised"

if not supervised.has_namespaces then
  pending "a capture's sandbox needs user namespaces"
  return
end

local MiB, GiB = 2 ^ 20, 2 ^ 30
local run, peak, by_name = captures.run, captures.peak, captures.by_name

local function has(text, part)
  assert.truthy(text:find(part, 1, true), ("no '%s' in:\n%s"):format(part, text))
end

describe("memlab capture", function()
  it("gives the peaks of a program that fits, and who holds them", function()
    local result = run("capture --json", "batch=4")
    local answer = result.json
    assert.same(
      { 0, true, 3, "finished" },
      { result.status, answer.fits, answer.steps, answer.ending }
    )
    assert.same({
      peak_requested_bytes = peak(4),
      peak_active_bytes = peak(4),
      peak_reserved_bytes = peak(4),
    }, answer.devices[1].lifetime_peaks)
    assert.equal(ml.size "h100" - GiB - peak(4), answer.devices[1].margin_bytes)
    assert.same({
      weights = 100 * MiB,
      gradients = 100 * MiB,
      optimizer = 200 * MiB,
      activations = 160 * MiB,
    }, by_name(answer.peak.by_tag, "bytes"))
    assert.equal(2, by_name(answer.peak.by_scope, "count")["forward > layers.*"])
    assert.same({ "optimizer" }, answer.peak.scope)
  end)

  it("names the card, and keeps the program's output apart from the answer", function()
    local result = run("capture", "shows=MEMLAB_CARD")
    has(result.stdout, "It fits h100 (79.11 GiB, the default")
    has(result.stdout, "activations, at train.py:20 in main")
    assert.equal("MEMLAB_CARD=h100\n", result.stderr)
    has(run("capture --capacity 24GiB").stdout, "24.00 GiB, with the architecture of h100")
  end)

  it("stops after 10 steps, or as many as it is told", function()
    for flag, steps in pairs { [""] = 10, ["--max-steps 2"] = 2, ["--max-steps 0"] = 15 } do
      local answer = run("capture --json " .. flag, "steps=15").json
      local ending = steps < 15 and "max_steps" or "finished"
      assert.same({ true, steps, ending }, { answer.fits, answer.steps, answer.ending })
    end
  end)

  it("explains a failure, and exits 1", function()
    local result = run("capture --json --capacity t4", "batch=400")
    local explained = result.json.explanation
    assert.same({ 1, false, "full" }, { result.status, result.json.fits, explained.verdict })
    assert.same({ "forward", "layers.1" }, explained.scope)
    assert.equal(16100 * MiB - (ml.size "t4" - GiB), explained.short_bytes)
  end)

  it("takes a program that gives up after a failure to have run out of memory", function()
    local result = run("capture --json --capacity t4", "batch=400 gives_up")
    assert.same({ 1, "out_of_memory" }, { result.status, result.json.ending })
    has(result.json.notes[1], "did not go on with its work")
    assert.same({}, run("capture --json --capacity t4", "batch=400").json.notes)
  end)

  it("lets a program fit after failures that it caught", function()
    local result = run("capture --json --capacity t4", "batch=400 backs_off")
    local device = result.json.devices[1]
    assert.same({ 0, true, 1 }, { result.status, result.json.fits, device.ooms })
    assert.equal(peak(200), device.lifetime_peaks.peak_active_bytes)
    has(run("capture --capacity t4", "batch=400 backs_off").stdout, "steps; caught 1 failure")
  end)

  it("warns of ranks that the program does not have", function()
    has(run("capture --ranks 2").stderr, "so --ranks shared out nothing")
    has(run("capture --rank 1").stderr, "so --rank shared out nothing")
  end)

  it("counts requests from the last step", function()
    assert.equal("max_steps", run("capture --json --max-requests 3", "steps=15").json.ending)
  end)

  it("waits while a long history is saved", function()
    assert.equal(1, #run("capture --json", "loops=7").json.devices)
  end)

  it("keeps a trace that has passed the limit on events", function()
    local answer = run("capture --json --max-events 5", "refused=events").json
    assert.equal(peak(1), answer.devices[1].lifetime_peaks.peak_reserved_bytes)
  end)

  it("says what a Python file needs before it", function()
    local result = shell.run("memlab capture -- train.py", { ["train.py"] = "" })
    assert.equal(2, result.status)
    has(result.stderr, "cannot run train.py: put python before it")
  end)

  it("replays the whole program under another policy", function()
    local fitting = run("capture --json --policy direct", "batch=4").json
    assert.same({ true, "direct" }, { fitting.fits, fitting.devices[1].policy })
    local failing = run("capture --json --policy direct --capacity t4", "batch=400")
    assert.same({ 1, false }, { failing.status, failing.json.fits })
    assert.equal(peak(400), failing.json.explanation.lower_bound_bytes)
  end)

  describe("tells the program", function()
    local function check(flags, expected, environment)
      for name, value in pairs(expected) do
        local line = "%s memlab capture %s -- %s shows=%s"
        local result = shell.run(line:format(environment or "", flags, captures.line, name))
        assert.equal(("%s=%s"):format(name, value), result.stderr:match "^[^\n]*")
      end
    end

    it("its card, and the allowance that goes with it", function()
      check("--capacity t4", { MEMLAB_OVERHEAD = "1073741824", MEMLAB_NCCL_BYTES = "268435456" })
      check(
        "--capacity t4 --overhead 1MiB",
        { MEMLAB_OVERHEAD = "1048576", MEMLAB_NCCL_BYTES = "0" }
      )
      check("--capacity 8GiB", { MEMLAB_OVERHEAD = "0", MEMLAB_CAPACITY = "8589934592" })
      check("--capacity H100-3g.40gb", { MEMLAB_CARD = "h100-3g.40gb" })
      assert.equal("h200", run("capture --json --capacity mig-3g.71gb").json.architecture)
    end)

    it("its ranks, and how many cards it sees", function()
      local unset = "env -u CUDA_VISIBLE_DEVICES"
      check("--ranks 4 --rank 3", { MEMLAB_RANKS = "4", MEMLAB_RANK = "3" }, unset)
      check("", { MEMLAB_RANKS = "nil", CUDA_VISIBLE_DEVICES = "0" }, unset .. " MEMLAB_RANKS=2")
      check("", { CUDA_VISIBLE_DEVICES = "0,1" }, "CUDA_VISIBLE_DEVICES=5,GPU-7f")
    end)

    it("its allocator's options, over the user's own", function()
      local own = "PYTORCH_CUDA_ALLOC_CONF=max_split_size_mb:512"
      local both = "max_split_size_mb:512,roundup_power2_divisions:4"
      check("--options roundup_power2_divisions:4", { PYTORCH_CUDA_ALLOC_CONF = both }, own)
      check("--fraction 0.5", { MEMLAB_FRACTION = "0.5" })
    end)
  end)

  it("holds a program to a limit, to the byte", function()
    assert.equal(0, run(("capture --limit %d"):format(peak(1))).status)
    local answer = run(("capture --json --limit %d"):format(peak(1) - 1)).json
    assert.equal("limited", answer.explanation.verdict)
  end)

  it("fills in parameters, and leaves other braces and the shell's signs alone", function()
    local answer =
      run("capture --json --arg n=7", [['batch={n}' '{x}' '{"a": {n}}' '$HOME;*' '']]).json
    assert.same({ "batch=7", "{x}", '{"a": 7}', "$HOME;*", "" }, { unpack(answer.command, 3) })
    assert.equal(peak(7), answer.devices[1].lifetime_peaks.peak_reserved_bytes)
  end)

  describe("says which guesses could change the verdict", function()
    local function weights(flags, arguments)
      local weighed = {}
      for _, guess in ipairs(run("capture --json " .. flags, arguments).json.guesses) do
        weighed[guess.kind] = guess.could_change_verdict
      end
      return weighed
    end
    local GUESSES = shell.quote(
      'guesses={"kind":"value","count":3},'
        .. '{"kind":"cudnn_workspace","count":1,"bytes":0,"most_bytes":1073741824}'
    )

    it("by the margin, either way", function()
      -- On a t4 the peak of batch 337 is 9 MiB short of all that is usable.
      for batch, expected in pairs {
        [1] = { context = false, value = false, cudnn_workspace = false },
        [300] = { context = true, value = false, cudnn_workspace = false },
        [337] = { context = true, value = false, cudnn_workspace = true },
        [338] = { context = true, value = false, cudnn_workspace = false },
        [400] = { context = false, value = false, cudnn_workspace = false },
      } do
        assert.same(expected, weights("--capacity t4", ("batch=%d %s"):format(batch, GUESSES)))
      end
    end)

    it("and always a value that set a shape, with its line", function()
      local site = '"site":{"file":"model.py","line":9,"name":"route"}'
      local guess =
        shell.quote(('guesses={"kind":"value","count":1,"shapes":true,%s}'):format(site))
      has(run("capture", guess).stdout, "could change the answer\n  model.py:9 in route: A value")
    end)

    it("and another process's memory", function()
      local both = ("%s batch=2; %s batch=5"):format(captures.line, captures.line)
      local result =
        shell.run("memlab capture --json --capacity 1GiB -- sh -c " .. shell.quote(both))
      local answer = shell.decode(result.stdout)
      assert.equal(peak(5), answer.devices[1].lifetime_peaks.peak_reserved_bytes)
      local other = answer.guesses[2]
      assert.same({ "other_process", peak(2) }, { other.kind, other.most_bytes })
      assert.is_true(other.could_change_verdict)
    end)
  end)

  describe("never says that it fits", function()
    for _, case in ipairs {
      { "raises=ValueError:boom", 1, "failed", "ValueError:boom (at train.py:40 in main)" },
      { "'raises=invalid device ordinal'", 1, "failed", "CUDA_VISIBLE_DEVICES" },
      { "status=3", 1, "failed", "exited with status 3" },
      { "refused=cuFoo", 2, "refused", "cuFoo (at train.py:40 in main)" },
      { "crashes", 2, "crashed", "signal 11" },
      { "waits", 2, "hung", "no progress for 1 second" },
      { "loops", 2, "hung", "500000 requests with no optimizer step" },
      { "killed", 2, "crashed", "the host runs out of memory" },
      { "vanishes", 2, "lost", "without saving" },
      { "torn", 2, "lost", "cannot be read" },
      { "on_cpu", 2, "no_cuda", "never used CUDA" },
    } do
      local arguments, status, ending, cause = unpack(case)
      it("with " .. arguments, function()
        local flags = arguments == "waits" and "capture --max-idle 1" or "capture"
        local plain, answer = run(flags, arguments), run(flags .. " --json", arguments).json
        assert.same({ status, false, ending }, { plain.status, answer.fits, answer.ending })
        has(plain.stderr, cause)
        assert.falsy((plain.stdout .. plain.stderr):lower():find "fits")
      end)
    end

    it("with no torch, or a failure before it", function()
      local idle, failing = shell.run "memlab capture -- true", shell.run "memlab capture -- false"
      assert.same({ 2, 1 }, { idle.status, failing.status })
      has(idle.stderr, "never imported torch")
      has(failing.stderr, "the program failed")
    end)

    it("after Ctrl-C, but shows and saves what there is", function()
      local folder = shell.folder()
      finally(function()
        folder:remove()
      end)
      local result = folder:run(([[
        memlab capture --json -o job.trace -- %s waits 2>log &
        timeout 60 sh -c "until grep -qs waiting log; do sleep 0.05; done"; kill -INT $!; wait $!
      ]]):format(captures.line))
      local answer = shell.decode(result.stdout)
      assert.same({ 130, false, "interrupted" }, { result.status, answer.fits, answer.ending })
      assert.equal(peak(1), answer.devices[1].lifetime_peaks.peak_reserved_bytes)
      has(ml.info(folder.path .. "/job.trace").devices[1].stopped, "interrupted")
    end)
  end)

  it("refuses what cannot apply, before the program runs", function()
    for flags, cause in pairs {
      ["--capacity mi300x"] = "not a CUDA card",
      ["--device cuda:0"] = "--capacity",
      ["--ranks 2 --rank 2"] = "no rank 2 of 2",
      ["--ranks 0"] = "ranks must be from 1",
      ["--options nonsense:1"] = "nonsense",
      ["--arg batch=2"] = "no {batch}",
      ["-o job.txt"] = "job.txt",
      ["-o missing/job.trace"] = "missing",
    } do
      local result = run("capture " .. flags, "shows=HOME")
      assert.equal(2, result.status, flags)
      has(result.stderr, cause)
      assert.falsy(result.stderr:find "HOME=")
    end
    for _, words in ipairs { "", "--", "train.py", "python train.py --epochs 3" } do
      has(shell.run("memlab capture " .. words).stderr, "comes last, after --")
    end
    has(shell.run("memlab explain x.trace --ranks 2").stderr, "--ranks is for a command")
  end)

  for _, name in ipairs { "job.trace", "job.pickle" } do
    describe("saves a " .. name, function()
      local folder, path
      before_each(function()
        folder = shell.folder()
        path = folder.path .. "/" .. name
      end)
      after_each(function()
        folder:remove()
      end)

      it("with its tags, scopes, card and allowance, and no times", function()
        run("capture --capacity a10 --ranks 2 -o " .. name, "batch=4", folder)
        local explained, device = ml.explain(path), ml.info(path).devices[1]
        assert.same(
          { ml.size "a10", 1280 * MiB },
          { explained.capacity_bytes, explained.overhead_bytes }
        )
        assert.equal(100 * MiB, by_name(explained.holders, "bytes").gradients)
        assert.equal(160 * MiB, by_name(explained.by_scope, "bytes")["forward > layers.*"])
        assert.same({ false, 0 }, { device.has_times, device.duration_ns })
        assert.is_nil(device.stopped)
        assert.equal("matched", ml.verify(path).devices[1].verdict)
        assert.equal(1280 * MiB, ml.replay(path, { capacity = "t4" }).overhead_bytes)
        assert.equal(0, ml.replay(path, { capacity = peak(4) }).ooms)
        assert.equal(peak(4), ml.fit(path).min_capacity_bytes)
      end)

      it("after a failure", function()
        run("capture --capacity t4 -o " .. name, "batch=400", folder)
        assert.equal("full", ml.explain(path).verdict)
        run("capture -o " .. name, "raises=boom", folder)
        has(ml.info(path).devices[1].stopped, "boom")
        assert.is_nil(ml.fit(path).min_capacity_bytes)
        assert.equal("unknown", ml.explain(path).verdict)
        assert.matches("^No verdict", folder:run("memlab explain " .. name).stdout)
      end)
    end)
  end
end)

describe("a snapshot's block", function()
  it("has the tag of its memlab_tag, even if it is older than the events", function()
    local block = { size = 20 * MiB, state = "active_allocated", memlab_tag = "weights" }
    local segment = { address = 2 ^ 40, total_size = 20 * MiB, blocks = { block } }
    local result = shell.run("memlab explain - --json", {}, pickle.dumps { segments = { segment } })
    assert.same({ weights = 20 * MiB }, by_name(shell.decode(result.stdout).holders, "bytes"))
  end)
end)

describe("ml.capture", function()
  local program = captures.program

  it("gives the result, with its trace", function()
    local result =
      ml.capture { "luajit", program, "batch={n}", capacity = "t4", params = { n = 3 } }
    assert.same({ true, "t4" }, { result.fits, result.card })
    assert.equal(peak(3), result.trace:info().devices[1].peak_requested_bytes)
    assert.equal(peak(3), ml.replay(result).lifetime_peaks.peak_reserved_bytes)
  end)

  it("returns a failure of the program's, and raises if it cannot be captured", function()
    assert.equal("failed", ml.capture({ "luajit", program, "raises=boom" }).error.kind)
    assert.error_matches(function()
      ml.capture { "luajit", program, "on_cpu" }
    end, "never used CUDA")
  end)

  it("is what the assertions take, in place of a device", function()
    local result = ml.capture { "luajit", program, "batch=2" }
    assert.peak_within(result, peak(2))
    assert.not_peak_within(result, peak(2) - 1, { field = "reserved" })
    assert.error_matches(function()
      assert.peak_within({ "luajit", program, "batch=3" }, peak(2))
    end, "40.00 MiB over.*activations")
    assert.not_out_of_memory(result)

    local starved = ml.capture { "luajit", program, "batch=400", capacity = "t4" }
    assert.out_of_memory(starved)
    assert.not_peak_within(starved, "1TiB")
    assert.error_matches(function()
      assert.not_out_of_memory { "luajit", program, "raises=boom" }
    end, "boom")
  end)

  it("names what is wrong with its argument", function()
    for command, cause in pairs {
      ["python train.py"] = "expected the words of a command",
      [{}] = "expected the words of a command",
      [{ "luajit", {} }] = "word 2",
      [{ "luajit", rnaks = 2 }] = "ranks",
      [{ "luajit", max_steps = -1 }] = "max_steps must be from 0",
      [{ "luajit", allow_writes = "no" }] = "true or false",
    } do
      assert.error_matches(function()
        ml.capture(command)
      end, cause)
    end
  end)
end)
