---@meta
-- What bindings/native/shrink.c gives to memlab's own Lua.

---@class memlab.ShrinkAction
---@field kind string As for an event of a trace.
---@field block integer
---@field size integer
---@field stream integer
---@field pool integer? A private one, which the next two describe.
---@field no_split boolean?
---@field use_on_oom boolean?

---@class memlab.ShrinkReproducer
---@field actions memlab.ShrinkAction[] The last is the request that fails.
---@field scene memlab.ShrinkScene
---@field is_cured boolean By the search's remedy.

---@class memlab.ShrinkSettings
---@field policy string
---@field options string
---@field capacity integer
---@field overhead integer
---@field unified boolean
---@field limit integer?
---@field fraction number?

---@class memlab.ShrinkSearch
---@field scene memlab.ShrinkScene The original's.
---@field ops integer
---@field settings memlab.ShrinkSettings
---@field remedy string? The first that gets the original past its failure.
---@field reproducers memlab.ShrinkReproducer[] The best first.

---@class memlab.Internal
---@field shrink fun(trace: memlab.Trace, track: integer, settings: table, failure: integer?, ...: string): memlab.ShrinkSearch?
---@field is_same_file fun(a: string, b: string): boolean
