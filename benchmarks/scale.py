"""Time intake, tissue detection and the viewer as cohorts and slides grow. For Linux.

xvfb-run python benchmarks/scale.py
"""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from make_slide import write_slide
from processes import HCFT, measure

VIEW = """
import sys, time, napari
from pathlib import Path
from qtpy.QtTest import QTest
from napari_hcft.gui.docks import open_docks
bench = open_docks(napari.Viewer())
table, started = bench.viewer.window.dock_widgets["Study (HC-FT)"].table, time.perf_counter()
bench.open_study(Path(sys.argv[1]))
while not (bench.slide_id and table.shown):
    QTest.qWait(5)
bench.viewer.screenshot(flash=False)
print(f"{time.perf_counter() - started:.1f}")
bench.viewer.close()
"""


def time_cohort(folder: Path, count: int, width: int, height: int) -> None:
    (folder / "slides").mkdir(parents=True)
    write_slide(folder / "one.svs", width, height, mpp=0.25)
    for index in range(count):
        os.link(folder / "one.svs", folder / "slides" / f"s{index}.svs")
    (folder / "labels.csv").write_text("slide_id,label\n" + "".join(f"s{i},{i % 2}\n" for i in range(count)))
    made = measure(
        [*HCFT, "init", folder / "study", "--slides", folder / "slides", "--labels", folder / "labels.csv"]
    )
    shown = measure([sys.executable, "-c", VIEW, folder / "study"])
    print(
        f"{count:5} slides of {width} x {height}: init {made.seconds:.1f} s, {made.gigabytes:.2f} GB;",
        end=" ",
    )
    print(f"on screen in {shown.output.strip()} s, {shown.gigabytes:.2f} GB", flush=True)


if __name__ == "__main__":
    for size in ((500, 8192, 6144), (2000, 8192, 6144), (6, 100_000, 50_000), (6, 200_000, 100_000)):
        with TemporaryDirectory() as scratch:
            time_cohort(Path(scratch), *size)
