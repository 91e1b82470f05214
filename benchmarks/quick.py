"""Time a quick round and a full one, from the command, on synthetic slides at the paper's patch size.

python benchmarks/quick.py [--slides 8] [--side 8192]
"""

import argparse
import os
from pathlib import Path
from tempfile import TemporaryDirectory

from make_slide import write_slide
from processes import HCFT, measure

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slides", type=int, default=8)
    parser.add_argument("--side", type=int, default=8192)
    args = parser.parse_args()
    with TemporaryDirectory() as name:
        scratch, study = Path(name), Path(name) / "study"
        write_slide(scratch / "one", args.side, args.side)
        for index in range(args.slides):
            os.link(scratch / "one", scratch / f"s{index}.svs")
        rows = "".join(f"s{i},{i % 2},{'val' if i < 2 else 'train'}\n" for i in range(args.slides))
        (scratch / "labels.csv").write_text(f"slide_id,label,split\n{rows}")
        measure([*HCFT, "init", study, "--slides", scratch, "--labels", scratch / "labels.csv"])
        measure([*HCFT, "run", study, "--rounds", 0])
        quick = measure([*HCFT, "run", study, "--quick"]).seconds
        full = measure([*HCFT, "run", study, "--rounds", 1, "--redo-from", 1]).seconds
        print(f"Quick {quick:.1f} s, full {full:.1f} s: {full / quick:.0f} times as long")
