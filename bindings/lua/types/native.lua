---@meta memlab.native
-- What bindings/lua/native/ gives to Lua. A function that does part of a public one's work
-- has that one's name, which its errors then carry.

---A list's children are its items, and a mapping's are its keys and values in turn.
---@class memlab.YamlNode
---@field kind "scalar"|"list"|"mapping"
---@field line integer
---@field text string
---@field quoted boolean
---@field is_merged boolean? Whether a `<<` names it.
---@field origin string? In place of a line, for a node made from a Lua value.
---@field [integer] memlab.YamlNode

---@class memlab.InternalBounce
---@field get fun(pool: memlab.BouncePool, device: memlab.Device): memlab.Buffer
---@field allocate fun(policy: string, size: memlab.Size, device: memlab.Device): memlab.Buffer
---@field try_get fun(cache: memlab.BounceCache, device: memlab.Device): memlab.Buffer?
---@field stats fun(cache: memlab.BounceCache, device: memlab.Device): memlab.BounceStats
---@field release fun(buffer: memlab.Buffer, stream: memlab.Stream?)
---@field move fun(buffer: memlab.Buffer): memlab.Buffer
---@field read_file fun(device: memlab.Device, ...: any): memlab.Transfer
---@field write_file fun(device: memlab.Device, ...: any): memlab.Transfer

---@class memlab.InternalManaged
---@field allocate fun(device: memlab.Device, size: memlab.Size, options: any): memlab.Region
---@field add fun(sum: memlab.Region, left: memlab.Region, right: memlab.Region, ...: any)
---@field managed_stats fun(device: memlab.Device): memlab.ManagedStats Without waiting.
---@field watch fun(on_paging: fun(resetting: memlab.Device?)?) After each call that moves pages.
---@field set_device_finder fun(find: fun(op: string, name: any): memlab.Device)

---@class memlab.PrintedSize
---@field bytes integer
---@field step number The worth of its last digit.

---As in runtime/format/log/log.h, and so are the next two.
---@class memlab.LogMessage
---@field kind string
---@field wording string?
---@field platform string?
---@field remark string?
---@field prefix string
---@field line integer
---@field file string? In a folder or an archive.
---@field file_position integer? Among those of its files that have a message.
---@field position integer Among the log's, from 1.
---@field count integer
---@field rank integer?
---@field pid integer?
---@field host string?
---@field gpu integer?
---@field figures table<string, memlab.PrintedSize>
---@field processes { pid: integer?, bytes: integer, step: number }[]
---@field process_bytes integer

---@class memlab.LogTable
---@field kind "memory_summary"|"nvidia_smi"
---@field line integer
---@field file string?
---@field rank integer?
---@field pid integer?
---@field text string

---@class memlab.Log
---@field messages memlab.LogMessage[]
---@field tables memlab.LogTable[]
---@field omitted integer
---@field damage string?

---@class memlab.InternalLog
---@field load fun(path: string, limits: table<string, integer>): memlab.Trace?, memlab.Log?

---@class memlab.InternalTrace
---@field default_limits fun(): table<string, integer> Those that the runtime has.
---@field load fun(path: string, limits: table<string, integer>): memlab.Trace
---@field save fun(trace: memlab.Trace, path: string)
---@field formats fun(): table<string, memlab.Format> Those that are read, by name.
---@field output_format fun(path: string): string Raises if the name asks for none.
---@field export fun(trace: memlab.Trace, path: string, is_replayed: boolean, by_track: table[])
---@field close fun(trace: memlab.Trace)
---@field record fun() Starts a recording.
---@field stop_recording fun(): memlab.Trace
---@field annotate fun(trace: memlab.Trace, track: integer, name: string?, stopped: string?, ...)
---@field has_unified_mappings fun(trace: memlab.Trace, track: integer): boolean
---@field info fun(trace: memlab.Trace): memlab.TraceInfo
---@field event fun(trace: memlab.Trace, track: integer, index: integer): memlab.TraceEvent, integer
---@field stack fun(trace: memlab.Trace, stack: integer): memlab.Frame[]
---@field events fun(trace: memlab.Trace, track: integer, count: integer, selection: table): string
---@field event_kinds fun(): string[]
---@field gpu fun(trace: memlab.Trace, track: integer): memlab.Trace
---@field origin fun(trace: memlab.Trace, track: integer): memlab.TrackOrigin
---@field texts fun(trace: memlab.Trace): string[]
---@field growth fun(policy: string, options: string, size: integer): integer Asked of the driver.

---@class memlab.Format
---@field title string
---@field noun string Such as "a snapshot".
---@field extensions string[] With no dots.
---@field is_written boolean

