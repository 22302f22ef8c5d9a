-- One file that works offline: the viewer in bindings/page/, d3 with its licences, and the data.
local json = require "memlab.json"

local html = {}

---Users' text is only ever in the data, where no `<` can end the element. The viewer sets it as
---text.
---@param data table Its `kind` chooses the view.
---@return string
function html.render(data)
  local parts = {
    style = require "memlab.page.style",
    d3 = require "memlab.page.d3",
    licences = require("memlab.page.licences"):gsub("<", "&lt;"),
    viewer = require "memlab.page.viewer",
    data = json.encode(data):gsub("<", "\\u003c"),
  }
  return (require("memlab.page.shell"):gsub("/%* (%w+) %*/", parts))
end

return html
