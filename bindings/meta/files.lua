---@meta
-- What sweeps take from bindings/native/files.c and text.c.

---@class memlab.Internal
---@field find_files fun(pattern: string): string[] As a shell would, with numbers in order.
---@field file_stamp fun(path: string): string? It changes with the file. Only for a regular one.
---@field is_same_file fun(a: string, b: string): boolean
---@field path_of fun(file: file*): string One that opens it again, even if it has no name.
---@field checksum fun(text: string): integer
---@field csv_quote fun(text: string): string

---@class memlab.YamlNode
---@field origin string? In place of a line, for a node made from a Lua value.