---@class memlab.TrackOrigin
---@field is_real boolean Whether a real job made it, and not a script or a generator.
---@field overhead_bytes integer 0 if it states none, as for the next.
---@field limit_bytes integer
---@field torch_minor integer It is from this release of PyTorch 2, or a later one.
---@field lacks_expandable boolean
---@field has_joins boolean Whether it shows how the streams of a graph wait for each other.
---@field failures memlab.RecordedFailures? If it has any, and segments.

---@class memlab.RecordedFailures
---@field most_usable integer Reserved and free together.
---@field last_free integer
---@field last_request integer

---@class memlab.Demand
---@field peak_bytes integer No allocator needs less.
---@field peak_event integer?
---@field older_bytes integer
---@field last_request integer? An event's index.
---@field last_failure integer? As recorded.
---@field sizes { size: integer, count: integer }[] The least of each class, smallest first.

---@class memlab.StackHolder
---@field stack integer
---@field tag string?
---@field count integer
---@field bytes integer
---@field pin_count integer
---@field pin_bytes integer
---@field pinned_bytes integer
---@field worst memlab.PinningBlock?

---@class memlab.Census
---@field reserved_bytes integer
---@field usable_bytes integer?
---@field largest_free_bytes integer
---@field is_in_graph boolean Whether the asker's request is made while a graph is captured.
---@field device_free_bytes integer Added by whoever needs it.
---@field breakdown table<string, integer>
---@field holders memlab.StackHolder[]

---The scopes that have one name inside one parent, and the live blocks that were requested in them.
---@class memlab.ScopeNode
---@field name string? Nil for the first, which is outside every scope.
---@field parent integer? Its position in the same list, which is an earlier one.
---@field is_open boolean
---@field count integer
---@field bytes integer

---@class memlab.Trials

---@class memlab.InternalTrials
---@field replay fun(trace: memlab.Trace, track: integer, ...: any): memlab.Trials
---@field next fun(trials: memlab.Trials): memlab.Outcome?, integer? With the number of an earlier
---trial, if that has all its figures: then only its `options` and `warnings` hold.
---@field close fun(trials: memlab.Trials)
---@field processor_count fun(): integer

---@class memlab.InternalReplay
---@field demand fun(trace: memlab.Trace, track: integer): memlab.Demand
---@field census fun(replay: memlab.Replay, asker: integer?): memlab.Census
---@field scopes fun(replay: memlab.Replay): memlab.ScopeNode[]
---@field timeline fun(replay: memlab.Replay, has_map: boolean): memlab.Timeline
---@field outcome fun(replay: memlab.Replay): memlab.Outcome So far, and with no `fits`.
---@field run_to fun(replay: memlab.Replay, last: integer) Up to and including that event.
---@field skim_to fun(replay: memlab.Replay, last: integer) Likewise, but then only `outcome` and
---the driver's statistics hold, and its `ops` may be more.
---@field replay fun(trace: memlab.Trace, track: integer, settings: table): memlab.Replay
---@field convert fun(trace: memlab.Trace, by_track: table[]): memlab.Trace
---@field step fun(replay: memlab.Replay): integer?, integer, boolean
---@field run fun(replay: memlab.Replay, steps: string?)
---@field summary fun(replay: memlab.Replay): memlab.ReplayResult, integer? And the first failure.
---@field verify fun(replay: memlab.Replay): memlab.Verification, memlab.Divergence?
---@field close fun(replay: memlab.Replay)

---@class memlab.InternalProgress
---@field is_enabled fun(): boolean Whether there is a terminal to show it on.
---@field disable fun()
---@field set_task fun(words: string?) Before what libmemlab is doing. With neither, no line shows.
---@field make_way fun(is_mid_line: boolean) Erases it for a second, or mid-line until told.

---What the blocks of one stack and one tag hold.
---@class memlab.HolderTotals
---@field stack integer
---@field tag string?
---@field peak_bytes integer
---@field final_bytes integer
---@field bytes_per_iteration integer?

---@class memlab.Survey
---@field peak_bytes integer
---@field final_bytes integer
---@field holder_totals memlab.HolderTotals[]
---@field growth memlab.Growth Without its holders and their sum.
---@field tracked_bytes_per_iteration integer
---@field has_numbered_scopes boolean Whether the iterations' names differ in their digits.

---@class memlab.InternalDiff
---@field survey fun(trace: memlab.Trace, track: integer): memlab.Survey
---@field last_steps fun(trace: memlab.Trace, track: integer): integer[] Where each ends.
---@field trace_of_log fun(log: (string|integer|false)[]): memlab.Trace Fit only for a survey.

---The peaks of a run of events.
---@class memlab.Period
---@field requested_bytes integer
---@field reserved_bytes integer
---@field failures integer

---@class memlab.History
---@field events integer
---@field period_length integer In events. The first period starts with event 0, the start.
---@field periods memlab.Period[]

