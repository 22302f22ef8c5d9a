-- memlab run turns.lua SCENE STRIDE STEP --json, with spec/fake_host in LD_PRELOAD: plays a scene
-- with every STEP-th turn failing, once and then for good. One in STRIDE allocations in Lua's own
-- heap is a turn. The results are how many failures were `injected`, and the `faults` found.
local bounce = require "memlab.api.bounce"
local ml = require "memlab"
local scenes = require "scenes"
local scopes = require "memlab.api.scopes"
local sessions = require "memlab.session"
local util = require "luassert.util"

local host = assert(package.loadlib(os.getenv "LD_PRELOAD" --[[@as string]], "luaopen_fake_host"))()
local scene, stride, step = scenes[arg[1]], tonumber(arg[2]), tonumber(arg[3])
local PLAYINGS_OF_A_LEAK = 4 -- What the process keeps for good is not made again.

local function play(turn, lasts)
  local outer = sessions.current
  sessions.current = sessions.new(outer.setup, outer.clock, false)
  local restore_scopes, restore_bounce = scopes.checkpoint(), bounce.checkpoint()
  local failed_call, succeeded, result = host.call_failing(turn, stride, lasts, scene)
  restore_scopes()
  for _, device in ipairs(ml.devices()) do
    device:check()
    device:close()
  end
  restore_bounce()
  sessions.current = outer
  pcall(ml.size, "no size") -- Replaces the last error, which the thread keeps.
  collectgarbage()
  return failed_call, succeeded, result
end

play(0, false)
local _, has_played, expected = play(0, false)
assert(has_played, expected)

local function is_truthful(message)
  return message:find "memory" or message:find "cannot start a thread"
end

-- What went wrong, or nil; and the call that failed, if the scene had that many turns.
local function judge(turn, lasts)
  local failed_call, succeeded, result
  for _ = 1, PLAYINGS_OF_A_LEAK do
    failed_call, succeeded, result = play(turn, lasts)
    local is_same, keys = util.deepcompare({ expected }, { result }, true)
    if succeeded and not is_same then
      return "another result at " .. table.concat(keys, " of "), failed_call
    elseif not succeeded and not (failed_call and is_truthful(tostring(result))) then
      return "the error: " .. tostring(result), failed_call
    elseif not host.leak() then
      return nil, failed_call
    end
  end
  return "a leak from " .. host.leak(), failed_call
end

local faults, injected = {}, 0
for _, lasts in ipairs { false, true } do
  local turn = 0
  repeat
    turn = turn + step
    local fault, failed_call = judge(turn, lasts)
    injected = injected + (failed_call and 1 or 0)
    if fault and not faults[fault] then
      faults[fault] = true
      local how = lasts and "from turn" or "turn"
      table.insert(faults, ("%s %d (%s): %s"):format(how, turn, failed_call, fault:sub(1, 300)))
    end
  until not failed_call
end
ml.result("injected", injected)
ml.result("faults", table.concat(faults, "\n"))
