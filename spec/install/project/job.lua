-- A user's experiment. `./check` runs it, and the files beside it, on an installed memlab.
local ml = require "memlab"
local batch = ml.params({ batch = 1 }).batch

ml.device():alloc("2GiB", { tag = "weights" })
ml.device():alloc(batch * 2 ^ 30, { tag = "activations" })