---@class memlab.SegmentUsage
---@field count integer
---@field size integer
---@field live_bytes integer
---@field in_flight_bytes integer

---@class memlab.SegmentRow: memlab.SegmentUsage
---@field cells string A letter for each: live, partly live, in flight or free.
---@field stream integer?
---@field pool string?
---@field private_pool integer?
---@field expandable boolean

---@class memlab.SegmentMap
---@field rows memlab.SegmentRow[]
---@field other_used memlab.SegmentUsage
---@field other_idle memlab.SegmentUsage

---@class memlab.Landmarks
---@field ooms integer
---@field first_failure integer? Nil if that was an older block.
---@field fullest_event integer?
---@field usable_bytes integer?

---@alias memlab.Drawable memlab.Device|memlab.Replay

---@class memlab.InternalPictures
---@field keep_history fun(replay: memlab.Replay) Before its first event.
---@field history fun(pool: memlab.Drawable): memlab.History
---@field segment_map fun(pool: memlab.Drawable, rows: integer, cells: integer): memlab.SegmentMap
---@field landmarks fun(replay: memlab.Replay): memlab.Landmarks

---@class memlab.ShrinkAction
---@field kind string As for an event of a trace.
---@field block integer
---@field size integer
---@field stream integer
---@field awaited_stream integer? Of a join.
---@field pool integer? A private one, which the next two describe.
---@field no_split boolean?
---@field use_on_oom boolean?

---@class memlab.ShrinkReproducer
---@field actions memlab.ShrinkAction[] The last is the request that fails.
---@field state memlab.FailureState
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
---@field state memlab.FailureState The original's.
---@field ops integer
---@field settings memlab.ShrinkSettings
---@field remedy string? The first that gets the original past its failure.
---@field reproducers memlab.ShrinkReproducer[] The best first.

---Takes the index of the failure, or nil for the first, and then options that might be remedies.
---@alias memlab.Shrinker fun(trace: memlab.Trace, track: integer, settings: table, ...: any): any

---@class memlab.InternalGauges
---@field tracked_bytes fun(device: memlab.Device): integer
---@field bounce_bytes fun(): integer What the three pools hold: free, in use and in flight.
---@field peak_total fun(device: memlab.Device, fn: function): integer Of its bank, inside `fn`.

---@class memlab.InputRecord
---@field note fun(path: any, is_written: boolean?)
---@field watch fun()
---@field mark fun(): integer
---@field written fun(): table<string, true>
---@field since fun(mark: integer): memlab.Inputs

---@class memlab.InternalPolicy
---@field prefix string What a trace has before the path of a policy.
---@field is_path fun(policy: any): boolean
---@field split_options fun(text: string): string[] Each `name:value`.
---@field choices fun(policy: string): table<string, (string|number|boolean)[]>?

---@class memlab.Worker

---@class memlab.InternalWorkers
---@field start fun(...: string): memlab.Worker Starts this executable with these arguments.
---@field await_any fun(running: memlab.Worker[]): integer Which answered or died. Ctrl-C raises.
---@field finish fun(worker: memlab.Worker): string, string? Its answer, and how it failed if so.
---@field stop fun(worker: memlab.Worker)
---@field follow_parent fun() For a worker: leaves Ctrl-C to its parent, and dies with it.
---@field executable fun(): string Its absolute path.
---@field set_variable fun(name: string, value: string?) In the environment. Nil removes it.

---The process's one supervisor of a captured command.
---@class memlab.InternalSupervisor
---@field find_folder fun(): string? Where it is installed, with the stand-ins and the hook.
---@field start fun(folder: string, ...: string) For this command. Ctrl-C is then only counted.
---@field send fun(message: string)
---@field receive fun(milliseconds: integer, takes_output: boolean): string?, string? A message,
---which is empty if it has gone, and some of the command's output.
---@field count_interrupts fun(): integer
---@field close fun() Returns when nothing is left of the command or its scratch folder.
---@field interrupt fun() Does what Ctrl-C does.

---@class memlab.Scheduler
---@field follow_real_time fun(self: memlab.Scheduler, follows: boolean)
---@field spawn fun(self: memlab.Scheduler, run: function, task: memlab.Task, id: integer): userdata
---@field park fun(self: memlab.Scheduler): string?, boolean?
---@field wake fun(self: memlab.Scheduler, fiber: userdata?)
---@field cancel fun(self: memlab.Scheduler, fiber: userdata): boolean
---@field return_to_root fun(self: memlab.Scheduler)
---@field running fun(self: memlab.Scheduler): memlab.Task?

