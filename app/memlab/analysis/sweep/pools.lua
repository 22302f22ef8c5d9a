-- A grid's policies and options, which make one axis since options belong to their policy.
local are_same = require("memlab.policy").are_same
local built_in_policies = require("memlab.policy").NAMES
local file_name = require("memlab.text").file_name
local is_lua = require("memlab.job.scripts").is_script
local native = require "memlab.native"
local option_text = require "memlab.options"
local settings = require "memlab.settings"
local tables = require "memlab.tables"
local yaml = require "memlab.yaml"

local LONG_FORM_KEYS =
  { policy = "policy", name = "policy", options = "options", settings = "options" }

local CHOICES_SHOWN = 12

local pools = {}

---@class memlab.OptionSet
---@field text string
---@field node memlab.YamlNode

---@class memlab.GridPolicy
---@field name string? As written. Nil for that of the flags, or else the workload's own.
---@field policy string? The same, with a file found from the grid's folder.
---@field sets memlab.OptionSet[]? Those given to this policy alone.
---@field node memlab.YamlNode?

---@class memlab.GridPool
---@field name string?
---@field policy string?
---@field options string?

---@param assignments memlab.Assignment[]
---@return string
local function options_as_text(assignments)
  local items = tables.map(assignments, function(option)
    return option.text and option.name .. ":" .. yaml.option_value(option.text)
  end)
  return table.concat(items, ",")
end

