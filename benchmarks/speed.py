"""Speed, as ratios to baselines taken in the same run. Use a quiet machine.

python benchmarks/speed.py tree FOLDER    ingest, re-ingest, search and cold start; needs ripgrep
python benchmarks/speed.py watch FOLDER   from saving a file to finding it, in a copy of FOLDER; needs Linux
"""

import argparse
import os
import random
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median, quantiles

from common import PlainBm25, print_table, scratch_vault, text_chunks

ICE = [str(Path(sys.executable).with_name("ice"))]
QUERIES = (Path(__file__).parent / "data" / "queries.txt").read_text().replace("\\n", "\0").splitlines()
QUERIES = [query.replace("\0", "\n") for query in QUERIES]


def seconds(work, times: int = 1) -> float:
    taken = []
    for _ in range(times):
        started = time.perf_counter()
        work()
        taken.append(time.perf_counter() - started)
    return median(taken)


def command(*arguments):
    return lambda: subprocess.run(list(map(str, arguments)), stdout=subprocess.DEVNULL, stdin=subprocess.DEVNULL)


def stat_walk(root: Path) -> None:
    for folder, _, names in os.walk(root):
        for name in names:
            os.lstat(f"{folder}/{name}")


def plain_fts(root: Path) -> tuple[float, int]:
    sizes = []

    def texts():
        for _, text in text_chunks(root):
            sizes.append(len(text))
            yield text

    with tempfile.TemporaryDirectory() as folder:
        return seconds(lambda: PlainBm25(texts(), f"{folder}/plain.db")), sum(sizes)


def row(name: str, taken: float, baseline: str, base: float) -> list:
    return [name, taken, baseline, base, f"{taken / base:.2f}"]


def search_rows(vault, root: Path, label: str) -> list[list]:
    grep = seconds(command("rg", "-l", "--no-ignore", "-i", "scheduler", root), 5)
    for query in QUERIES:
        vault.search(query)
    times = [seconds(lambda query=query: vault.search(query), 5) for query in QUERIES]
    return [row(f"Warm search, p95{label}", quantiles(times, n=20, method="inclusive")[-1], "rg -l", grep)]


def fill_with_vectors(vault, total: int) -> None:
    """Random vectors under real and made-up chunk ids: a scan costs the same whatever they hold."""
    index = vault._store.index
    vault.search("load the encoder")
    for start in range(1, total, 10_000):
        with index.writing():
            ids = range(start, start + 10_000)
            index._db.many("INSERT OR IGNORE INTO chunks VALUES (?, 0, 1, 1, '')", [(id_,) for id_ in ids])
            index.files.vectors.add([(id_, os.urandom(384)) for id_ in ids])


def run_tree(root: Path, vectors: int) -> None:
    stat_walk(root)
    plain, text_bytes = plain_fts(root)
    with scratch_vault() as vault:
        ice = [*ICE, "--vault", vault.path]
        ingest = command(*ice, "ingest", root, "--no-ignore", "--embed", "none")
        rows = [row("Ingest", seconds(ingest), "plain FTS5", plain)]
        peak, size = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, vault.status().index_bytes
        rows.append(row("Ingest again", seconds(ingest, 5), "stat walk", seconds(lambda: stat_walk(root), 5)))
        vault.ingest(root)
        rows += search_rows(vault, root, "")
        typer = seconds(command(sys.executable, "-c", "import typer"), 9)
        for depth in ("fast", "auto"):
            cold = seconds(command(*ice, "context", QUERIES[0], "--depth", depth), 9)
            rows.append(row(f"Cold context, {depth}", cold, "import typer", typer))
        cited = dict.fromkeys(item.id for item in vault.context(QUERIES[0]).items)
        if vectors:
            fill_with_vectors(vault, vectors)
            rows += search_rows(vault, root, f", {vectors:,} vectors")
    print_table(["Work", "Seconds", "Baseline", "Seconds", "Ratio"], rows)
    print(f"Text {text_bytes / 1e6:.0f} MB, index {size / 1e6:.0f} MB, largest process {peak / 1e3:.0f} MB")
    print(f"{QUERIES[0]} -> {', '.join(list(cited)[:8])}")


def processor_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def save_and_find(vault, root: Path) -> None:
    word = "zq" + "".join(random.choices("bcdfghjk", k=12))
    (root / f"{word}.txt").write_text(f"{word}\n")
    while not vault.search(word, depth="fast"):
        time.sleep(0.02)


def run_watch(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch, scratch_vault() as vault:
        root = shutil.copytree(folder, Path(scratch, "copy"))
        vault.ingest(root, embed="none")
        rescan = seconds(command(*ICE, "--vault", vault.path, "ingest", "--embed", "none"), 5)
        with subprocess.Popen([*ICE, "--vault", vault.path, "watch"], stderr=subprocess.DEVNULL) as watcher:
            try:
                save_and_find(vault, root)
                found = seconds(lambda: save_and_find(vault, root), 9)
                time.sleep(5)
                before = processor_seconds(watcher.pid)
                time.sleep(30)
                idle = processor_seconds(watcher.pid) - before
            finally:
                watcher.terminate()
    print_table(["Work", "Seconds", "Baseline", "Seconds", "Ratio"], [row("Save to hit", found, "ice ingest", rescan)])
    print(f"Idle for 30 seconds, the watcher used {idle:.2f} seconds of a processor.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=("tree", "watch"))
    parser.add_argument("path", type=Path)
    parser.add_argument("--vectors", type=int, default=0, help="also search with this many vectors")
    options = parser.parse_args()
    if options.what == "tree":
        run_tree(options.path, options.vectors)
    else:
        run_watch(options.path)


if __name__ == "__main__":
    main()