---@class memlab.Internal
---@field scheduler fun(clock: integer): memlab.Scheduler
---@field activate_scheduler fun(scheduler: memlab.Scheduler?)
---@field supervisor memlab.InternalSupervisor
---@field workers memlab.InternalWorkers
---@field progress memlab.InternalProgress
---@field stdout_style fun(): memlab.Style Only a terminal has colour or Unicode.
---@field log memlab.InternalLog
---@field trace memlab.InternalTrace
---@field replay memlab.InternalReplay
---@field trials memlab.InternalTrials
---@field card_model fun(name: string): string, integer, integer Card, capability and SMs.
---@field replay_policies fun(): string[] Those of `ml.policies`, and those that need foresight.
---@field warnings fun(device: memlab.Device): string[]
---@field bounce memlab.InternalBounce
---@field managed memlab.InternalManaged
---@field device fun(settings: memlab.Settings, clock: integer): memlab.Device
---@field reopen fun(device: memlab.Device, settings: memlab.Settings, clock: integer)
---@field close fun(device: memlab.Device)
---@field measure fun(device: memlab.Device): integer Opens a window.
---@field end_measure fun(device: memlab.Device, window: integer): memlab.Peaks
---@field window_tags fun(device: memlab.Device): table<string, memlab.Tag> Since a window opened.
---@field torch_stats fun(device: memlab.Device): table
---@field scope fun(name: string, options: table?, resolve_device: function): memlab.Scope
---@field end_scope fun(scope: memlab.Scope): string? Gives the cause if it was out of order.
---@field scope_depth fun(): integer
---@field close_scopes_above fun(depth: integer)
---@field start fun(profiler: memlab.Profiler)
---@field stop fun(profiler: memlab.Profiler)
---@field set_current_profiler fun(profiler: memlab.Profiler?)
---@field virtual_now fun(clock: integer): integer
---@field is_interrupted fun(): boolean
---@field real_now fun(): integer
---@field rewind fun(clock: integer)
---@field host_capacity fun(clock: integer): integer That of its simulated host.
---@field set_host_capacity fun(clock: integer, size: memlab.Size?) Nil for the default.
---@field sleep fun(duration: memlab.Duration, clock: integer, takes_real_time: boolean)
---@field message fun(op: string, cause: string, code: string?): string With the line and the trace.
---@field place fun(thread: thread?): string The user's innermost line, as a message starts with it.
---@field error_fields fun(message: string): memlab.ErrorFields?
---@field unknown fun(kind: string, name: string, names: string[]): string With a suggestion.
---@field nearest fun(name: string, names: string[]): string?
---@field printable fun(text: string): string
---@field width fun(text: string): integer In terminal columns.
---@field print_json fun(value: any, sorted_keys: fun(map: table): string[])
---@field format_json fun(value: any, sorted_keys: function, is_indented: boolean?): string
---@field parse_json fun(text: string, object_metatable: table, limits: table): any, string?
---@field read_if_json fun(path: string, limits: table): string? If it starts as an object does.
---@field check_output fun(path: string) Raises if it could not be written.
---@field write_file fun(path: string, content: string) Whole or not at all.
---@field parse_yaml fun(text: string, limits: table): memlab.YamlNode[]?, string?, integer?
---@field diff memlab.InternalDiff
---@field pictures memlab.InternalPictures
---@field shrink memlab.Shrinker Gives a memlab.ShrinkSearch, or nil if that request does not fail.
---@field gauges memlab.InternalGauges
---@field find_files fun(pattern: string): string[] As a shell would, with numbers in order.
---@field file_stamp fun(path: string): string? It changes with the file. Only for a regular one.
---@field checksum_ranks fun(folder: string, limits: table): integer? Of their names and sizes.
---@field is_same_file fun(a: string, b: string): boolean
---@field inputs memlab.InputRecord
---@field recording_format fun(path: string, limits: table): string?, boolean? And if it is foreign.
---@field path_of fun(file: file*): string One that opens it again, even if it has no name.
---@field checksum fun(text: string): integer
---@field csv_quote fun(text: string): string
---@field policy memlab.InternalPolicy

---@class memlab.Native
---@field api memlab
---@field internal memlab.Internal
---@field Device memlab.Device
---@field Stream memlab.Stream
---@field Event memlab.Event
---@field Mapping memlab.Mapping
---@field BouncePool memlab.BouncePool
---@field BounceCache memlab.BounceCache
---@field Buffer memlab.Buffer
---@field Region memlab.Region
---@field PrivatePool memlab.PrivatePool
---@field Trace memlab.Trace
---@field Replay memlab.Replay
---@field Scope memlab.Scope
---@field Profiler memlab.Profiler
---@field OutOfMemory table The metatable of such errors.
---@field version string
---@field impossible_size integer What a log's larger figures are given as.
---@field max_capacity integer
---@field own_chunk string How the chunk name of each embedded module starts.
---@field untagged string
local native

return native
