---@meta
-- The part of the Lua API that is written in C. Editors, the type checker and help() read this.

---@alias memlab.Size integer|string Bytes, or text such as "1.5GiB", "40 MB" or "a100-40gb".
---@alias memlab.Duration integer|string Nanoseconds, or text such as "5ms".
---@alias memlab.Block integer Opaque, below 2^53, and never issued twice. 0 bytes give 0, or null.

---@class memlab.Settings
---@field backend string? "sim", "host", "cuda" or "cuda:N".
---@field index integer? On cuda: which card. `backend = "cuda:1"` says the same.
---@field capacity memlab.Size? The device's size, or a card's name.
---@field policy string? One of `ml.policies()`, such as "pytorch", or the path of a .lua file.
---@field options string|table|nil The policy's settings, as "key:value,key:value" or a table.
---@field limit memlab.Size? Caps the pool's reserved bytes, adopted ones included.
---@field overhead memlab.Size? What the CUDA context takes. 0 unless given.
---@field fraction number? The share of the capacity that the pool may use.
---@field link string? What a simulated copy or page crosses: "pcie4", or a speed such as "50GB/s".
---@field host_capacity memlab.Size? That of the run's simulated host. 2 TiB unless given.
---@field unified boolean? On sim: adopted mappings use up device memory. False unless given.
---@field can_adopt boolean? False makes a device that refuses to adopt.
---@field driver_costs string|table|nil On sim, what driver calls cost, as `{ map = "40us" }`.
---@field fault_latency memlab.Duration? On sim, a batch of faults' cost: 45 us, or up to 1 s.
---@field managed_memory boolean? False makes a device that has none.
---@field concurrent_managed_access boolean? False makes a device that cannot fault on pages.
---@field shares memlab.Device|string|nil Only for `ml.device`: the device whose card it joins.
---@field name string? For messages and the summary.

---@class memlab.MemoryStats
---@field requested_bytes integer What live blocks and mappings asked for, whatever the policy.
---@field active_bytes integer What they were given: also rounding, and the slack of uncut blocks.
---@field cached_bytes integer What the pool keeps for reuse, in-flight blocks included.
---@field inflight_bytes integer The part of cached that unfinished work may still use.
---@field reserved_bytes integer Active plus cached. Less wrapped_bytes, it is held from the device.
---@field wrapped_bytes integer The part of active that was adopted in place. It is never cached.
---@field wrapped_allocs integer Adopted mappings alive now.
---@field peak_requested_bytes integer The highest requested_bytes since the last reset.
---@field peak_active_bytes integer The highest active_bytes since the last reset.
---@field peak_reserved_bytes integer The highest reserved_bytes since the last reset.
---@field num_allocs integer Requests that succeeded, but for mappings and null blocks.
---@field num_frees integer Blocks freed, likewise.
---@field num_oom integer Requests that finally failed, after any release or wait.
---@field num_inflight_park_waits integer Requests that waited for device work, each counted once.
---@field device_total_bytes integer The device's capacity.
---@field device_free_bytes integer What is free on the device, outside the pool.
---@field device_memory_source string Of those two: "Simulated", "System", "Driver" or "Unknown".

---@class memlab.Counters
---@field current_bytes integer Bytes asked for and not yet freed.
---@field peak_bytes integer The highest current_bytes since either kind of reset.
---@field alloc_count integer Blocks allocated and mappings adopted.
---@field free_count integer Blocks freed and mappings dropped.

---@class memlab.Peaks
---@field peak_requested_bytes integer
---@field peak_active_bytes integer
---@field peak_reserved_bytes integer

---@class memlab.Measurement
---@field peak_requested_bytes integer
---@field peak_active_bytes integer
---@field peak_reserved_bytes integer
---@field transient_bytes integer How far requested bytes rose above their value at entry.

---@class memlab.Tag
---@field bytes integer Requested bytes held now.
---@field count integer Blocks and mappings held now.
---@field bytes_at_peak integer What it held when requested bytes first reached their lifetime peak.

---@class memlab.BlockInfo
---@field block memlab.Block The block itself, if it is live or adopted.
---@field address integer Show it with ml.hex.
---@field size integer What it occupies.
---@field requested integer What was asked for, if it is live or adopted.
---@field stream memlab.Stream? The stream that it belongs to.
---@field tag string?
---@field private_pool integer? The number of the private pool that it is in.
---@field state string "live", "in_flight", "free" or "adopted".

