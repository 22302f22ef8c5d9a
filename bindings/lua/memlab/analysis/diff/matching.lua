-- Matches the call sites of two versions of a program, whose files may lie elsewhere and whose
-- lines may have moved. A site is only ever matched within its file and function.
local tables = require "memlab.tables"

---Trying every shift of one function's lines against another's takes this many steps at most.
local MOST_LINE_PAIRS = 10000

---Paths are compared by this many of their last parts.
local MOST_PATH_PARTS = 32

---A line that made requests. What it held at the peak is evidence of which line it is.
---@alias memlab.SiteLine { site: memlab.Frame, bytes: integer }

---@alias memlab.SiteIndex table<string, table<string, table<integer, memlab.SiteLine>>>

local matching = {}

---@param site memlab.Frame
---@return string
function matching.key(site)
  return ("%s\0%s\0%d"):format(site.file, site.name, site.line)
end

---By file, function and line.
---@param holders memlab.SideHolder[]
---@return memlab.SiteIndex
local function index_sites(holders)
  local files = {}
  for _, holder in ipairs(holders) do
    for _, site in ipairs { holder.site, holder.via } do
      files[site.file] = files[site.file] or {}
      local lines = files[site.file][site.name] or {}
      files[site.file][site.name] = lines
      lines[site.line] = lines[site.line] or { site = site, bytes = 0 }
      lines[site.line].bytes = lines[site.line].bytes + holder.peak_bytes
    end
  end
  return files
end

---@param path string
---@return string[] parts The file's own name first.
local function reversed_parts(path)
  local parts = {}
  for part in path:reverse():gmatch "[^/\\]+" do
    parts[#parts + 1] = part
  end
  return parts
end

---@alias memlab.PathEntry { path: string, parts: string[], is_before: boolean }

---Pairs the paths that share the longest ends, where there is only one way to. All the entries
---share `depth` parts. Returns those that are left.
---@param entries memlab.PathEntry[]
---@param depth integer
---@param pairs_found table<string, string>
---@return memlab.PathEntry[]
local function pair_paths(entries, depth, pairs_found)
  local left, groups = {}, {}
  for _, entry in ipairs(entries) do
    local part = depth < MOST_PATH_PARTS and entry.parts[depth + 1]
    local group = part and (groups[part] or {}) or left
    group[#group + 1] = entry
    if part then
      groups[part] = group
    end
  end
  for _, group in pairs(groups) do
    for _, entry in ipairs(pair_paths(group, depth + 1, pairs_found)) do
      left[#left + 1] = entry
    end
  end
  if depth == 0 or #left ~= 2 or left[1].is_before == left[2].is_before then
    return left
  end
  local before = left[1].is_before and 1 or 2
  pairs_found[left[before].path] = left[3 - before].path
  return {}
end

---@param before memlab.SiteIndex
---@param after memlab.SiteIndex
---@return table<string, string>
local function match_files(before, after)
  local entries, matched = {}, {}
  for files, others in pairs { [before] = after, [after] = before } do
    for path in pairs(files) do
      if others[path] then
        matched[path] = path
      else
        entries[#entries + 1] =
          { path = path, parts = reversed_parts(path), is_before = files == before }
      end
    end
  end
  pair_paths(entries, 0, matched)
  return matched
end

---The shift that lays most lines on one another, and of equals the smallest.
---@param before table<integer, memlab.SiteLine>
---@param after table<integer, memlab.SiteLine>
---@return integer
local function best_shift(before, after)
  local votes, best = { [0] = 0 }, 0
  for old_line, old in pairs(before) do
    for new_line, new in pairs(after) do
      local shift, is_alike = new_line - old_line, old.bytes > 0 and old.bytes == new.bytes
      votes[shift] = (votes[shift] or 0) + (is_alike and 2 or 1)
    end
  end
  for _, shift in ipairs(tables.sorted_keys(votes)) do
    local is_nearer = votes[shift] == votes[best] and math.abs(shift) < math.abs(best)
    best = (votes[shift] > votes[best] or is_nearer) and shift or best
  end
  return best
end

---Lines that the best shift lays on one another are anchors. Those between two anchors are paired
---in order, if both versions have as many there.
---@param before table<integer, memlab.SiteLine>
---@param after table<integer, memlab.SiteLine>
---@param matched table<string, memlab.Frame>
local function match_lines(before, after, matched)
  local old, new = tables.sorted_keys(before), tables.sorted_keys(after)
  local shift = #old * #new <= MOST_LINE_PAIRS and best_shift(before, after) or 0
  local function pair(old_rank, new_rank)
    matched[matching.key(before[old[old_rank]].site)] = after[new[new_rank]].site
  end

  local new_ranks, old_anchor, new_anchor = {}, 0, 0
  for rank, line in ipairs(new) do
    new_ranks[line] = rank
  end
  for old_rank = 1, #old + 1 do
    local new_rank = old_rank > #old and #new + 1 or new_ranks[old[old_rank] + shift]
    if new_rank then
      local are_as_many = old_rank - old_anchor == new_rank - new_anchor
      for rank = are_as_many and old_anchor + 1 or old_rank, math.min(old_rank, #old) do
        pair(rank, rank + new_rank - old_rank)
      end
      old_anchor, new_anchor = old_rank, new_rank
    end
  end
end

---For the key of each earlier site that has one, its later site. No two have the same.
---@param before memlab.SideHolder[]
---@param after memlab.SideHolder[]
---@return table<string, memlab.Frame>
function matching.match(before, after)
  local old_files, new_files, matched = index_sites(before), index_sites(after), {}
  for old_path, new_path in pairs(match_files(old_files, new_files)) do
    for name, lines in pairs(old_files[old_path]) do
      match_lines(lines, new_files[new_path][name] or {}, matched)
    end
  end
  return matched
end

return matching
