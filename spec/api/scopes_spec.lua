local api = require "spec.support.api"
local ml = require "memlab"

local context = ml.error_context

local function nothing() end

-- The event of one scope around `fn`.
local function event_of(options, fn)
  local events = ml.profile(ml.scope, "op", options, fn):events()
  assert.equal(1, #events)
  return events[1]
end

describe("a scope's event", function()
  it("has its name, device, dtype and shape", function()
    local gpu = ml.device {}
    local event = event_of({ device = gpu, dtype = "bf16", shape = { 8, 0, 2 ^ 40 } }, nothing)
    assert.same(
      { "op", gpu, "bf16", { 8, 0, 2 ^ 40 }, 0, 0 },
      { event.name, event.device, event.dtype, event.shape, event.flops, event.memory_delta_bytes }
    )
  end)

  it("has a copy of the shape as it was at opening", function()
    local shape = { 2, 3 }
    local event = event_of({ shape = shape }, function()
      shape[1] = 9
    end)
    assert.same({ 2, 3 }, event.shape)
  end)

  it("is for the current device unless it names one", function()
    local gpu = ml.device { name = "mine" }
    assert.equal(ml.device(), event_of(nil, nothing).device)
    assert.equal(gpu, event_of({ device = "mine" }, nothing).device)
    ml.set_current_device(gpu)
    assert.equal(gpu, event_of({}, nothing).device)
  end)

  it("has the host's time from opening to closing", function()
    ml.set_current_device(ml.host())
    local before = ml.now()
    local event = event_of(nil, function()
      ml.sleep "2ms"
    end)
    assert.is_true(event.time_ns >= 2e6)
    assert.is_true(before <= event.start_ns and event.start_ns + event.time_ns <= ml.now())
  end)

  it("has queued device work in a field of its own", function()
    local event = event_of(nil, function()
      ml.device():stream():launch "1000h"
    end)
    assert.equal(3.6e15, event.device_time_ns)
    assert.is_true(event.time_ns < event.device_time_ns)
  end)

  it("has the net change of its own device's bytes, and the highest point", function()
    local gpu = ml.device()
    local older = gpu:alloc(4096)
    local function deltas(fn, ...)
      local event = ml.profile(ml.scope, "op", function(_, ...)
        fn(...)
      end, ...)
        :events()[1]
      return { event.memory_delta_bytes, event.peak_delta_bytes }
    end
    local function spike()
      gpu:free(gpu:alloc(4096))
      gpu:reset_peak_memory_stats()
    end
    assert.same({ 4096, 4096 }, deltas(gpu.alloc, gpu, 4096))
    assert.same({ 0, 4096 }, deltas(spike))
    assert.same({ -4096, 0 }, deltas(gpu.free, gpu, older))
    assert.same({ 0, 0 }, deltas(gpu.alloc, ml.device {}, 4096))
  end)

  it("has the last flops that were set before closing", function()
    assert.equal(5, event_of({ flops = 5 }, nothing).flops)
    local profiler, scope = ml.profile(ml.scope, "matmul", { flops = 5 }, function(op)
      op:set_flops(1)
      op:set_flops(2 * 4096 ^ 3)
      return op
    end)
    scope:set_flops(3)
    assert.equal(137438953472, profiler:events()[1].flops)
  end)

  it("follows its inner scopes', and includes their time and memory but not their flops", function()
    local gpu = ml.device()
    local events = ml.profile(ml.scope, "outer", { flops = 1 }, function()
      gpu:alloc(100)
      ml.scope("inner", { flops = 20 }, function()
        gpu:free(gpu:alloc(500))
        gpu:alloc(30)
      end)
    end):events()
    assert.same({ "inner", "outer" }, api.column(events, "name"))
    assert.same({ 1, 0 }, api.column(events, "depth"))
    assert.same({ 30, 130 }, api.column(events, "memory_delta_bytes"))
    assert.same({ 500, 600 }, api.column(events, "peak_delta_bytes"))
    assert.same({ 20, 1 }, api.column(events, "flops"))
    local inner, outer = events[1], events[2]
    assert.is_true(outer.start_ns <= inner.start_ns)
    assert.is_true(inner.start_ns + inner.time_ns <= outer.start_ns + outer.time_ns)
  end)

  it("is recorded though its device closes first", function()
    local gpu = ml.device {}
    local event = event_of({ device = gpu }, function()
      gpu:close()
      ml.device({}):alloc(100)
    end)
    assert.same({ 0, 0 }, { event.memory_delta_bytes, event.peak_delta_bytes })
  end)
end)

describe("ml.scope", function()
  it("passes arguments in and every result out, with or without options", function()
    local function count(_, ...)
      return select("#", ...), ...
    end
    assert.same({ 3, 1, nil, 3 }, { ml.scope("op", {}, count, 1, nil, 3) })
    assert.same({ 2, nil, 2 }, { ml.scope("op", count, nil, 2) })
  end)

  it("takes a table that can be called, with or without options", function()
    local callable = setmetatable({}, { __call = context.trace })
    assert.equal("op", ml.scope("op", {}, callable))
    assert.equal("op", ml.scope("op", callable))
  end)

  it("touches no device when there is no profiler", function()
    ml.scope("op", nothing)
    assert.same({}, ml.devices())
  end)

  it("closes, records and pops its frame when its function raises", function()
    local problem
    local profiler = ml.profile(function()
      problem = api.error_of(ml.scope, "outer", function()
        ml.scope("inner", function()
          error("broken", 0)
        end)
      end)
    end)
    assert.equal("broken [trace=outer > inner]", problem)
    assert.same({ "inner", "outer" }, api.column(profiler:events(), "name"))
    assert.equal("", context.trace())
  end)

  it("passes on an error that is not text intact", function()
    for _, problem in ipairs { {}, 42, false } do
      local function raise()
        error(problem, 0)
      end
      assert.equal(problem, api.error_of(ml.scope, "op", raise))
    end
  end)

  it("closes every scope when they nest until the stack overflows", function()
    local function dive()
      ml.scope("d", dive)
    end
    api.fails("stack overflow", dive)
    assert.equal("", context.trace())
  end)

  it("closes a scope that its function left open, and says so", function()
    local profiler = ml.profile(function()
      api.fails("'forgotten' is still open", ml.scope, "op", function()
        ml.open_scope "forgotten"
      end)
    end)
    assert.same({ "forgotten", "op" }, api.column(profiler:events(), "name"))
  end)
end)

describe("an open scope", function()
  it("records once, however often it is closed", function()
    local profiler = ml.profile(function()
      local op = ml.open_scope("op", { dtype = "f16" })
      assert.same({}, ml.current_profiler():events())
      op:close()
      op:close()
    end)
    assert.same({ "f16" }, api.column(profiler:events(), "dtype"))
  end)

  it("refuses to close before an inner one, and can still close after it", function()
    local outer, inner = ml.open_scope "outer", ml.open_scope "inner"
    api.fails("out of order", outer.close, outer)
    assert.equal("outer > inner", context.trace())
    inner:close()
    outer:close()
    assert.equal("", context.trace())
  end)

  it("stays open when nothing refers to it", function()
    ml.open_scope "op"
    collectgarbage()
    collectgarbage()
    assert.equal("op", context.trace())
  end)
end)

describe("scopes in coroutines", function()
  local function suspended_in(name)
    local resume = coroutine.wrap(function()
      ml.scope(name, coroutine.yield)
      return "done"
    end)
    resume()
    return resume
  end

  it("can yield, and close in order", function()
    local profiler = ml.profile(function()
      local first, second = suspended_in "first", suspended_in "second"
      assert.same({ "done", "done" }, { second(), first() })
    end)
    assert.same({ "second", "first" }, api.column(profiler:events(), "name"))
  end)

  it("raise when they close out of order, and lose no event", function()
    local profiler = ml.profile(function()
      local first, second = suspended_in "first", suspended_in "second"
      api.fails("'first' closed out of order", first)
      assert.equal("done", second())
    end)
    assert.same({ "second", "first" }, api.column(profiler:events(), "name"))
    assert.equal("", context.trace())
  end)
end)

describe("the error context", function()
  it("is a stack, traced outermost first", function()
    context.push "a"
    context.push "b > c"
    context.push "d"
    assert.equal("a > b > c > d", context.trace())
    context.pop()
    context.pop()
    assert.equal("a", context.trace())
    context.reset()
    context.pop()
    assert.equal("", context.trace())
  end)

  it("holds a scope's name with no profiler too", function()
    context.push "job"
    assert.equal("job > op", ml.scope("op", context.trace))
    assert.equal("job", context.trace())
  end)

  it("loses a frame that a scope's function pushed before it raised", function()
    api.fails("[trace=op > detail]", ml.scope, "op", function()
      context.push "detail"
      error "broken"
    end)
    assert.equal("", context.trace())
  end)

  it("ends an error's message, once, and only when it is not empty", function()
    assert.matches(": size: size %-1 is negative$", api.error_of(ml.size, -1))
    local problem = api.error_of(ml.scope, "outer", function()
      ml.scope("inner", function()
        ml.size(-1)
      end)
    end)
    assert.matches(": size: size %-1 is negative %[trace=outer > inner%]$", problem)
  end)
end)

describe("a scope in a coroutine that never runs again", function()
  it("closes with the scope around it", function()
    local profiler = ml.profile(function()
      assert.error_matches(function()
        ml.scope("step", function()
          coroutine.wrap(ml.scope)("loader", coroutine.yield)
        end)
      end, "out of order")
    end)
    assert.equal("", ml.error_context.trace())
    assert.same({ "loader", "step" }, { profiler:events()[1].name, profiler:events()[2].name })
  end)
end)