---@class memlab.Segment
---@field address integer
---@field size integer
---@field blocks memlab.BlockInfo[] They cover the segment, in order.
---@field pool string? Under pytorch, "small" or "large"; under a Lua policy, its group.
---@field stream memlab.Stream? Under pytorch, the stream that owns it.
---@field private_pool integer? The number of the private pool that it is in.
---@field expandable boolean? It is a mapped stretch of an expandable or a reserved segment.

---@class memlab.AllocOptions
---@field tag string? Who holds the bytes.
---@field stream memlab.Stream? The stream that will use the block. Default: the default stream.
---@field pool memlab.PrivatePool? Default: the ordinary pool.

---@class memlab.GraphOptions
---@field stream memlab.Stream? Where the capture begins. Default: the default stream.
---@field pool memlab.PrivatePool? One to share, such as another graph's. Default: a new one.

---@class memlab.Range
---@field offset memlab.Size? Default 0.
---@field size memlab.Size? Default: the rest.

---@class memlab.CopyOptions
---@field offset memlab.Size? Into each end that is a block. Default 0.
---@field to_offset memlab.Size? Into the destination alone.
---@field from_offset memlab.Size? Into the source alone.
---@field size memlab.Size? Default: the rest of the source; with a buffer, as much as fits.

---@class memlab.OutOfMemory
---@field kind string "out_of_memory".
---@field message string What it prints as.
---@field device string The device's name.
---@field trace string The scopes that were open.
---@field requested_bytes integer The request that failed.
---@field free_bytes integer On the device, outside the pool.
---@field cached_bytes integer In the pool, as is the next.
---@field inflight_bytes integer
---@field largest_free_block_bytes integer

---@class memlab.ScopeOptions
---@field device memlab.Device|string|nil Whose memory is watched. Default: the current device.
---@field dtype string? Such as "f16".
---@field shape integer[]? The output's.
---@field flops integer? As op:set_flops gives it.

---@class memlab.OpEvent
---@field name string
---@field device memlab.Device?
---@field dtype string?
---@field shape integer[]?
---@field time_ns integer? Host time. Queued work counts only if waited for on a real device.
---@field device_time_ns integer? How much later the device will be idle, on its own clock.
---@field memory_delta_bytes integer? The bank's current_bytes at closing minus that at opening.
---@field peak_delta_bytes integer? The highest current_bytes above that at opening, despite resets.
---@field flops integer? As given. They are not summed into outer scopes.
---@field start_ns integer? On the host's monotonic clock.
---@field thread integer? The kernel's id for it.
---@field depth integer? 0 for an outermost scope.

---@class memlab.Average
---@field name string
---@field count integer
---@field total_time_ns integer
---@field mean_time_ns number
---@field total_flops integer
---@field device_time_ns integer The sum.
---@field memory_delta_bytes integer The sum.
---@field peak_delta_bytes integer The highest.

---@class memlab
---@field error_context memlab.ErrorContext
---@field bounce memlab.Bounce
---@field managed memlab.Managed
---@field trace memlab.Traces
local ml = {}

---A size in bytes. KiB to PiB and bare K to P are binary, and kB to PB decimal, in any letter case,
---with or without a space. A fraction rounds up to a byte. A card's name is a size too.
---@param size memlab.Size
---@return integer
function ml.size(size) end

---A duration in nanoseconds. The units are ns, us, ms, s, min and h.
---@param duration memlab.Duration
---@return integer
function ml.duration(duration) end

---The bytes of a tensor, rounded up. The dtypes are bool, i4 to i64, u4 to u64, fp4, nf4, fp8, f16,
---bf16, f32, f64, c64 and c128, and PyTorch's names, such as "bfloat16" and "torch.float8_e4m3fn".
---@param dtype string
---@param shape integer[]|integer|nil A list of extents, or a count of elements.
---@return integer
function ml.sizeof(dtype, shape) end

---Bytes as text, such as "1.50 GiB".
---@param size memlab.Size|number
---@return string
function ml.format_size(size) end

---Nanoseconds as text, such as "5.00 ms".
---@param duration memlab.Duration|number
---@return string
function ml.format_duration(duration) end

---A block or an address in hexadecimal, since print shows only 14 digits.
---@param value integer
---@return string
function ml.hex(value) end

---Whether devices can be opened on this backend.
---@param name string
---@return boolean
function ml.is_backend_available(name) end

---@class memlab.Availability
---@field name string
---@field available boolean
---@field reason string? Why not.

