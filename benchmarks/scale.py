"""How time and memory grow with the data, each case in a fresh process.

python benchmarks/scale.py
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import start_ray
from readers import ROWS_A_FILE, write_rows

LISTED = 10_000_000


def measure(case, folder, executor):
    if executor == "ray":
        start_ray()
    began = time.perf_counter()
    from raypipe import fn, pipeline_def

    @pipeline_def(batch_size=1024, executor=executor)
    def graph():
        if case == "list":
            return fn.readers.file(file_list=folder / "list.txt", random_shuffle=True)
        rows = fn.readers.parquet(folder, random_shuffle=True, window_bytes=32 << 20)
        return rows if case == "write" else list(rows.values())

    if case == "list":
        graph().run()
    elif case == "write":
        with tempfile.TemporaryDirectory() as output:
            graph().write_parquet(output, progress=False)
    else:
        for _ in graph().iterator(num_epochs=1):
            pass
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) >> 10
    print(f"{time.perf_counter() - began:.1f} s, at most {peak:,} MB in this process")


def run(title, *arguments):
    print(title, end=": ", flush=True)
    subprocess.run([sys.executable, __file__, *map(str, arguments)], check=True)


if __name__ == "__main__" and sys.argv[1:]:
    measure(sys.argv[1], Path(sys.argv[2]), sys.argv[3])
elif __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        os.environ["RAYPIPE_CACHE"] = str(root / ".cache")
        for files in 4, 40:
            (folder := root / str(files)).mkdir()
            write_rows(folder, files)
            for case in "read", "write":
                run(f"{case} {files * ROWS_A_FILE:,} shuffled rows", case, folder, "local")
        names = [f"train/n{number:08}/photo_{number:08}.jpg" for number in range(1000)]
        for name in names:
            (root / name).parent.mkdir(parents=True)
            (root / name).write_bytes(bytes(1000))
        lines = "".join(f"{name} {label}\n" for label, name in enumerate(names))
        (root / "list.txt").write_text(lines * (LISTED // len(names)))
        for executor in "local", "ray":
            run(f"first batch of a list of {LISTED:,} files, {executor}", "list", root, executor)