---@param reader memlab.AxisReader
---@param node memlab.YamlNode
---@return memlab.OptionSet[]
local function read_sets(reader, node)
  local sets, refuse_duplicate = {}, reader:duplicate_check()
  local function add(item, text)
    refuse_duplicate(item, (text:gsub("%s", "")), ("the option set '%s'"):format(text))
    sets[#sets + 1] = { text = text, node = item }
    reader:check_count(item, #sets)
  end
  for _, item in ipairs(reader:items(node, "options")) do
    if item.kind == "mapping" then
      for _, assignments in ipairs(reader:combinations(item, "options")) do
        add(item, options_as_text(assignments))
      end
    else
      add(item, reader:joined(item, "options") or "")
    end
  end
  return sets
end

---@param node memlab.YamlNode
---@return boolean
local function is_long_form(node)
  for position = 1, node.kind == "mapping" and #node or 0, 2 do
    if LONG_FORM_KEYS[(node[position].text or ""):lower()] then
      return true
    end
  end
  return false
end

---Each is a name, `name: options`, or `{ policy: name, options: options }`.
---@param reader memlab.AxisReader
---@param node memlab.YamlNode
---@return memlab.GridPolicy[]
local function read_policies(reader, node)
  local policies, refuse_duplicate = {}, reader:duplicate_check()
  local function add(name_node, sets_node)
    local name, policy = reader:text(name_node, "a policy") or "", { node = name_node }
    if is_lua(name) then
      policy.name, policy.policy = name, reader:locate(name)
    elseif name ~= "" then
      policy.name, policy.policy = name:lower(), name:lower()
    end
    policy.sets = sets_node and not yaml.is_null(sets_node) and read_sets(reader, sets_node) or nil
    local problem = settings.refusal { policy = policy.policy }
    if problem then
      reader.yaml:fail(name_node, "%s", problem)
    end
    refuse_duplicate(name_node, policy.policy or "", ("the policy '%s'"):format(name))
    policies[#policies + 1] = policy
  end

  for _, item in ipairs(reader:items(node, "policies")) do
    if is_long_form(item) then
      local fields = reader:fields(item, "a policy", LONG_FORM_KEYS)
      add(fields.policy or reader.yaml:fail(item, "these options name no `policy`"), fields.options)
    elseif item.kind == "mapping" and item[1] then
      reader.yaml:each_entry(item, "policies", nil, function(_, sets_node, name_node)
        add(name_node, sets_node)
      end)
    else
      add(item)
    end
  end
  return policies
end

---Whether `options` is a mapping from policies to their sets.
---@param node memlab.YamlNode
---@return boolean
local function is_by_policy(node)
  local key = node.kind == "mapping" and node[1] and node[1].text or ""
  return is_lua(key) or tables.contains(built_in_policies, key:lower())
end

---@param reader memlab.AxisReader
---@param policies memlab.GridPolicy[]
---@param owners memlab.GridPolicy[]
local function hand_over_sets(reader, policies, owners)
  local by_name = {}
  for _, policy in ipairs(policies) do
    by_name[policy.name or false] = policy
  end
  for _, owner in ipairs(owners) do
    local policy = by_name[owner.name or false]
    if not policy then
      reader.yaml:fail(owner.node, "'%s' is not among the grid's policies", owner.name)
    elseif policy.sets then
      reader.yaml:fail(owner.node, "the options of '%s' were already given", owner.name)
    end
    policy.sets = owner.sets
  end
end

---Options from outside the grid that name no policy are shared out as the grid's would be.
---@param policies memlab.GridPolicy[]
---@param inherited memlab.Settings
---@return memlab.OptionSet[]
local function inherited_sets(policies, inherited)
  local text = not (inherited.policy or tables.pluck(policies, "sets")[1]) and inherited.options
  return text and { { text = text, node = { origin = "options" } } } or {}
end

---@param reader memlab.AxisReader
---@param policies_node memlab.YamlNode?
---@param options_node memlab.YamlNode?
---@param inherited memlab.Settings
---@return memlab.GridPolicy[]
---@return memlab.OptionSet[] shared Those that name no policy.
function pools.read(reader, policies_node, options_node, inherited)
  local policies = policies_node and read_policies(reader, policies_node)
  if not options_node then
    return policies or { {} }, inherited_sets(policies or {}, inherited)
  elseif not is_by_policy(options_node) then
    return policies or { {} }, read_sets(reader, options_node)
  end
  local owners = read_policies(reader, options_node)
  if policies then
    hand_over_sets(reader, policies, owners)
  end
  return policies or owners, {}
end

---@alias memlab.Refusal { reason: string, rank: integer }

---@param known memlab.Refusal?
---@param other memlab.Refusal
---@return memlab.Refusal
local function more_telling(known, other)
  return known and known.rank >= other.rank and known or other
end

---Why none of the policies takes these options, or nil if one does. A policy that knows an option,
---or one like it, has the most to say about it.
---@param policies string[]
---@param options string
---@return memlab.Refusal?
local function refusal_by_all(policies, options)
  local best
  for _, policy in ipairs(policies) do
    local reason, fields = settings.refusal { policy = policy, options = options }
    if not (reason and fields) then
      return nil
    end
    local rank = fields.unknown ~= "option" and 2 or fields.has_suggestion and 1 or 0
    best = more_telling(best, { reason = reason, rank = rank })
  end
  return best
end

---Pairs each policy with its own sets, and with those of the shared sets that it takes. A policy
---that is left with none runs once.
---@param reader memlab.AxisReader
---@param policies memlab.GridPolicy[]
---@param shared memlab.OptionSet[]
---@param unnamed string[] What a policy with no name may turn out to be.
---@return memlab.GridPool[]
function pools.pair(reader, policies, shared, unnamed)
  local paired, is_taken, refusals = {}, {}, {}
  for _, policy in ipairs(policies) do
    local candidates, first, has = policy.policy and { policy.policy } or unnamed, #paired + 1, {}
    for _, sets in ipairs { policy.sets or {}, shared } do
      for _, set in ipairs(sets) do
        local refusal = refusal_by_all(candidates, set.text)
        if refusal and sets ~= shared then
          reader.yaml:fail(set.node, "%s", refusal.reason)
        elseif not refusal and not has[set.text] then
          paired[#paired + 1] = { name = policy.name, policy = policy.policy, options = set.text }
          has[set.text] = true
        end
        is_taken[set] = is_taken[set] or not refusal
        refusals[set] = refusal and more_telling(refusals[set], refusal)
      end
    end
    paired[first] = paired[first] or { name = policy.name, policy = policy.policy }
  end
  for _, set in ipairs(shared) do
    if not is_taken[set] then
      reader.yaml:fail(set.node, "%s", refusals[set].reason)
    end
  end
  return paired
end

---@class memlab.Baseline
---@field position integer Among the grid's pools.
---@field policy string That which its rows have. A workload's own may turn out to be another.

---A file may be named by any path to it, or else by its name alone.
---@param pool memlab.GridPool
---@param name string One of the pool's.
---@param wanted string
---@return integer? rank Lower for a closer match.
local function likeness(pool, name, wanted)
  local is_same = are_same(name, wanted)
    or is_lua(name) and native.internal.is_same_file(pool.policy or name, wanted)
  return is_same and 0 or file_name(name) == wanted and 1 or nil
end

---A policy alone stands for its pool with no options, or else for its only one.
---@param paired memlab.GridPool[]
---@param unnamed string[]
---@param text string A policy, and after a comma or a space any options.
---@return memlab.Baseline?
---@return string? problem
function pools.find_baseline(paired, unnamed, text)
  local wanted, rest = text:match "^%s*(.-%.[Ll][Uu][Aa])%f[%s,%z](.*)"
  if not wanted then
    wanted, rest = text:match "^%s*([^%s,]*)(.*)"
  end
  local identity, found, best, choices = option_text.identity(rest), {}, math.huge, {}
  local guesses = (paired[2] or not unnamed[2]) and unnamed or {}
  for position, pool in ipairs(paired) do
    local is_exact = option_text.identity(pool.options or "") == identity
    for _, name in ipairs(pool.name and { pool.name } or guesses) do
      local rank = (is_exact or identity == "") and likeness(pool, name, wanted)
      rank = rank and 2 * rank + (is_exact and 0 or 1)
      if rank and rank <= best then
        found, best = rank < best and {} or found, rank
        found[#found + 1] = { position = position, policy = name }
      end
    end
    local own = option_text.join(pool.options or "")
    local name = pool.name or not unnamed[2] and unnamed[1] or "(a recording's own)"
    choices[position] = position <= CHOICES_SHOWN and (own == "" and name or name .. "," .. own)
      or nil
  end
  if #found == 1 then
    return found[1]
  end
  local problem = found[1] and "the baseline '%s' could be several of the grid's policies: %s%s"
    or "the baseline '%s' is not among the grid's policies: %s%s"
  local more = #paired > #choices and ("; and %d more"):format(#paired - #choices) or ""
  return nil, problem:format(text, table.concat(choices, "; "), more)
end

return pools
