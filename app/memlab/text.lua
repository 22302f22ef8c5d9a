-- Numbers and tables for a terminal.
local native = require "memlab.native"

local ml, internal = native.api, native.internal
local text = {}

---Users' text with control characters and invalid UTF-8 escaped, safe for a terminal.
text.printable = internal.printable

---The same, keeping line breaks and tabs.
---@param message string
---@return string
function text.printable_lines(message)
  return (message:gsub("[^\n\t]+", internal.printable))
end

---What follows a path's last slash. The frontier keeps the search linear.
---@param path string
---@return string
function text.file_name(path)
  return path:match "%f[^%z/][^/]*$" or ""
end

---Text as one word of a shell's command, in which nothing is expanded.
---@param word string
---@return string
function text.shell_word(word)
  return word:find "^[%w_.,:]+$" and word or "'" .. word:gsub("'", [['\'']]) .. "'"
end

---Splits a line at spaces that are not in quotes. Nothing is expanded.
---@param line string
---@return string[]? Nil if a quote is left open.
function text.split_words(line)
  local words, word, quote = {}, nil, nil
  for letter in (line .. " "):gmatch "." do
    if letter == quote or not quote and letter:find "[\"']" then
      word, quote = word or {}, not quote and letter or nil
    elseif quote or not letter:find "%s" then
      word = word or {}
      word[#word + 1] = letter
    elseif word then
      words[#words + 1], word = table.concat(word), nil
    end
  end
  return not quote and words or nil
end

---Every digit of a whole number, where `tostring` gives only 14.
---@param value number
---@return string
function text.number(value)
  return value % 1 == 0 and math.abs(value) < 2 ^ 63 and ("%d"):format(value) or tostring(value)
end

---The words for true and false, in lower case.
text.BOOLEANS =
  { ["true"] = true, yes = true, on = true, ["false"] = false, no = false, off = false }

local SIZE_NAMES = {
  size = true,
  requested = true,
  capacity = true,
  limit = true,
  overhead = true,
  buffer_size = true,
}

---A statistic in its unit, if its name tells the unit and the statistic is long enough to need it.
---@param name any
---@param value any
---@return string?
function text.with_unit(name, value)
  if type(name) ~= "string" or type(value) ~= "number" or math.abs(value) >= 2 ^ 63 then
    return nil
  elseif (SIZE_NAMES[name] or ("_" .. name .. "_"):find "_bytes_") and math.abs(value) >= 1024 then
    return ml.format_size(value)
  elseif name:find "_ns$" and math.abs(value) >= 1000 then
    return ml.format_duration(value)
  end
end

---"1048576 (1.00 MiB)"
---@param name string
---@param value any
---@return string
function text.statistic(name, value)
  local exact = type(value) == "number" and text.number(value) or tostring(value)
  local readable = text.with_unit(name, value)
  return readable and ("%s (%s)"):format(exact, readable) or exact
end

---"1 block", "2 blocks"
---@param count integer
---@param noun string
---@return string
function text.count(count, noun)
  return ("%d %s%s"):format(count, noun, count == 1 and "" or "s")
end

---"train.py:12 in main", from the working folder or the packages' if the file is in one.
---@param frame memlab.Frame
---@return string
function text.place(frame)
  local file = frame.file:gsub("^.*site%-packages[/\\]", ""):gsub("^.*dist%-packages/", "")
  local here = (os.getenv "PWD" or "") .. "/"
  file = #here > 2 and file:sub(1, #here) == here and file:sub(#here + 1) or file
  return frame.line > 0 and ("%s:%d in %s"):format(file, frame.line, frame.name) or frame.name
end

---"forward > Model > layers.3.mlp". A module's name has those around it, so they are left out.
---@param names string[] Outermost first.
---@return string
function text.scopes(names)
  local kept = {}
  for position, name in ipairs(names) do
    local inner = names[position + 1] or ""
    kept[#kept + 1] = inner:sub(1, #name + 1) ~= name .. "." and name or nil
  end
  return table.concat(kept, " > ")
end

---Text of at most so many characters, which keeps both its ends.
---@param whole string In UTF-8.
---@param most integer
---@return string
function text.elided(whole, most)
  local characters = {}
  for character in whole:gmatch "[^\128-\191][\128-\191]*" do
    characters[#characters + 1] = character
  end
  if #characters <= most then
    return whole
  end
  local head = math.floor(most / 2)
  return table.concat(characters, "", 1, head)
    .. "…"
    .. table.concat(characters, "", #characters - (most - head - 1) + 1)
end

---Breaks a paragraph between words, and indents each line but the first by two spaces more.
---@param paragraph string
---@param indent string
---@return string
function text.wrap(paragraph, indent)
  local WIDTH = 100
  local lines = {}
  for word in paragraph:gmatch "%S+" do
    local longer = lines[1] and lines[#lines] .. " " .. word
    if longer and internal.width(longer) <= WIDTH then
      lines[#lines] = longer
    else
      lines[#lines + 1] = (lines[1] and indent .. "  " or indent) .. word
    end
  end
  return table.concat(lines, "\n")
end

---Lines up cells in indented columns.
---@param alignments string "l" or "r" for each column.
---@param rows string[][]
---@return string
function text.columns(alignments, rows)
  local widths = {}
  for _, row in ipairs(rows) do
    for column, cell in ipairs(row) do
      widths[column] = math.max(widths[column] or 0, internal.width(cell))
    end
  end

  local lines = {}
  for number, row in ipairs(rows) do
    local cells = {}
    for column, cell in ipairs(row) do
      local padding = (" "):rep(widths[column] - internal.width(cell))
      local is_last, to_right = column == #row, alignments:sub(column, column) == "r"
      cells[column] = to_right and padding .. cell or is_last and cell or cell .. padding
    end
    lines[number] = "  " .. table.concat(cells, "  ")
  end
  return table.concat(lines, "\n")
end

---A long list of holders cut short: the first, and one that sums the fields of the rest.
---@generic T: table
---@param holders T[]
---@param most integer
---@param fields string[]
---@param noun string What the last one's name counts.
---@return T[]
function text.abridged(holders, most, fields, noun)
  if #holders <= most + 1 then
    return holders
  end
  local shown, rest = { unpack(holders, 1, most) }, { name = text.count(#holders - most, noun) }
  for _, field in ipairs(fields) do
    for rank = most + 1, #holders do
      rest[field] = (rest[field] or 0) + (holders[rank][field] or 0)
    end
  end
  shown[most + 1] = rest
  return shown
end

local TAGS_SHOWN = 10

---The tags that hold the most, largest first, or nil if none holds anything.
---@param tags table<string, memlab.Tag>
---@param field "bytes"|"bytes_at_peak"
---@return string?
function text.tags(tags, field)
  local holders, total = {}, 0
  for name, tag in pairs(tags) do
    if tag[field] > 0 then
      holders[#holders + 1] = { name = text.printable(name), bytes = tag[field], count = tag.count }
      total = total + tag[field]
    end
  end
  table.sort(holders, function(a, b)
    return a.bytes > b.bytes or a.bytes == b.bytes and a.name < b.name
  end)

  local rows = {}
  holders = text.abridged(holders, TAGS_SHOWN, { "bytes", "count" }, "more tag")
  for rank, holder in ipairs(holders) do
    local last = field == "bytes" and (holder.count and text.count(holder.count, "block") or "")
      or ("%.1f%%"):format(100 * holder.bytes / total)
    rows[rank] = { holder.name, text.number(holder.bytes), ml.format_size(holder.bytes), last }
  end
  return rows[1] and text.columns("lrrr", rows)
end

return text
