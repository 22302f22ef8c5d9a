-- Groups the holders of two sides by call site or tag.
local matching = require "memlab.analysis.diff.matching"
local native = require "memlab.native"
local sites = require "memlab.analysis.sites"
local tables = require "memlab.tables"

local holders = {}

---@param side memlab.Side
---@param field "site"|"tag"
---@return boolean
function holders.any_has(side, field)
  for _, holder in ipairs(side.holders) do
    if holder[field] then
      return true
    end
  end
  return false
end

---@param site memlab.Frame
---@param via memlab.Frame?
---@return string
local function key_of(site, via)
  return ("site %s\0%s"):format(matching.key(site), via and matching.key(via) or "")
end

---The key that an earlier holder has on the later side. One whose site is gone gets a key of its
---own, since another site may have moved to its line.
---@param holder memlab.Origin
---@param matched table<string, memlab.Frame>
---@return string
local function later_key(holder, matched)
  local site = matched[matching.key(holder.site)]
  local via = holder.via and matched[matching.key(holder.via)]
  if site and (via or not holder.via) then
    return key_of(site, via)
  end
  return "gone " .. key_of(holder.site, holder.via)
end

---By site, a block with no stack goes under its tag.
---@param holder memlab.SideHolder
---@param by string
---@return string key
---@return memlab.Origin group
local function group_of(holder, by)
  if by == "site" and holder.site then
    local name = sites.name(holder.site, holder.via)
    return key_of(holder.site, holder.via), { name = name, site = holder.site, via = holder.via }
  elseif holder.tag then
    return "tag " .. holder.tag, { name = holder.tag, tag = holder.tag }
  end
  return "", { name = by == "site" and "(no call site)" or native.untagged }
end

---The rows for which `is_shown` holds, by the size of a field. Keys settle ties.
---@param rows table<string, table>
---@param field string
---@param is_shown fun(row: table): boolean
---@return table[]
local function ranked(rows, field, is_shown)
  local list, keys = {}, {}
  for key, row in pairs(rows) do
    list[#list + 1], keys[row] = is_shown(row) and row or nil, key
  end
  table.sort(list, function(a, b)
    local size_a, size_b = math.abs(a[field]), math.abs(b[field])
    return size_a > size_b or size_a == size_b and keys[a] < keys[b]
  end)
  return list
end

---What each holder has on both sides, with the largest change first.
---@param before memlab.Side
---@param after memlab.Side
---@param by string
---@param field "peak_bytes"|"final_bytes"
---@return memlab.HolderChange[]
function holders.changes(before, after, by, field)
  local rows = {}
  local function add(key, group, column, bytes)
    if not rows[key] then
      rows[key], group.before, group.after = group, 0, 0
    end
    local row = rows[key]
    row[column] = row[column] + bytes
    row.change = row.after - row.before
    return row
  end

  for _, holder in ipairs(after.holders) do
    local key, group = group_of(holder, by)
    add(key, group, "after", holder[field])
  end
  local matched = by == "site" and matching.match(before.holders, after.holders) or {}
  for _, holder in ipairs(before.holders) do
    local key, group = group_of(holder, by)
    local row = add(group.site and later_key(group, matched) or key, group, "before", holder[field])
    local has_moved = group.site and matching.key(group.site) ~= matching.key(row.site)
    row.before_site = has_moved and group.site or nil
  end
  return ranked(rows, "change", function(row)
    return row.before > 0 or row.after > 0
  end)
end

---Those that grow with every iteration, fastest first, and the sum of their rates.
---@param side memlab.Side
---@param by string
---@return memlab.Grower[]
---@return integer
function holders.growers(side, by)
  local rows, total = {}, 0
  for _, holder in ipairs(side.holders) do
    local key, group = group_of(holder, by)
    local rate = holder.bytes_per_iteration or 0
    rows[key] = rows[key] or tables.copy(group, { bytes_per_iteration = 0 })
    rows[key].bytes_per_iteration, total = rows[key].bytes_per_iteration + rate, total + rate
  end
  return ranked(rows, "bytes_per_iteration", function(row)
    return row.bytes_per_iteration > 0
  end),
    total
end

return holders
