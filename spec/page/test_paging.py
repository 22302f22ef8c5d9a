"""Managed memory on a script's page."""

from browser import PageTest

START = 'local ml = require "memlab" local gpu = ml.device { capacity = "1GiB" }\n'


class ManagedMemory(PageTest):
    def test_is_counted_across_resets(self):
        script = """local ml = require "memlab"
        local gpu = ml.device()
        local region = ml.managed.allocate(gpu, "64MiB")
        for _ = 1, 3 do
          gpu:reset_managed_stats()
          region:touch("host", { write = true })
          region:touch(gpu)
        end"""
        self.open("report", self.write("paging.lua", script))
        for fact in ["on the device, at most 64.00 MiB", "to the device 192.00 MiB", "Faults"]:
            self.assertIn(fact, self.text("#paging"))

    def test_keeps_its_peaks_and_totals_over_many_calls(self):
        script = """local region = ml.managed.allocate(gpu, "2MiB")
        for step = 1, 6000 do
          region:touch("host", { write = true })
          region:touch(gpu)
          if step == 3333 then
            local large = ml.managed.allocate(gpu, "512MiB")
            large:touch(gpu)
            large:free()
          end
        end
        ml.result("faults", gpu:managed_stats().device_faults)"""
        path = self.write("many.lua", START + script)
        self.open("report", path)
        faults = self.memlab("run", path)["results"]["faults"]
        for fact in ["on the device, at most 514.00 MiB", f"by the device {faults:,}"]:
            self.assertIn(fact, self.text("#paging"))
        self.assertNotIn("too many regions", self.text("#paging"))

    def test_says_when_residency_was_not_always_read(self):
        script = 'for _ = 1, 2000 do ml.managed.allocate(gpu, "4KiB") end'
        self.open("report", self.write("regions.lua", START + script))
        self.assertIn("too many regions", self.text("#paging"))

    def test_that_ran_out_is_not_said_to_fit(self):
        script = 'ml.managed.allocate(ml.device { concurrent_managed_access = false }, "1TiB")'
        self.open("report", self.write("full.lua", START + script))
        self.assertEqual("full", self.find("#verdict").get_attribute("data-verdict"))
        self.assertIn("The script ran out of memory", self.text("#verdict"))
