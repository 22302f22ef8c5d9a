-- One file that works offline: the viewer in bindings/page/, d3 with its licences, and the data.
local errors = require "memlab.errors"
local json = require "memlab.json"
local native = require "memlab.native"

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

---Raises unless a page can be written there, without replacing one of the inputs.
---@param op string
---@param path any
---@param sources any[]
function html.check_path(op, path, sources)
  errors.check_type(op, "the page's path", path, "string")
  local is_writable, problem = pcall(native.internal.check_output, path)
  if not path:lower():find "%.html$" then
    errors.raise(op, "the name of %s must end in .html", path)
  elseif not is_writable then
    errors.raise(op, "%s", errors.cause(problem))
  end
  for _, source in ipairs(sources) do
    if type(source) == "string" and native.internal.is_same_file(source, path) then
      errors.raise(op, "%s is an input, and will not be replaced", path)
    end
  end
end

return html
