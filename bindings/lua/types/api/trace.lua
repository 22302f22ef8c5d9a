---@meta
-- The part of the API for traces that is written in C, and what its functions return.

---@class memlab.Frame
---@field file string
---@field name string The function's.
---@field line integer 0 if it is not known.

---The program's kinds are `alloc`, `failed_alloc`, `adopt`, `free`, `record_stream`, `launch`,
---`wait`, `synchronize`, `empty_cache`, `reset_peaks`, `release_pool`, `track_alloc`, `track_free`,
---`begin_graph`, `join`, `end_graph`, `begin_scope` and `end_scope`. The allocator's are
---`segment_alloc`, `segment_free`, `segment_map` and `segment_unmap`.
---@class memlab.TraceEvent
---@field index integer Its position among its GPU's events, from 1, as the commands show it.
---@field kind string As above.
---@field size integer Bytes asked for or tracked, or of the segment.
---@field block integer? The same for a request and its free, and never used again.
---@field address integer? As recorded; in a replay's callback, as the replay placed it.
---@field stream integer 0 for the default stream.
---@field awaited_stream integer? The one that a join waits for.
---@field pool integer? A private pool's number.
---@field time_ns integer From the trace's start.
---@field tag string?
---@field name string? A scope's.
---@field duration_ns integer? A launch's, or how long a wait holds its stream up.
---@field stack memlab.Frame[] Innermost first. Events with equal stacks share one table.
---@field failed boolean? In a replay's callback: whether the request ran out of memory.

---@class memlab.TrackInfo
---@field index integer The GPU's.
---@field name string? The device's, in a recording of a script.
---@field file string? In a folder or a zip, the recording that it is from.
---@field rank integer? That file's, and so the index. Nil for a rank's other GPUs.
---@field history string "complete", "partial" if it starts mid-run, or "none" with no events.
---@field peaks_are_lower_bounds boolean? It has no requests, or frees blocks that it never shows.
---@field policy string That made it. For an RMM log, which does not say, "direct".
---@field options string
---@field ops integer Events of every kind.
---@field allocs integer Requests that succeeded.
---@field frees integer
---@field ooms integer Requests that failed.
---@field streams integer
---@field older_blocks integer Live when it starts.
---@field unmatched_frees integer Of blocks that are older than an RMM log.
---@field duration_ns integer The span of its events' times.
---@field peak_requested_bytes integer Older blocks count, and freed blocks in flight do not.
---@field final_requested_bytes integer
---@field peak_reserved_bytes integer? If it has_segments. Otherwise null in JSON.
---@field final_reserved_bytes integer?
---@field peak_tracked_bytes integer? If any came from `track_alloc`. They count nowhere else.
---@field final_tracked_bytes integer?
---@field peak_managed_bytes integer? Of a recorded script's managed regions, unless it is 0.
---@field final_managed_bytes integer?
---@field peak_bounce_bytes integer? Likewise of its bounce buffers, which all devices share.
---@field final_bounce_bytes integer?
---@field stopped string? Why the recorded script or captured program did not reach its end.
---@field is_captured boolean? Whether `capture` made it.
---@field capacity_bytes integer? If it is recorded or can be estimated.
---@field capacity_is_estimated boolean From its failures or retries.
---@field has_segments boolean Whether it has the allocator's own decisions.
---@field has_times boolean

---@class memlab.TraceInfo
---@field unreadable_ranks integer? Only `explain` loads such a trace.
---@field format string "snapshot", "rmm", "minimalloc" or "trace".
---@field devices memlab.TrackInfo[]
---@field warnings string[]
---@field advice string? From the command, for a snapshot with no events: how to record them.