---@class memlab.Card
---@field device string Such as "cuda:0".
---@field name string
---@field total_bytes integer
---@field compute_capability string
---@field cuda_version string The driver's.
---@field can_adopt boolean
---@field address_ranges boolean
---@field managed_memory boolean
---@field concurrent_managed_access boolean

---@class memlab.Hardware
---@field backends memlab.Availability[] Every backend, available or not.
---@field cards memlab.Card[] The real ones.
---@field fault_counters memlab.Availability Whether cuda can count faults and migrations.

---What this machine has, as `memlab devices` lists it.
---@return memlab.Hardware
function ml.hardware() end

---The names of the backends that are available.
---@return string[]
function ml.backends() end

---The names of the policies that a device can have, the default first. A replay also has `planned`.
---@return string[]
function ml.policies() end

---The names of the cards that can stand for a capacity.
---@return string[]
function ml.cards() end

---A new profiler, stopped.
---@return memlab.Profiler
function ml.profiler() end

---The profiler that scopes report to, if any.
---@return memlab.Profiler?
function ml.current_profiler() end

---@class memlab.ErrorContext
local error_context = {}

---Adds a name to the trace that errors carry. Scopes do this for themselves.
---@param name string
function error_context.push(name) end

---Removes the last name, if there is one.
function error_context.pop() end

---Removes every name.
function error_context.reset() end

---The names, outermost first, joined by " > ".
---@return string
function error_context.trace() end

---@class memlab.Device
local Device = {}

---Allocates a block. Out of memory raises the table that try_alloc returns.
---@param size memlab.Size
---@param options memlab.AllocOptions?
---@return memlab.Block
function Device:alloc(size, options) end

---Allocates a block, or returns nil and an error table if the device is out of memory.
---@param size memlab.Size
---@param options memlab.AllocOptions?
---@return memlab.Block?
---@return memlab.OutOfMemory?
function Device:try_alloc(size, options) end

---Frees a block. It stays in flight while a stream's work may still use it.
---@param block memlab.Block
function Device:free(block) end

---Frees every block, or every one with a tag, and returns how many and their requested bytes.
---@param options { tag: string? }?
---@return integer count
---@return integer bytes
function Device:free_all(options) end

---Says that another stream uses a block. Once freed, it waits for the work then queued there.
---@param block memlab.Block
---@param stream memlab.Stream
function Device:record_stream(block, stream) end

---Gives idle segments back to the device, and returns their bytes.
---@return integer
function Device:release_cached_memory() end

---A pool that shares no block with the rest, as CUDA graphs use.
---@param options { no_split: boolean?, use_on_oom: boolean? }?
---@return memlab.PrivatePool
function Device:private_pool(options) end

---Begins a capture as `CUDAGraph.capture_begin` does, and returns the graph's share of its pool.
---Most scripts use `gpu:graph`.
---@param options memlab.GraphOptions?
---@return memlab.PrivatePool
function Device:begin_graph(options) end

---Ends that capture.
function Device:end_graph() end

---Adopts a mapping in place, with no copy: of a file, given its path, or of zeros, given { size }.
---It is read-only. If there is no room, this releases the cache, then waits for in-flight memory.
---@param source string|{ size: memlab.Size, tag: string? }
---@param options { tag: string? }?
---@return memlab.Mapping
function Device:adopt(source, options) end

---A block's bytes as a string, up to 1 GiB at a time. It waits for no stream. Not on sim.
---@param block memlab.Block
---@param range memlab.Range?
---@return string
function Device:read(block, range) end

---Writes a string into a block, at once. Not on sim.
---@param block memlab.Block
---@param data string
---@param options { offset: memlab.Size? }?
function Device:write(block, data, options) end

---Sets a block's bytes to one value, at once. Not on sim.
---@param block memlab.Block
---@param byte integer
---@param range memlab.Range?
function Device:fill(block, byte, range) end

---The pool's statistics, which mean the same under every policy.
---@return memlab.MemoryStats
function Device:memory_stats() end

---The device's counter bank.
---@return memlab.Counters
function Device:counters() end

---Counts bytes that an allocator other than the pool has handed out, in the bank and in recordings.
---@param size memlab.Size
function Device:track_alloc(size) end

---Takes back bytes that `track_alloc` counted.
---@param size memlab.Size
function Device:track_free(size) end

---The calls that a driver would have had. The last four kinds are for one page each.
---@class memlab.DriverStats
---@field driver_calls integer Of all kinds.
---@field driver_time_ns integer What they would have taken.
---@field allocs integer Of segments, as is the next.
---@field frees integer
---@field reserves integer Of ranges of addresses, as is the next.
---@field unreserves integer
---@field creates integer
---@field releases integer
---@field maps integer
---@field unmaps integer

