-- What `sweep --slurm` refuses before it asks Slurm. spec/slurm/ has the rest.
require "spec.support.text"
local shell = require "spec.support.shell"

local FILES = { ["grid.yaml"] = "workloads: job.trace", ["job.trace"] = "a 1 100 0\n" }

describe("sweep --slurm", function()
  for flags, reason in pairs {
    ["--slurm"] = "--slurm needs sbatch, which is not on the PATH",
    ["--sbatch '-p cpu'"] = "--sbatch is for a sweep with --slurm",
    ["--slurm --sbatch '-J \"open'"] = "--sbatch: a quote is not closed",
    ["--slurm --sbatch '-t 5 --array=0-3'"] = "--threads N gives the job N tasks",
    ["--slurm --sbatch '--arr 0-3'"] = "--arr cannot be given",
    ["--slurm --sbatch -HW"] = "it would keep memlab from following the job",
    ["--slurm --sbatch --quiet"] = "sbatch would not tell memlab the job's id",
    ["--slurm --sbatch job.sh"] = "'job.sh' is no option",
    ["--slurm --sbatch '-p cpu --time=5 job.sh'"] = "'job.sh' is no option",
    ["--slurm --sbatch '--exclusive job.sh'"] = "'job.sh' is no option",
    ["--slurm --sbatch '-vH job.sh'"] = "'job.sh' is no option",
    ["--slurm --sbatch '--wait-all-nodes 1 --qos a -Aa -q Q -HJ x'"] = "--slurm needs sbatch",
  } do
    it(("refuses %s, and leaves nothing"):format(flags), function()
      local line = "PATH=/nowhere %s sweep grid.yaml %s; echo $?; ls"
      local result = shell.run(line:format(shell.quote(shell.memlab), flags), FILES)
      assert.equal("2\ngrid.yaml\njob.trace\n", result.stdout)
      assert.contains(result.stderr, reason)
    end)
  end
end)
