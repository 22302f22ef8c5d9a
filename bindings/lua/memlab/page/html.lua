-- One file that works offline: the viewer in bindings/page/, d3 with its licences, and the data.
local json = require "memlab.json"
local native = require "memlab.native"

local html = {}

---Users' text is only ever in the data, where no `<` can end the element. The viewer sets it as text.
---@param path string
---@param data table Its `kind` chooses the view.
---@return integer bytes
function html.write(path, data)
  local parts = {
    style = require "memlab.page.style",
    d3 = require "memlab.page.d3",
    licences = require("memlab.page.licences"):gsub("<", "&lt;"),
    viewer = require "memlab.page.viewer",
    data = json.encode(data):gsub("<", "\\u003c"),
  }
  local page = require("memlab.page.shell"):gsub("/%* (%w+) %*/", parts)
  native.internal.write_file(path, page)
  return #page
end

---@param path string
---@return boolean
function html.is_page(path)
  return path:lower():find "%.html?$" ~= nil
end

return html
