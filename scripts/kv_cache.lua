-- LLM serving under the same seeded arrivals, twice: with one contiguous KV cache a request, sized
-- for the longest it may get, and with pages taken as it grows. A request that finds no memory is
-- dropped. Waste is KV memory that holds no token yet.
--
--   memlab run scripts/kv_cache.lua --capacity a100-40gb --arg steps_between=2
local ml = require "memlab"
local workloads = require "memlab.workloads"

local p = ml.params {
  model = "llama2-7b",
  requests = 1000,
  steps_between = 2, -- The mean gap between arrivals, in decoding steps.
  max_prompt = 1024,
  max_output = 1024,
  page_tokens = 16,
  seed = 1,
}
assert(p.page_tokens > 0, "page_tokens must be more than 0")
local model = workloads.model(p.model)
local token_bytes = model:kv_bytes_per_token "f16"

local function serve(gpu, page_tokens)
  gpu:alloc(ml.sizeof("f16", model:parameters()), { tag = "weights" })
  local random = workloads.random(p.seed)
  local running, arrived, next_arrival = {}, 0, 0
  local served, peak_wasted_tokens = 0, 0

  -- Takes pages until the request's tokens fit, and says whether they do.
  local function make_room(request)
    while #request * page_tokens < request.tokens do
      local page = gpu:try_alloc(page_tokens * token_bytes, { tag = "kv cache" })
      if not page then
        return false
      end
      request[#request + 1] = page
    end
    return true
  end

  local step = 0
  while arrived < p.requests or #running > 0 do
    while arrived < p.requests and next_arrival <= step do
      local prompt, output =
        random:log_uniform(1, p.max_prompt), random:log_uniform(1, p.max_output)
      running[#running + 1] = { tokens = prompt, last = prompt + output }
      arrived, next_arrival = arrived + 1, next_arrival + random:exponential(p.steps_between)
    end

    local continuing, wasted_tokens = {}, 0
    for _, request in ipairs(running) do
      request.tokens = request.tokens + 1
      local has_room = make_room(request)
      if has_room and request.tokens < request.last then
        continuing[#continuing + 1] = request
        wasted_tokens = wasted_tokens + #request * page_tokens - request.tokens
      else
        served = served + (has_room and 1 or 0)
        for _, page in ipairs(request) do
          gpu:free(page)
        end
      end
    end
    running, step = continuing, step + 1
    peak_wasted_tokens = math.max(peak_wasted_tokens, wasted_tokens)
  end

  ml.result(gpu:name() .. "_served", served)
  ml.result(gpu:name() .. "_peak_wasted_bytes", peak_wasted_tokens * token_bytes)
end

serve(ml.device { name = "contiguous" }, p.max_prompt + p.max_output)
serve(ml.device { name = "paged" }, p.page_tokens)