---@class memlab.ReplayResult
---@field index integer That of the GPU that decides: one that failed, and then the fullest.
---@field gpus memlab.ReplayResult[]? Each one's own, if there are several.
---@field overhead_bytes integer What the CUDA context takes of the capacity.
---@field recorded_usable_bytes integer? What a job had when it failed, if no more than this.
---@field outside_bytes integer? The capacity less that.
---@field peak_is_known boolean False for a recording that has only a final state.
---@field policy string
---@field options string
---@field capacity_bytes integer? Nil for no bound.
---@field capacity_is_estimated boolean
---@field start string "fresh"; or with older blocks, "layout" or "empty_cache".
---@field stats memlab.MemoryStats At the end.
---@field lifetime_peaks memlab.Peaks
---@field tags table<string, memlab.Tag>
---@field torch_stats table? Under the pytorch policy.
---@field ops integer The program's events that were played.
---@field driver_allocs integer Segments obtained, or stretches mapped.
---@field driver_frees integer Segments released, or stretches unmapped.
---@field driver_time_ns integer What all its calls to a driver would have taken.
---@field retries integer Requests that the device refused at first.
---@field ooms integer Requests that finally failed.
---@field tracked_bytes integer? If any came from `track_alloc`. They are outside the pool.
---@field peak_tracked_bytes integer?
---@field first_failure memlab.TraceEvent? Nil too if what failed first was an older block.
---@field warnings string[] About the settings.

---@class memlab.Divergence: memlab.TraceEvent
---@field difference string In words.
---@field recorded_address integer?
---@field predicted_address integer?

---@class memlab.Verification
---@field index integer The GPU's.
---@field verdict string "matched", "diverged", or "undetermined" if a block's size is not recorded.
---@field allocs integer In the recording.
---@field matched integer Predicted before the first difference.
---@field first_divergence memlab.Divergence? Null in JSON if there is none.
---@field options string Those that matched longest, as is the capacity.
---@field capacity_bytes integer?
---@field warnings string[]

---Chooses blocks by their requests. All that it gives must hold.
---@class memlab.Selection
---@field from memlab.Duration? Requested at this time or later. Older blocks are from time 0.
---@field to memlab.Duration? And before this one.
---@field stream integer?
---@field min_size memlab.Size?
---@field max_size memlab.Size?
---@field stack string? Part of some frame's file or function.
---@field scope string? Part of the name of some scope that was open.
---@field tag string?
---@field invert boolean? Selects all the other blocks.

---@class memlab.Trace
local Trace = {}

---A trace with only the selected blocks.
---@param selection memlab.Selection
---@return memlab.Trace
function Trace:filter(selection) end

---A trace in which the selected blocks, or all, have their sizes multiplied and rounded up.
---@param factor number
---@param selection memlab.Selection?
---@return memlab.Trace
function Trace:scale(factor, selection) end

---A trace of a run of events, by index with both ends included, or by time without `to`. Blocks
---live at its start become older blocks.
---@param range { first: integer?, last: integer?, from: memlab.Duration?, to: memlab.Duration? }
---@return memlab.Trace
function Trace:slice(range) end

---A trace that plays this one again and again. Each pass starts with the same blocks live, and
---keeps the cache.
---@param count integer
---@return memlab.Trace
function Trace:repeated(count) end

---@class memlab.Replay
local Replay = {}

---The pool's statistics at this event. With no bound, the device's total and free bytes are 0.
---@return memlab.MemoryStats
function Replay:memory_stats() end

---The three peaks so far, which no reset touches.
---@return memlab.Peaks
function Replay:lifetime_peaks() end

---The driver's calls so far.
---@return memlab.DriverStats
function Replay:driver_stats() end

---Describes every live block, by address. A `block` and a `stream` are numbers, as in the events.
---@return memlab.BlockInfo[]
function Replay:blocks() end

---Describes every range that the pool holds from the device, by address.
---@return memlab.Segment[]
function Replay:segments() end

---Who holds the bytes, by tag.
---@return table<string, memlab.Tag>
function Replay:tags() end

---Under the pytorch policy, the statistics of torch.cuda.memory_stats().
---@return table
function Replay:torch_stats() end

---@class memlab.Conversion
---@field path string
---@field replayed boolean Whether some GPU has a replay's statistics in place of the recording's.
---@field warnings string[]? Of an export for Perfetto.
