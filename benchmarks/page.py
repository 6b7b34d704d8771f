"""How large an input's page is, how soon it opens, and how fast it pans, in Chromium.

python -m benchmarks.page FILE [--runs N] [--pixel-ratio N]
"""

import argparse
import subprocess
import sys
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory

from playwright.sync_api import Page

from benchmarks.browser import find_chromium, open_chromium

WINDOW = {"width": 1400, "height": 860}
FRAMES = 120

# The second frame starts only when the first has been drawn.
SETTLED = """
    const frame = () => new Promise(requestAnimationFrame);
    const settled = async () => { await frame(); await frame(); return performance.now() };
"""
OPENED = f"() => {{ {SETTLED} return settled() }}"
TIMED = f"""async (action) => {{ {SETTLED}
    const began = await settled();
    const search = document.getElementById("search");
    if (action === "search") {{ search.value = "12"; search.dispatchEvent(new Event("input")) }}
    else document.querySelector(action).click();
    return await settled() - began;
}}"""
PANNED = f"""async (frames) => {{ {SETTLED}
    const canvas = document.querySelector("canvas");
    const times = [await settled()];
    for (let i = 0; i < frames; i++) {{
        const key = i % 2 ? "ArrowRight" : "ArrowLeft";
        const press = {{ key, shiftKey: true, bubbles: true }};
        canvas.dispatchEvent(new KeyboardEvent("keydown", press));
        await frame();
        times.push(performance.now());
    }}
    return times.slice(1).map((time, i) => time - times[i]);
}}"""


def measure(page: Page, path: Path) -> dict[str, float]:
    """Milliseconds, by the clock or of the tab's process. The pan is at the first level of zoom."""
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable")

    def processor_time() -> float:
        metrics = session.send("Performance.getMetrics")["metrics"]
        return next(1000 * m["value"] for m in metrics if m["name"] == "ProcessTime")

    page.goto(path.as_uri())
    figures = {"open": page.evaluate(OPENED), "open, CPU": processor_time()}
    page.click("#zoom-in")
    before = processor_time()
    frames = page.evaluate(PANNED, FRAMES)
    figures["pan, CPU per frame"] = (processor_time() - before) / FRAMES
    figures["pan, median frame"] = median(frames)
    figures["pan, 95th percentile"] = quantiles(frames, n=20)[-1]
    figures["select"] = page.evaluate(TIMED, "#offsets td button")
    figures["sort by size"] = page.evaluate(TIMED, "#offsets th:nth-child(3) button")
    figures["search"] = page.evaluate(TIMED, "search")
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--pixel-ratio", type=float, default=1)
    arguments = parser.parse_args()
    chromium = find_chromium() or sys.exit("There is no chromium on PATH.")
    with TemporaryDirectory() as folder:
        path = Path(folder) / "page.html"
        command = [sys.executable, "-m", "memplan", "analyze", arguments.file, "-o", str(path)]
        subprocess.run(command, check=True)
        runs = []
        with open_chromium(chromium) as browser:
            print(f"Chromium {browser.version}; median of {arguments.runs} runs")
            for _ in range(arguments.runs):
                page = browser.new_page(viewport=WINDOW, device_scale_factor=arguments.pixel_ratio)
                runs.append(measure(page, path))
                page.close()
        print(f"{'size':22}{path.stat().st_size / 1e6:8.1f} MB")
    for name in runs[0]:
        print(f"{name:22}{median(run[name] for run in runs):8.0f} ms")


if __name__ == "__main__":
    main()
