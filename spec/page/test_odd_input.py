"""A job's page, with odd traces and in odd windows."""

import os

from browser import MIB, PageTest
from samples import PINNED


class OddInput(PageTest):
    def test_users_text_stays_text(self):
        attack = "</script><img src=x onerror=alert(1)><!--'/* viewer */%1"
        text = f'frame 1 "{attack}.py" 1 "\\x1b\\xff"\nstack 1 1\nbegin "{attack}"\n'
        text += f'a 1 {MIB} 0 tag="\\"{attack}" stack=1\nend\n'
        name = self.write(os.fsdecode(b"<img src=x>\xff.trace"), text)
        self.open("report", name)
        self.assertEqual([], self.texts("img"))
        self.assertEqual("<img src=x>\ufffd.trace", self.text("#title"))
        self.assertEqual(attack, self.rows("#scopes")[0][0])
        self.assertIn(f'"{attack}', self.text("#verdict"))

    def test_a_page_says_what_is_missing(self):
        for text, missing in [
            ("a 1 1 0\n", ["has no times", "no stacks or tags"]),
            ("device 0 no_events\nolder_block 1 1 0\n", ["has no events"]),
            ("p\n", ["no pool of any GPU had memory", "no request for a byte"]),
            ("begin s\na 1 1 0\nend\n", ["s1unknown"]),
        ]:
            self.open("report", self.write("t.trace", text))
            for words in missing:
                self.assertIn(words, self.text("#view"))

    def test_the_theme_follows_the_reader_and_can_be_changed(self):
        def prefer(scheme):
            features = [{"name": "prefers-color-scheme", "value": scheme}]
            self.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})

        def is_dark():
            return (
                self.find("body").value_of_css_property("background-color").startswith("rgba(20,")
            )

        prefer("dark")
        self.addCleanup(prefer, "light")
        self.open("report", self.write("pinned.trace", PINNED))
        self.assertTrue(is_dark())
        self.find("#theme").click()
        self.assertFalse(is_dark())
        self.assertIsNotNone(self.box_of("#chart canvas", "requested"))

    def test_d3_comes_with_its_licence(self):
        self.open("report", self.write("pinned.trace", PINNED))
        self.assertRegex(self.text("footer"), "(?s)Mike Bostock.*Redistribution and use")

    def test_control_characters_are_spelt_out(self):
        self.open("report", self.write("t.trace", 'a 1 1 0 tag="\\x1b\\xe2\\x80\\xaeab"\n'))
        self.assertIn(r"\x1b\xe2\x80\xaeab · 1 B", self.text("#flame"))
        self.assertIn(r"\x1b\xe2\x80\xaeab. The policy", self.text("#verdict"))

    def test_long_names_fit_a_narrow_window(self):
        name = "x" * 20_000
        text = f"device 1 name={name}\nbegin {name}\na 1 1 0 tag={name}\nend\n{PINNED}"
        metrics = {"width": 400, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        self.addCleanup(self.browser.execute_cdp_cmd, "Emulation.clearDeviceMetricsOverride", {})
        self.open("report", self.write("t.trace", text))
        self.assertGreater(self.find("#verdict td").rect["width"], 200)
        self.script("gpu.selectedIndex = 1; gpu.dispatchEvent(new Event('change'))")
        self.until(lambda: "Fits" in self.text("#view"))
        self.assertLessEqual(self.script("return document.documentElement.scrollWidth"), 400)
        self.assertLess(self.find("#verdict").rect["height"], 800)

    def test_a_deep_stack_keeps_both_its_ends(self):
        lines = [f"frame {i} f.py {i} call" for i in range(1, 12_001)]
        lines += ["stack 1 " + " ".join(map(str, range(1, 12_001))), "a 1 1 0 stack=1"]
        self.open("report", self.write("t.trace", "\n".join(lines)))
        bars = self.script(
            "return [...arguments[0].children].map((bar) => bar.textContent)",
            self.find("#flame-graph"),
        )
        ends = ["f.py:12000 in call · 1 B", "(11,800 more frames) · 1 B", "f.py:1 in call · 1 B"]
        self.assertEqual(ends, [bars[1], bars[101], bars[-1]])

    def test_holders_too_thin_to_draw_are_summed(self):
        lines = [f"a {i} 1024 0 tag=t{i}" for i in range(1024)] + [f"a 1024 {MIB} 0 tag=big"]
        self.open("report", self.write("t.trace", "\n".join(lines)))
        bars = ["all · 2.00 MiB", "big · 1.00 MiB", "(1,024 smaller holders) · 1.00 MiB"]
        self.assertEqual(bars, self.texts("#flame-graph button"))

    def test_an_axis_has_no_fraction_of_a_byte(self):
        self.open("report", self.write("t.trace", "device 0 unbounded\nadopt 1 2\n"))
        ticks = [tick for tick in self.texts("#chart .tick") if tick.endswith("B")]
        self.assertEqual(["0 B", "1 B", "2 B"], ticks)