---On sim, the driver's calls since the device opened.
---@return memlab.DriverStats
function Device:driver_stats() end

---The three peaks since the device opened, which no reset touches.
---@return memlab.Peaks
function Device:lifetime_peaks() end

---Restarts the pool's three peaks, and the bank's, at their present values.
function Device:reset_peak_memory_stats() end

---Restarts the bank's peak alone.
function Device:reset_peak() end

---Who holds the bytes, by tag. Blocks with none are under "(untagged)".
---@return table<string, memlab.Tag>
function Device:tags() end

---Describes a live block.
---@param block memlab.Block
---@return memlab.BlockInfo
function Device:block(block) end

---Describes every live block, by address.
---@return memlab.BlockInfo[]
function Device:blocks() end

---Describes every adopted mapping, by address.
---@return memlab.BlockInfo[]
function Device:mappings() end

---Describes every range that the pool holds from the device, by address.
---@return memlab.Segment[]
function Device:segments() end

---Recomputes the pool's totals and follows its links, and raises if any is wrong.
function Device:check() end

---A new stream.
---@return memlab.Stream
function Device:stream() end

---The stream that blocks belong to unless they name another.
---@return memlab.Stream
function Device:default_stream() end

---Waits for all work on all of the device's streams.
function Device:synchronize() end

---The device's name, such as "sim:0".
---@return string
function Device:name() end

---The device's settings, with their defaults filled in. A limit, a fraction and those for managed
---memory are there only if they differ from the default.
---@return memlab.Settings
function Device:settings() end

---False once the device is closed.
---@return boolean
function Device:is_open() end

---@class memlab.PrivatePool
local PrivatePool = {}

---Ends this use of it. After the last, its live blocks stay, and its cache can be released.
function PrivatePool:release() end

---True once it is released, or its device is closed.
---@return boolean
function PrivatePool:is_released() end

---@class memlab.Stream
local Stream = {}

---Queues work that keeps the stream busy for this long.
---@param duration memlab.Duration
function Stream:launch(duration) end

---Queues a copy between a block of the stream's device and another block or a bounce buffer. On sim
---it only takes time. A block of another stream needs `record_stream` if it may be freed before the
---copy ends.
---@param to memlab.Block|memlab.Buffer
---@param from memlab.Block|memlab.Buffer
---@param options memlab.CopyOptions?
function Stream:copy(to, from, options) end

---An event that completes once the work queued so far has ended.
---@return memlab.Event
function Stream:record() end

---Holds up the stream's later work, not the script, until the event completes.
---@param event memlab.Event
function Stream:wait(event) end

---Waits for the stream's work.
function Stream:synchronize() end

---Ends the stream, and returns at once. The work that it has still runs, and can be waited for.
function Stream:destroy() end

---@class memlab.Event
local Event = {}

---Whether the event has completed.
---@return boolean
function Event:query() end

---Waits for the event.
function Event:synchronize() end

---@class memlab.Mapping
local Mapping = {}

---Ends the mapping, and takes its bytes off the pool's statistics.
function Mapping:drop() end

---True once it is dropped, or its device is closed.
---@return boolean
function Mapping:is_dropped() end

---Its length in bytes.
---@return integer
function Mapping:size() end

---Where it is on the device.
---@return integer
function Mapping:address() end

---Its bytes as a string, up to 1 GiB at a time. Not on sim.
---@param range memlab.Range?
---@return string
function Mapping:read(range) end

---@class memlab.Scope
local Scope = {}

---Sets the event's flops. The last call before closing wins.
---@param flops integer
function Scope:set_flops(flops) end

---Closes the scope and records its event. Inner scopes close first; a second close does nothing.
function Scope:close() end

---@class memlab.Profiler
local Profiler = {}

---Whether it is recording.
---@return boolean
function Profiler:is_active() end

---Drops the events, and stays running or stopped.
function Profiler:clear() end

---Adds an event of your own, unless the profiler is stopped.
---@param event memlab.OpEvent
function Profiler:record(event) end

---A copy of the events, in closing order, so that an inner scope precedes its outer one.
---@return memlab.OpEvent[]
function Profiler:events() end

---One row per name, longest total time first.
---@return memlab.Average[]
function Profiler:key_averages() end

---Writes the events as a file for Perfetto or chrome://tracing.
---@param path string
function Profiler:export_chrome_trace(path) end
