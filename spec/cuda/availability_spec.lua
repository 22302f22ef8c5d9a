require "spec.support.text"
local fake = require "spec.support.fake"
local shell = require "spec.support.shell"

local SCRIPT = 'require("memlab").device():alloc(1)'

fake.describe("a cuda backend that is unavailable", function()
  local function expect_refusal(cause, variables)
    for _, command in ipairs { "run -", "test spec/conformance" } do
      local child = fake.memlab(command .. " --device cuda:0", variables, SCRIPT)
      assert.same({ 2, "" }, { child.status, child.stdout })
      assert.contains(child.stderr, cause)
      assert.not_contains(child.stderr, "traceback")
    end

    local listing = fake.memlab("devices", variables)
    assert.equal(0, listing.status, listing.stderr)
    assert.contains(listing.stdout:match "\n +cuda +unavailable: [^\n]*", cause)
    assert.matches("Cards\n +none\n", listing.stdout)
    local hardware = shell.decode(fake.memlab("devices --json", variables).stdout)
    assert.same({ false, {} }, { hardware.backends[3].available, hardware.cards })
    assert.contains(hardware.backends[3].reason, cause)
    assert.equal(0, fake.memlab("run -", variables, SCRIPT).status)
  end

  -- A file that cannot be loaded ends the search, even on a machine that has a driver.
  it("says that there is no driver", function()
    local folder = shell.folder { ["libcuda.so.1"] = "" }
    finally(function()
      folder:remove()
    end)
    expect_refusal("no CUDA driver", { LD_LIBRARY_PATH = folder.path })
  end)

  for _, case in ipairs {
    { "the driver is a stub", "stub", FAKE_CUDA_INIT_RESULT = 34 },
    { "there is no card", "no card", FAKE_CUDA_CARDS = 0 },
    { "the kernel module differs", "does not match", FAKE_CUDA_INIT_RESULT = 803 },
    { "the driver is too old", "CUDA 12.1, and memlab needs 12.2", FAKE_CUDA_VERSION = 12010 },
    { "a symbol is missing", "cuMemPrefetchAsync", FAKE_CUDA_HIDE = "cuMemPrefetchAsync" },
    { "cuInit fails", "cuInit failed with CUDA_ERROR_UNKNOWN", FAKE_CUDA_INIT_RESULT = 999 },
    { "the version is unknown", "cuDriverGetVersion", FAKE_CUDA_FAIL = "cuDriverGetVersion" },
    { "a look-up fails", "cuGetProcAddress", FAKE_CUDA_FAIL = "cuGetProcAddress:20" },
    { "cards cannot be counted", "cuDeviceGetCount", FAKE_CUDA_FAIL = "cuDeviceGetCount" },
  } do
    local cause, situation = table.remove(case), table.remove(case)
    it("says that " .. situation, function()
      expect_refusal(cause, case)
    end)
  end

  it("says that a card's number is past the last", function()
    local child = fake.memlab("run - --device cuda:2", {}, SCRIPT)
    assert.equal(2, child.status)
    assert.contains(child.stderr, "there is no card cuda:2")
  end)
end)

fake.describe("memlab devices", function()
  local CARDS = { FAKE_CUDA_ATTRIBUTES = "1:89=0,1:102=0", FAKE_CUDA_VERSION = 12080 }

  it("lists the backends, the cards and what each lacks", function()
    local listing = fake.memlab("devices", CARDS)
    assert.same({ 0, "" }, { listing.status, listing.stderr })
    for _, line in ipairs {
      "sim +available",
      "cuda +available",
      "cuda:0 +Fake GPU 0 +16.00 GiB +compute capability 8.0 +driver for CUDA 12.8",
      "cuda:1 +Fake GPU 1 [^\n]* lacks concurrent_managed_access, address_ranges",
      "CUPTI +available",
    } do
      assert.matches("\n +" .. line .. "\n", listing.stdout)
    end
  end)

  it("gives the same as JSON", function()
    local hardware = shell.decode(fake.memlab("devices --json", CARDS).stdout)
    assert.same({ name = "cuda", available = true }, hardware.backends[3])
    assert.same({ name = "CUPTI", available = true }, hardware.fault_counters)
    assert.equal(2, #hardware.cards)
    assert.same({
      device = "cuda:1",
      name = "Fake GPU 1",
      total_bytes = 2 ^ 34,
      compute_capability = "8.0",
      cuda_version = "12.8",
      can_adopt = true,
      address_ranges = false,
      managed_memory = true,
      concurrent_managed_access = false,
    }, hardware.cards[2])
  end)

  it("says why faults cannot be counted", function()
    local listing = fake.memlab("devices", { FAKE_CUPTI_RESULT = 29 })
    assert.matches("CUPTI +unavailable: cuptiActivityConfigure[^\n]*%(29%)", listing.stdout)
  end)

  it("names a call that fails while it describes a card", function()
    local listing = fake.memlab("devices", { FAKE_CUDA_FAIL = "cuDeviceGetName:2" })
    assert.is_true(listing.status == 1 or listing.status == 2, listing.stderr)
    assert.contains(listing.stderr, "cuDeviceGetName failed")
    assert.not_contains(listing.stderr, "traceback")
  end)
end)
