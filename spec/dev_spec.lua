-- ./dev's set-up, with stand-ins for the package manager and the build.
require "spec.support.text"
local shell = require "spec.support.shell"

local function dev(arguments, stand_ins)
  local files = { ["build/memlab"] = 'echo "memlab $*"' }
  for name, body in pairs(stand_ins) do
    files["bin/" .. name] = "#!/bin/sh\n" .. body
  end
  local set_up = ("cp %s/dev . && chmod +x bin/* build/memlab"):format(shell.quote(shell.root))
    .. " && for tool in bash dirname readlink env nproc; do ln -s $(command -v $tool) bin; done"
  local folder = shell.folder(files)
  local result = folder:run(set_up .. " && PATH=$PWD/bin ./dev " .. arguments)
  result.installed = folder:read "installed"
  folder:run "rm -r bin"
  folder:remove()
  return result
end

local function debian_without(pattern)
  return {
    ["dpkg-query"] = ('case "$4" in %s) exit 1;; *) echo installed;; esac'):format(pattern),
    ["apt-get"] = 'echo "$*" >>installed',
    sudo = '"$@"',
    cmake = "echo chatter",
  }
end

describe("./dev", function()
  it("installs only what is missing, says which, and keeps standard output for the run", function()
    local result = dev("run a.lua --json", debian_without "luajit|libyaml-dev")
    assert.equal(
      "update\ninstall -y --no-install-recommends luajit libyaml-dev\n",
      result.installed
    )
    assert.contains(result.stderr, "installing luajit libyaml-dev")
    assert.equal("memlab run a.lua --json\n", result.stdout)
  end)

  it("leaves the package manager alone when nothing is missing", function()
    local result = dev("run a.lua", debian_without "nothing")
    assert.equal(0, result.status)
    assert.is_nil(result.installed)
  end)

  it("names what to install on another system", function()
    local result = dev("test", { cmake = "echo 'no luajit'; exit 1" })
    assert.equal(2, result.status)
    assert.contains(result.stderr, "no luajit")
    assert.matches("Install these[^\n]*libcmocka%-dev[^\n]*libluajit", result.stderr)
  end)
end)
