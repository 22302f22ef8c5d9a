-- Makes each target's seeds and dictionary from the project's fixtures, specs and sources.
--
--   memlab run spec/fuzz/seeds.lua FOLDER
local dir = require "pl.dir"
local exchange = require "memlab.analysis.sweep.exchange"
local jobs = require "spec.support.jobs"
local json = require "memlab.json"
local messages = require "spec.support.logs"
local ml = require "memlab"
local model_cases = require "spec.support.model_cases"
local shell = require "spec.support.shell"
local tables = require "memlab.tables"
local utils = require "pl.utils"
local zip = require "spec.support.zip"

local folder = arg[1]

local function read(path)
  return assert(utils.readfile(path, true))
end

-- The strings in some Lua or C files that match a pattern.
local function literals(paths, pattern)
  local found = {}
  local function keep(text)
    found[#found + 1] = text:find(pattern) and text or nil
  end
  for _, path in ipairs(paths) do
    local code = read(path):gsub('"%s*\n%s*"', "")
    for text in code:gmatch "%[%[\n(.-)%]%]" do
      keep(text)
    end
    for text in code:gsub('\\"', "\\034"):gmatch '"([^"\n]*)"' do
      local chunk = loadstring(('return "%s"'):format(text))
      keep(chunk and chunk() or "")
    end
  end
  return found
end

local function names_in(paths)
  local names = {}
  for _, path in ipairs(paths) do
    for name in read(path):gmatch "X%(([%w_]+)%)" do
      names[#names + 1] = name
    end
  end
  local quoted = literals(paths, "^[%w_]+ ?[%w_]*$")
  return table.move(quoted, 1, #quoted, #names + 1, names)
end

local function write_target(target, seed_lists, vocabulary)
  dir.makepath(("%s/%s"):format(folder, target))
  for list, seeds in ipairs(seed_lists) do
    for number, seed in ipairs(seeds) do
      assert(utils.writefile(("%s/%s/%d-%d"):format(folder, target, list, number), seed, true))
    end
  end
  local lines = { '"18446744073709551615"', '"1152921504606846975"', '"4294967295"' }
  for _, name in ipairs(names_in(vocabulary)) do
    lines[#lines + 1] = ('"%s"'):format(name)
  end
  assert(utils.writefile(("%s/%s.dict"):format(folder, target), table.concat(lines, "\n")))
end

local traces = { jobs.hidden_tail }
for version = 1, 3 do
  traces[#traces + 1] = read(("spec/fixtures/format-%d.trace"):format(version))
end
local snapshots = { jobs.failing }
for _, job in ipairs { jobs.simple, jobs.midrun, jobs.diverging } do
  traces[#traces + 1], snapshots[#snapshots + 1] = job.trace, job.snapshot
end
local recordings = table.move(snapshots, 1, #snapshots, #traces + 1, { unpack(traces) })
recordings[#recordings + 1] = jobs.simple.rmm

-- What memlab writes of each of those.
local function converted(extension, settings)
  local files = {}
  for number, recording in ipairs(recordings) do
    local input, output = folder .. "/input", folder .. "/output" .. extension
    assert(utils.writefile(input, recording, true))
    ml.convert(input, output, settings)
    files[number] = read(output)
  end
  return files
end

local function saved_results()
  local scratch = shell.folder { job = jobs.simple.trace, ["s.lua"] = "require 'memlab'.device()" }
  local job = scratch.path .. "/job"
  scratch:run "memlab diff job job --save baseline.json"
  local results = { scratch:read "baseline.json", json.encode(ml.run(scratch.path .. "/s.lua")) }
  for _, command in ipairs { ml.info, ml.replay, ml.explain } do
    results[#results + 1] = json.encode(command(job))
  end
  scratch:remove()
  return results
end

local function documented_yaml(path)
  local blocks = {}
  for block in read(path):gmatch "```yaml\n(.-)```" do
    blocks[#blocks + 1] = block
  end
  return blocks
end

local EXPANDABLE = { policy = "pytorch", options = "expandable_segments:True" }
local texts = {
  traces,
  converted ".trace",
  converted(".trace", EXPANDABLE),
  literals({ "spec/c/trace_formats_test.c", "spec/c/replay_test.c" }, "^%l.*\n$"),
}

write_target("trace", { converted ".trace.gz", unpack(texts) }, { "runtime/format/text/syntax.c" })
write_target("commands", texts, { "runtime/format/text/syntax.c" })
-- Snapshots that leave something out, and one from an Ascend NPU.
local SEGMENT, BLOCK = { "segment_alloc", 0, 20 }, { "alloc", 0, 4 }
local odd_snapshots = tables.map({
  { SEGMENT, BLOCK, finally = { { 0, 20, { 0, 4 }, { 4, 2 } } } },
  { SEGMENT, BLOCK, { "free_requested", 0, 4 }, BLOCK, finally = { { 0, 20, { 0, 4 } } } },
  { SEGMENT, BLOCK, { "free_completed", 0, 4 }, finally = { { 0, 20 } } },
  { SEGMENT, { "free", 0, 4 }, finally = { { 0, 20, { 4, 4 } } } },
  { BLOCK, { "free", 0, 4 }, { "alloc", 40, 4 }, finally = { { 0, 20 }, { 40, 20, { 40, 4 } } } },
  {
    SEGMENT,
    BLOCK,
    { "free", 0, 4 },
    { "segment_alloc", 40, 20 },
    { "alloc", 40, 4 },
    { "segment_free", 0, 20, by = "empty_cache" },
    { "snapshot", 0, 0 },
    finally = { { 40, 20, { 40, 4 } } },
  },
  { { "workspace_snapshot", 0, 4 } },
}, jobs.snapshot)
write_target("pickle", {
  snapshots,
  odd_snapshots,
  { jobs.failing .. jobs.simple.snapshot, "[[1700000000, 1700000009], [[0, 0, 512], [0, 0, 0]]]" },
  converted ".pickle",
  converted(".pickle", EXPANDABLE),
  converted ".pickle.gz",
}, {
  "runtime/format/snapshot/words.h",
  "runtime/format/snapshot/document.c",
  "runtime/format/snapshot/maker.c",
})

local logs = literals({ "spec/c/rmm_log_test.c" }, "allocate")
for number, rows in ipairs(logs) do
  logs[number] = rows:find "Action" and rows or jobs.simple.rmm:match "^.-\n" .. rows
end
write_target("rmm", { { jobs.simple.rmm }, logs }, {
  "runtime/format/rmm.c",
})

write_target("minimalloc", {
  literals({ "spec/trace/minimalloc_spec.lua" }, "^[%l,_]+size.*\n"),
}, { "runtime/format/minimalloc/reader.c" })

write_target("units", {
  literals({ "spec/c/units_test.c", "spec/api/units_spec.lua" }, "^[^\n]*%d"),
}, { "runtime/core/units.c" })
write_target("options", {
  { "alloc:100us+2ms/GiB,free:57us,moves_clock:true" },
  literals({
    "spec/api/caching_spec.lua",
    "spec/baselines/bfc_spec.lua",
    "spec/baselines/pinned_spec.lua",
    "spec/pytorch/settings_spec.lua",
    "spec/pytorch/versions_spec.lua",
    "spec/rmm/settings_spec.lua",
  }, "^[%w_]+:%S"),
}, {
  "runtime/pool/policy/bfc.c",
  "runtime/pool/driver_costs.c",
  "runtime/pool/policy/caching.c",
  "runtime/pool/policy/planned/planned.c",
  "runtime/pool/policy/pytorch/settings.c",
  "runtime/pool/policy/rmm_pool.c",
})
write_target("config", {
  documented_yaml "docs/commands.md",
  literals({ "spec/cli/config_spec.lua" }, "^%s*%l+:%s"),
}, { "app/memlab/config.lua", "app/memlab/settings.lua" })

local grids = literals({ "spec/analysis/sweep_grid_spec.lua" }, "^%s*%l+:%s")
for number, grid in ipairs(grids) do
  grids[number] = grid:find "workload" and grid or "workloads: [a.lua, b.trace]\n" .. grid
end
write_target("grid", {
  { read "scripts/batch_sizes.yaml" },
  documented_yaml "docs/sweeps.md",
  grids,
  {
    "workloads: a.trace\npolicies: [bfc, planned, pytorch: [expandable_segments: [True, False]]]\n"
      .. "baseline: pytorch,expandable_segments:True\nmetrics: [min_capacity, results.loss]\n",
    "workloads:\n- sh 'a b.py' {batch}\n- [sh, -c, {batch}]\n"
      .. "- { command: sh a.py, name: a, ranks: 8, rank: 1, max_steps: 2, allow_writes: no }\n"
      .. "params: { batch: [1, 2] }\ncapacities: [h100, 24GiB]\nbaseline: pytorch\n",
  },
}, {
  "app/memlab/analysis/sweep/grid.lua",
  "app/memlab/analysis/sweep/metrics.lua",
  "app/memlab/job/capture/command.lua",
  "runtime/pool/policy/pytorch/settings.c",
})

local results = saved_results()
write_target("result", { results }, { "app/memlab/analysis/diff/saved.lua" })
write_target("golden", {
  results,
  { '{"bytes": 2097152, "gpus": [{"time_ns": 5000, "name": "/a b/c.py:3"}, []], "fits": null}' },
}, { "app/memlab/spec/portable.lua", "app/memlab/text.lua" })

local site = { file = "train.py", line = 3, name = "main" }
local function capture_log(last, ending)
  local guess = { kind = "value", count = 2, bytes = 512, most_bytes = 1024, site = site }
  local ended = { event = "ended", ending = ending, steps = 1, trace = "1.pickle", site = site }
  return table.concat(tables.map({
    { event = "torch", version = "2.11.0" },
    { event = "cuda" },
    { event = "progress", steps = 1, requests = 9, reserved_bytes = 512 },
    last,
    tables.copy(ended, { error = "ValueError: no", guesses = { guess }, rank = 0, ranks = 2 }),
  }, function(event)
    return json.encode(tables.copy(event, { pid = 1 })) .. "\n"
  end))
end
write_target("capture", {
  {
    capture_log({ event = "ended", ending = "finished", trace = "1.pickle" }, "max_steps"),
    capture_log({ event = "progress", steps = 1, requests = 900000 }, "stopped"),
    capture_log({ event = "refusal", message = "no stand-in" }, "refused"),
    capture_log({ event = "crash", signal = 11 }, "crashed"),
    capture_log({ event = "cuda" }, "out_of_memory"),
    capture_log({ event = "cuda" }, "failed"),
  },
}, { "app/memlab/job/capture/log.lua", "app/memlab/analysis/guesses.lua" })

local manifest, result = folder .. "/manifest", folder .. "/1.statistics"
exchange.write(manifest, { name = "memlab-1", signature = 1, results = 1, time = 0 })
exchange.write_result(result, { fits = true, warnings = { "a" } }, "key", { ["a.lua"] = "1 2" })
write_target("slurm", {
  { read(manifest), read(result) },
  { "sbatch: note\n12;north\n", "\nMaxArraySize = 1001\n" },
  { "|PENDING|Resources|memlab-1/task.sh\n|OUT_OF_MEMORY|None|memlab-1/task.sh\n" },
}, { "app/memlab/analysis/sweep/slurm.lua" })

local configs = {}
for number, case in ipairs(model_cases.draw(1, 22)) do
  configs[number] = json.encode(case.config)
end
write_target("model", { configs }, {
  "app/memlab/workloads/config.lua",
  "app/memlab/workloads/families.lua",
})

local failure = { request = 20, total = 24576, free = 4, allocated = 9000, cached = 700 }
local function message(changes)
  return messages.message(tables.copy(failure, changes)) .. "\n"
end
local card = { name = "A10", used = 24572, total = 24576, processes = { { 7, "python", 9900 } } }
local rows = { { "Allocated memory", 9000, 9100 }, { "GPU reserved memory", 9700, 9700 } }
write_target("log", {
  {
    message { wording = "cached" } .. messages.nvidia_smi { card },
    message { wording = "reserved", allowed = 9710 } .. messages.memory_summary(0, rows),
    message { private = 64, processes = { { 9900, pid = 7 }, { 512 } } },
    ((message {}):gsub(("."):rep(40), "2025-01-02 10:11:12 [rank1]: %0\\n")),
  },
  literals({ "spec/analysis/log_spec.lua" }, "memory"),
}, { "runtime/format/log/anchors.c" })

local ranks = {
  { "step_9/rank0.trace", jobs.simple.trace },
  { "step_10/rank0.trace", jobs.hidden_tail, method = 8 },
  { "step_10/rank1.pickle", jobs.failing, method = 8 },
  { "logs/rank1_2025-01-02.log", message {} },
  { "__MACOSX/._rmm.dev2.csv", jobs.simple.rmm },
}
write_target("zip", {
  { zip(ranks), zip(ranks, true), zip { ranks[4] }, zip { { "rmm.dev2.csv", jobs.simple.rmm } } },
}, { "runtime/format/ranks/names.c" })
