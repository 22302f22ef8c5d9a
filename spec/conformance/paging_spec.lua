-- Advice, prefetches and their figures. A card's counts vary, so only their directions are checked.
local api = require "spec.support.api"
local device = require "spec.support.device"
local ml = require "memlab"

local managed, PAGE, SIZE = ml.managed, device.PAGE, 4 * api.MiB

describe("paging:", function()
  local gpu
  before_each(function()
    gpu = ml.device()
  end)

  local function names(places)
    local list = {}
    for i, place in ipairs(places) do
      list[i] = place == "host" and place or place:name()
    end
    table.sort(list)
    return list
  end

  local function expect_accessors(expected, region)
    assert.same(names(expected), names(region:expected_accessors()))
  end

  describe("advice", function()
    it("M9, M10: marks and unmarks accessors, of which the host can be one", function()
      device.needs("managed", "concurrent")
      local region = managed.allocate(SIZE)
      expect_accessors({}, region)
      region:advise_expected_access_by(gpu)
      region:advise_expected_access_by(gpu)
      region:advise_expected_access_by "host"
      expect_accessors({ gpu, "host" }, region)
      region:advise_no_access_expected_by(gpu)
      expect_accessors({ "host" }, region)
    end)

    it("M10, M20: lists two devices, in whatever order they were marked", function()
      device.needs("managed", "concurrent", "two")
      local other = device.second()
      for _, order in ipairs { { gpu, other }, { other, gpu } } do
        local region = managed.allocate(SIZE)
        region:advise_expected_access_by(order[1])
        region:advise_expected_access_by(order[2])
        expect_accessors(order, region)
        region:advise_no_access_expected_by(order[1])
        expect_accessors({ order[2] }, region)
      end
    end)

    it("M10: lists a device only where it is marked, in the caller's list if given", function()
      device.needs("managed", "concurrent")
      local region, list = managed.allocate(SIZE), { "stale", "stale" }
      region:sub(0, SIZE / 2):advise_expected_access_by(gpu)
      expect_accessors({}, region)
      expect_accessors({}, region:sub(SIZE / 2))
      assert.equal(list, region:sub(0, SIZE / 2):expected_accessors(list))
      assert.same(names { gpu }, names(list))
    end)

    it("M12: is widened outward to whole pages", function()
      device.needs("managed", "concurrent")
      local region = managed.allocate(SIZE)
      local two_bytes, two_pages = region:sub(2 * PAGE - 1, 2), region:sub(PAGE, 2 * PAGE)
      two_bytes:designate_read_mostly()
      two_bytes:set_preferred_location(gpu)
      two_bytes:advise_expected_access_by(gpu)
      assert.is_true(two_pages:is_read_mostly())
      assert.equal(gpu, two_pages:preferred_location())
      expect_accessors({ gpu }, two_pages)
      assert.is_false(region:sub(PAGE - 1, 1):is_read_mostly())
      assert.is_false(region:sub(3 * PAGE, 1):is_read_mostly())
    end)

    it("M12: cannot be aimed at a device without concurrent access, nor can a prefetch", function()
      device.needs "managed"
      local plain = ml.device { concurrent_managed_access = false }
      local region = managed.allocate(plain, SIZE)
      local methods = { "prefetch", "advise_expected_access_by", "set_preferred_location" }
      for _, method in ipairs(methods) do
        api.fails("concurrent managed access", region[method], region, plain)
      end
      expect_accessors({}, region)
      assert.is_nil(region:preferred_location())
    end)

    it("M13: makes a region read-mostly only if every page is", function()
      device.needs("managed", "concurrent")
      local region = managed.allocate(SIZE)
      assert.is_false(region:is_read_mostly())
      region:designate_read_mostly()
      assert.is_true(region:is_read_mostly())
      region:sub(SIZE - 1):undesignate_read_mostly()
      assert.is_false(region:is_read_mostly())
      assert.is_true(region:sub(0, SIZE - PAGE):is_read_mostly())
    end)

    it("M13: lets no reader of a read-mostly page see a stale copy", function()
      device.needs("managed", "concurrent")
      local region = managed.allocate(3)
      region:write "one"
      region:designate_read_mostly()
      assert.equal("one", region:read { by = gpu })
      region:write "two"
      assert.equal("two", region:read { by = gpu })
      region:write("six", { by = gpu })
      assert.equal("six", region:read())
    end)

    it("M14, M20: prefers a device, the host, or nowhere if unset or mixed", function()
      device.needs("managed", "concurrent")
      local region = managed.allocate(SIZE)
      assert.is_nil(region:preferred_location())
      region:set_preferred_location(gpu)
      assert.equal(gpu, region:preferred_location())
      region:sub(PAGE):set_preferred_location "host"
      assert.is_nil(region:preferred_location())
      assert.equal("host", region:sub(PAGE):preferred_location())
      region:clear_preferred_location()
      assert.is_nil(region:sub(PAGE):preferred_location())
    end)

    it("M20: tells one preferred device from another", function()
      device.needs("managed", "concurrent", "two")
      local region = managed.allocate(SIZE)
      for _, place in ipairs { device.second(), gpu } do
        region:set_preferred_location(place)
        assert.equal(place, region:preferred_location())
      end
    end)
  end)

  describe("a prefetch", function()
    it("M11, M12, M20: never changes contents, whole or in part, there or back", function()
      device.needs("managed", "concurrent")
      local data = device.noise(5 * PAGE + 1)
      local region, stream = managed.allocate(#data), gpu:stream()
      region:write(data)
      region:prefetch(gpu, stream)
      region:sub(PAGE + 1, 7):prefetch_to_host(stream)
      stream:synchronize()
      device.same_bytes(data, region:read { by = gpu })
      region:prefetch_to_host()
      gpu:synchronize()
      device.same_bytes(data, region:read())
    end)

    it("M11: is ordered on its stream", function()
      device.needs("managed", "concurrent")
      local region, stream, start = managed.allocate(SIZE), gpu:stream(), ml.now()
      stream:launch "3ms"
      region:prefetch(gpu, stream)
      stream:record():synchronize()
      device.at_least("3ms", ml.now() - start)
    end)
  end)

  describe("a figure", function()
    it("is a count or 'not measured', and only sim knows where pages are", function()
      device.needs "managed"
      local region, is_sim = managed.allocate(SIZE), device.backend() == "sim"
      region:touch(gpu, { batch = true })
      assert.equal(is_sim and SIZE or device.NOT_MEASURED, region:resident_bytes(gpu))
      local stats = gpu:managed_stats()
      for _, name in ipairs {
        "device_faults",
        "host_faults",
        "bytes_to_device",
        "bytes_to_host",
        "evicted_bytes",
        "remote_bytes",
        "stall_ns",
      } do
        assert.is_true(stats[name] == device.NOT_MEASURED or stats[name] >= 0, name)
      end
    end)

    local function on_the_host()
      local region = managed.allocate(SIZE)
      region:touch("host", { write = true })
      return region
    end

    local function cost_of(fn, ...)
      gpu:reset_managed_stats()
      fn(...)
      return gpu:managed_stats()
    end

    local function about(expected, bytes)
      assert.near(expected, bytes, SIZE / 4)
    end

    it(
      "M1: shows a sweep fault and bring the region over once, and the host take it back",
      function()
        device.needs("managed", "concurrent", "counts")
        local region = on_the_host()
        local cost = cost_of(region.touch, region, gpu)
        assert.is_true(cost.device_faults > 0)
        about(SIZE, cost.bytes_to_device)
        about(0, cost_of(region.touch, region, gpu).bytes_to_device)
        cost = cost_of(region.touch, region, "host")
        assert.is_true(cost.host_faults > 0)
        about(SIZE, cost.bytes_to_host)
      end
    )

    it("M9, M14: shows that advice moves nothing", function()
      device.needs("managed", "concurrent", "counts")
      local region = on_the_host()
      about(0, cost_of(region.advise_expected_access_by, region, gpu).bytes_to_device)
      about(0, cost_of(region.set_preferred_location, region, gpu).bytes_to_device)
    end)

    it("M9: shows an accessor use pages where they lie, without faults", function()
      device.needs("managed", "concurrent", "counts")
      local plain, region = on_the_host(), on_the_host()
      region:advise_expected_access_by(gpu)
      local cost = cost_of(region.touch, region, gpu)
      about(0, cost.bytes_to_device)
      assert.is_true(cost.device_faults < cost_of(plain.touch, plain, gpu).device_faults)
    end)

    it("M11, M14: shows a prefetch move the region, against its preferred location", function()
      device.needs("managed", "concurrent", "counts")
      local region = on_the_host()
      region:set_preferred_location "host"
      about(SIZE, cost_of(region.prefetch, region, gpu).bytes_to_device)
      about(0, cost_of(region.touch, region, gpu).bytes_to_device)
      about(SIZE, cost_of(region.prefetch_to_host, region).bytes_to_host)
    end)

    it("M13: shows read-mostly pages stay on both sides until one writes", function()
      device.needs("managed", "concurrent", "counts")
      local region = on_the_host()
      region:designate_read_mostly()
      about(SIZE, cost_of(region.touch, region, gpu).bytes_to_device)
      about(0, cost_of(region.touch, region, "host").bytes_to_host)
      about(0, cost_of(region.touch, region, gpu).bytes_to_device)
      region:touch("host", { write = true })
      about(SIZE, cost_of(region.touch, region, gpu).bytes_to_device)
    end)

    it("M14: shows a preferred location hold pages, unless they are read-mostly", function()
      device.needs("managed", "concurrent", "counts")
      local held, copied = on_the_host(), on_the_host()
      held:set_preferred_location "host"
      copied:set_preferred_location "host"
      copied:designate_read_mostly()
      about(0, cost_of(held.touch, held, gpu).bytes_to_device)
      about(SIZE, cost_of(copied.touch, copied, gpu).bytes_to_device)
    end)

    it("M14: shows a preferred location outrank an accessor mark for that place", function()
      device.needs("managed", "concurrent", "counts")
      local region = on_the_host()
      region:set_preferred_location(gpu)
      region:advise_expected_access_by(gpu)
      about(SIZE, cost_of(region.touch, region, gpu).bytes_to_device)
    end)
  end)
end)
