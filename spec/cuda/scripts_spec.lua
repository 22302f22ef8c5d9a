local api = require "spec.support.api"
local dir = require "pl.dir"
local fake = require "spec.support.fake"
local path = require "pl.path"
local shell = require "spec.support.shell"

-- What keeps each script small. One that is not listed runs as it is.
local PARAMS = {
  ["buffer_size.lua"] = { "size=1MiB", "buffer_sizes=16KiB,1MiB", "task_size=300kB" },
  ["kv_cache.lua"] = { "model=gpt2", "requests=10", "max_prompt=64", "max_output=64" },
  ["loader.lua"] = { "batches=6", "small=64KiB", "large=1MiB", "large_every=3", "max_depth=2" },
  ["mapped_model.lua"] = { "size=4MiB", "chunk=1MiB" },
  ["model_check.lua"] = { "size=2MiB" },
  ["oversubscription.lua"] = { "capacity=16MiB", "piece=4MiB", "sweeps=2" },
  ["side_stream.lua"] = { "batches=6", "size=2MiB", "limit=4MiB", "work=1ms" },
  ["train_step.lua"] = { "batch=1", "length=64" },
  ["train_then_evaluate.lua"] = { "batch=1" },
  ["transient.lua"] = { "batch=1", "length=64", "hidden=256", "heads=4" },
}

fake.describe("on a card,", function()
  local scripts = dir.getfiles("scripts", "*.lua")
  table.sort(scripts)
  for _, script in ipairs(scripts) do
    it(script .. " runs unchanged", function()
      local words, name = { "run", script, "--device", "cuda:0", "--json" }, path.basename(script)
      for _, param in ipairs(PARAMS[name] or {}) do
        words[#words + 1] = "--arg=" .. param
      end
      local child = api.with_files({ trace = "a 1 100 0\na 2 100 1\nf 1\n" }, function(folder)
        words[#words + 1] = name == "requests.lua" and folder.path .. "/trace" or nil
        return fake.memlab(shell.quote(words))
      end)
      assert.equal(0, child.status, child.stderr)
      local backends = api.column(shell.decode(child.stdout).devices, "backend")
      api.contains(table.concat(backends, " "), "cuda")
    end)
  end
end)
