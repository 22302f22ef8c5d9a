-- One file that works offline: the viewer in app/web/, d3 with its licences, and the data.
local file_name = require("memlab.text").file_name
local inputs = require "memlab.inputs"
local json = require "memlab.json"

local html = {}

---The longest path that LuaJIT shows whole in a message. Of a longer one it keeps the end.
local LONGEST_SHOWN = 59

---The folders that two paths start with.
---@param one string
---@param other string
---@return string
local function shared_folder(one, other)
  local folder = one:match "^.*/" or ""
  while other:sub(1, #folder) ~= folder do
    folder = folder:match "^(.*/).-/$" or ""
  end
  return folder
end

---@param text string
---@param old string
---@param new string
---@return string
local function replace(text, old, new)
  old, new = json.encode(old):sub(2, -2), json.encode(new):sub(2, -2)
  if not text:find(old, 1, true) then
    return text
  end
  return (text:gsub(old:gsub("%p", "%%%0"), (new:gsub("%%", "%%%%"))))
end

---A page is shared, so the files that were read to make it keep only their names, and the folders
---that tell two of one name apart.
---@param encoded string JSON.
---@return string
local function without_local_folders(encoded)
  local files, paths, hidden = inputs.all(), {}, {}
  files[inputs.configuration or ""] = ""
  for path in pairs(files) do
    paths[#paths + 1] = path:match "^/.+/[^/]+$"
  end
  table.sort(paths, function(a, b)
    return #a > #b -- One may be the end of another.
  end)
  for _, path in ipairs(paths) do
    local name = file_name(path)
    hidden[name] = shared_folder(path, hidden[name] or path)
  end
  for _, path in ipairs(paths) do
    local shown = path:sub(#hidden[file_name(path)] + 1)
    encoded = replace(encoded, path, shown)
    if #path > LONGEST_SHOWN then
      encoded = replace(encoded, "..." .. path:sub(3 - LONGEST_SHOWN), shown)
    end
  end
  return encoded
end

---Users' text is only ever in the data, where no `<` can end the element. The viewer sets it as
---text.
---@param data table Its `kind` chooses the view.
---@return string
function html.render(data)
  local parts = {
    style = require "memlab.view.page.style",
    d3 = require "memlab.view.page.d3",
    licences = require("memlab.view.page.licences"):gsub("<", "&lt;"),
    viewer = require "memlab.view.page.viewer",
    data = without_local_folders(json.encode(data)):gsub("<", "\\u003c"),
  }
  return (require("memlab.view.page.shell"):gsub("/%* (%w+) %*/", parts))
end

return html
