"""Speed, as ratios to baselines taken in the same run. Use a quiet machine.

python benchmarks/speed.py tree FOLDER    ingest, re-ingest and search; needs Linux and ripgrep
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
from contextlib import suppress
from pathlib import Path
from statistics import median, quantiles

from common import PlainBm25, print_table, scratch_vault, text_chunks

from icecli import Vault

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
    return [name, taken, baseline, base, f"{taken / base:.3g}"]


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


def run_for_memory(arguments: list) -> int:
    """Runs a command. Returns the most resident memory that it and its children held together, in bytes."""
    peak = 0
    with subprocess.Popen(list(map(str, arguments)), stdout=subprocess.DEVNULL, stdin=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(OSError):  # One of them has just ended.
                peak = max(peak, resident_bytes(process.pid))
            time.sleep(0.05)
    if process.returncode:
        sys.exit(f"{arguments} failed.")
    return peak


def resident_bytes(pid: int) -> int:
    own = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * resource.getpagesize()
    children = [child for task in Path(f"/proc/{pid}/task").glob("*/children") for child in task.read_text().split()]
    return own + sum(resident_bytes(int(child)) for child in children)


def run_tree(root: Path, vault: Vault, skipped: list[str], vectors: int) -> None:
    stat_walk(root)
    ingest = [*ICE, "--vault", vault.path, "ingest", root, "--no-ignore", "--embed", "none"]
    rows, sizes = [], []
    if "ingest" not in skipped:
        command("rg", "-c", "--no-ignore", "scheduler", root)()  # Both then read from memory.
        plain, text_bytes = plain_fts(root)
        started = time.perf_counter()
        peak = run_for_memory(ingest)
        rows.append(row("Ingest", time.perf_counter() - started, "plain FTS5", plain))
        sizes = [f"Text {text_bytes / 1e6:.0f} MB", f"memory of all processes {peak / 1e6:.0f} MB"]
    sizes.append(f"index {vault.status().index_bytes / 1e6:.0f} MB")
    if "again" not in skipped:
        rows.append(row("Ingest again", seconds(command(*ingest), 5), "stat walk", seconds(lambda: stat_walk(root), 5)))
    if "embed" not in skipped:
        vault.ingest(root)
    rows += search_rows(vault, root, "")
    cited = dict.fromkeys(item.id for item in vault.context(QUERIES[0]).items)
    if vectors:
        fill_with_vectors(vault, vectors)
        rows += search_rows(vault, root, f", {vectors:,} vectors")
    print_table(["Work", "Seconds", "Baseline", "Seconds", "Ratio"], rows)
    print(", ".join(sizes))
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
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the vault in FOLDER/vault, for kconfig.py")
    parser.add_argument("--skip", nargs="+", default=[], choices=("ingest", "again", "embed"))
    options = parser.parse_args()
    if options.keep and options.vectors:
        parser.error("--vectors spoils the vault, so it cannot be kept")
    if ("ingest" in options.skip) != bool(options.keep and (options.keep / "vault").exists()):
        parser.error("--skip ingest goes with a vault that was kept before, and such a vault needs it")
    if options.what == "tree":
        with scratch_vault(options.keep) as vault:
            run_tree(options.path.resolve(), vault, options.skip, options.vectors)
    else:
        run_watch(options.path)


if __name__ == "__main__":
    main()
