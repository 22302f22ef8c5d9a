-- The limits on snapshots and gzip data, and small ones that would take minutes or gigabytes.
local caps = require "spec.support.caps"
local pickle = require "spec.support.pickle"
local shell = require "spec.support.shell"

local MiB = 2 ^ 20
local PROTOCOL = "\128\4"
local EXPANDS = "expands to more than 200 times its size; --max-expansion raises that limit"

local function assert_ends(status, command, files, words)
  local result = shell.run(caps .. command, files)
  assert.equal(status, result.status, result.stderr)
  assert.matches(words, result.stdout .. result.stderr, 1, true)
end

local function list_of(count, item_of)
  local items = {}
  for number = 1, count do
    items[number] = type(item_of) == "function" and item_of(number) or item_of
  end
  return items
end

local function snapshot(device_traces, segments)
  return pickle.dumps { segments = segments or {}, device_traces = device_traces }
end

local function failure(frames)
  return { action = "oom", size = 512, frames = frames }
end

describe("limits on a snapshot", function()
  local long = ("x"):rep(60)
  local events = { failure(), failure(), { action = "oom", size = 1, name = long }, failure() }
  local files = {
    job = snapshot { events, { failure() }, {}, { failure() } },
    shared = snapshot { events, events },
    deep = pickle.dumps { segments = {}, other = pickle.raw(("]"):rep(8) .. "Na" .. ("a"):rep(7)) },
  }

  -- A command, a flag, the least value that lets it pass, and the refusal at one less.
  for _, case in ipairs {
    { "memlab info job", "events", 6, "a trace can have only 5 events" },
    { "memlab info shared", "events", 8, "a trace can have only 7 events" },
    { "memlab info job", "devices", 3, "a trace can have only 2 devices" },
    { "memlab info job", "string", 60, "a string is longer than 59 B" },
    { "memlab info job", "nesting", 4, "nested more than 3 deep" },
    { "memlab info deep", "nesting", 8, "nested more than 7 deep" },
    { "gzip <job | memlab info -", "unpacked", #files.job, ("than %d B"):format(#files.job - 1) },
  } do
    local command, limit, least, refusal = unpack(case)
    it(("has --max-%s for %s"):format(limit, command), function()
      local line = ("%s --max-%s "):format(command, limit)
      assert_ends(2, line .. least - 1, files, ("%s; --max-%s raises"):format(refusal, limit))
      assert_ends(0, line .. least, files, "PyTorch memory snapshot")
    end)
  end
end)

describe("gzip data", function()
  -- Packs `head`, then `body` so many times, then `tail`, each as a member of its own.
  local function packed(count)
    return ("gzip body; (gzip <head; for _ in $(seq %d); do cat body.gz; done; gzip <tail)"):format(
      count
    )
  end

  it("may have several members, and padding after them", function()
    local files = { head = "a 1 512 0\n", body = "f 1\na 1 512 0\n", tail = "" }
    local command = ("(%s; head -c 512 /dev/zero) | memlab info - --json"):format(packed(3))
    assert_ends(0, command, files, '"allocs": 4')
  end)

  it("cannot expand without end, even from a pipe", function()
    local files = { head = snapshot {}, body = ("\0"):rep(4 * MiB), tail = "" }
    assert_ends(2, packed(70) .. " | memlab info -", files, EXPANDS)
    assert_ends(0, packed(70) .. " >job; memlab info job --max-expansion 2000", files, "snapshot")
  end)

  for what, opcodes in pairs { lists = "]", values = "N", marks = "(" } do
    it("cannot fill memory with " .. what, function()
      local files = { head = PROTOCOL, body = opcodes:rep(MiB), tail = "." }
      local cause = what == "marks" and "nested more than 256 deep" or EXPANDS
      assert_ends(2, packed(200) .. " | memlab info -", files, cause)
    end)
  end

  it("cannot pay for a huge memo index with padding", function()
    local files = { head = PROTOCOL .. "B\0\0\0\4", body = ("\0"):rep(MiB), tail = "r\0\0\0\4." }
    assert_ends(2, packed(64) .. " | memlab info -", files, EXPANDS)
  end)

  it("cannot repeat one event by reference", function()
    local head = PROTOCOL .. "}(\140\8segments]\140\13device_traces]]"
    local event = "}\148(\140\6action\140\3oom\140\4sizeK\1ua"
    local batch = "(" .. ("h\0"):rep(1000) .. "e"
    local files = { head = head .. event, body = batch:rep(500), tail = "au." }
    assert_ends(2, packed(8) .. " | memlab info -", files, EXPANDS)
  end)
end)

describe("a small snapshot", function()
  it("cannot have a length that the file does not", function()
    for opcodes, cause in pairs {
      ["\141\255\255\255\255\255\255\255\255"] = "a string is longer than 16.00 MiB",
      ["\139\255\255\255\127"] = "a number is longer than 16.00 MiB",
      ["\142\255\255\255\255\255\255\255\127"] = "cut short",
      ["\149\255\255\255\255\255\255\255\127"] = "cut short",
      ["Nr\255\255\255\255"] = "memo index 4294967295 is out of order",
    } do
      assert_ends(2, "memlab info job", { job = PROTOCOL .. opcodes }, cause)
    end
  end)

  it("may double a list again and again where nothing reads it", function()
    local list = {}
    for _ = 1, 200 do
      list = { list, list }
    end
    local job = pickle.dumps { segments = {}, other = list }
    assert_ends(0, "memlab info job", { job = job }, "No memory is in use")
  end)

  it("cannot contain itself", function()
    local root = { segments = {} }
    root.device_traces = { { root } }
    assert_ends(2, "memlab info job", { job = pickle.dumps(root) }, "contains itself")
  end)

  it("cannot give one list to every GPU, or to every segment", function()
    local job = snapshot(list_of(256, list_of(20000, failure())))
    assert_ends(2, "memlab info job", { job = job }, "repeats one list over and over")
    local blocks = list_of(20000, { size = 512, state = "active_allocated" })
    local segments = list_of(2000, function(number)
      return { address = number * 2 ^ 30, total_size = 512 * #blocks, blocks = blocks }
    end)
    assert_ends(2, "memlab info job", { job = snapshot({}, segments) }, "over and over")
  end)

  it("may have the largest addresses, sizes, streams and pools", function()
    local most = pickle.raw "\138\8\255\255\255\255\255\255\255\15"
    local segment = {
      device = 255,
      address = most,
      total_size = most,
      stream = most,
      segment_pool_id = pickle.tuple(2 ^ 32 - 1, 2 ^ 32 - 1),
      blocks = { { size = most, state = "active_allocated" } },
    }
    local files = { job = snapshot({}, { segment }) }
    assert_ends(0, "memlab info job", files, "GPU 255")
    segment.device = most
    assert_ends(2, "memlab info job", { job = snapshot({}, { segment }) }, "the last can be 255")
  end)

  it("cannot repeat a long name in one stack, or in every frame", function()
    local long = ("x"):rep(MiB)
    local job = snapshot { { failure(list_of(17, { filename = long, name = "f" })) } }
    assert_ends(2, "memlab info job", { job = job }, "the text of a stack is longer than 16.00 MiB")
    job = snapshot {
      list_of(300, function(line)
        return failure { { filename = long, name = "f", line = line } }
      end),
    }
    assert_ends(2, "memlab info job", { job = job }, EXPANDS)
  end)

  it("may give every release one deep stack, or stacks with one long name", function()
    local long = { filename = "a.py", name = ("e"):rep(4 * MiB) }
    local deep = list_of(100000, { filename = "a.py", name = "f" })
    local events = {}
    for number = 1, 20000 do
      local frames = number % 2 == 0 and deep
        or { long, { filename = "a.py", name = "g", line = number } }
      events[#events + 1] = { action = "segment_alloc", addr = 2 ^ 30, size = 2 * MiB }
      events[#events + 1] =
        { action = "segment_free", addr = 2 ^ 30, size = 2 * MiB, frames = frames }
      events[#events + 1] = failure()
    end
    assert_ends(0, "memlab info job --json", { job = snapshot { events } }, '"ooms": 20000')
  end)
end)
