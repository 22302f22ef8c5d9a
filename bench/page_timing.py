"""How long headless Chromium takes over a report's page, by the page's own marks."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from selenium.webdriver.chrome.options import Options
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.chrome.webdriver import WebDriver

PATIENCE_SECONDS = 120

AWAIT_DRAWN = """
const [done] = arguments;
new PerformanceObserver((entries) => {
  for (const mark of entries.getEntriesByName("drawn")) done(mark.startTime);
}).observe({ type: "mark", buffered: true });
"""

MOVE_TO_MOMENT = """
const [event, done] = arguments;
new PerformanceObserver((entries, observer) => {
  for (const measure of entries.getEntriesByName("moment")) {
    observer.disconnect();
    done(measure.duration);
  }
}).observe({ type: "measure" });
const input = document.getElementById("moment");
input.value = event;
input.dispatchEvent(new Event("change", { bubbles: true }));
"""


@contextmanager
def new_browser() -> Iterator[WebDriver]:
    driver = shutil.which("chromedriver")
    if not driver:
        raise FileNotFoundError("needs chromedriver: install chromium and chromium-driver")
    options = Options()
    options.arguments.extend(
        ["--headless=new", "--window-size=1400,1000", "--disable-dev-shm-usage"]
    )
    if os.geteuid() == 0:
        options.arguments.append("--no-sandbox")  # As root it does not start otherwise.
    browser = WebDriver(service=Service(driver), options=options)
    try:
        browser.set_script_timeout(PATIENCE_SECONDS)
        yield browser
    finally:
        browser.quit()


def time_page(page: Path, moments: list[int]) -> tuple[float, list[float]]:
    """Seconds to the first paint in a browser that has cached nothing, and for each move."""
    with new_browser() as browser:

        def seconds(script: str, *arguments: int) -> float:
            return float(browser.execute_async_script(script, *arguments)) / 1000

        browser.get(page.resolve().as_uri())
        return seconds(AWAIT_DRAWN), [seconds(MOVE_TO_MOMENT, event) for event in moments]
