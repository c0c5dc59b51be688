"""Benchmarks on a scratch PostgreSQL. It needs what `make test-all` needs.

python benchmarks/shared_store.py run benchmarks/code_recall.py ...   any other benchmark, on PostgreSQL
python benchmarks/shared_store.py scale LINUX                         size and latency, then with ten times the chunks
"""

import os
import subprocess
import sys
from pathlib import Path
from statistics import median, quantiles

import psycopg
from common import print_table, scratch_vault
from speed import QUERIES, seconds

from icecli.index.postgres_setup import search_index, set_up_for_application

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from postgres import running_server

FOLDERS = ("fs", "net", "kernel", "mm", "block", "init", "include/linux", "lib", "security", "crypto")
SEARCHED = ("files_words", "chunks_words", "chunks_vectors")
SCOPE, STEP = "tenant, user_id", 10**7
# A sum of two random vectors: each is different, and they are quick to make.
VECTORS = f"""
CREATE TEMP TABLE IF NOT EXISTS pool AS SELECT n, array(SELECT round(random() * 120 - 60 + 0 * n)
    FROM generate_series(1, 384))::halfvec AS v FROM generate_series(0, 2011) AS n;
INSERT INTO chunks_vectors SELECT id, a.v + b.v, {SCOPE} FROM chunks JOIN pool a ON a.n = id % 1009
    JOIN pool b ON b.n = 1009 + id % 1003 WHERE id >= (SELECT coalesce(max(id), 0) + 1 FROM chunks_vectors)"""
COPIES = {
    "files": f"id + n * {STEP}, source, 'copy' || n || '/' || path, stem, role, stamp, digest, skipped, chunks",
    "texts": f"id + n * {STEP}, text",
    "chunks": f"id + n * {STEP}, file + n * {STEP}, start_line, end_line, card",
    **dict.fromkeys(("files_words", "chunks_words"), f"id + n * {STEP}, terms, length"),
}


def load(admin, statements: list[str]) -> None:
    """In bulk, with the search indexes built afterwards."""
    drops = [f"DROP INDEX {table}_search" for table in SEARCHED]
    count = f"INSERT INTO sizes SELECT 'chunks_vectors', count(*), {SCOPE} FROM chunks_vectors GROUP BY {SCOPE}"
    recount = ["DELETE FROM sizes WHERE name = 'chunks_vectors'", count]
    for statement in (*drops, *statements, VECTORS, *recount, *map(search_index, SEARCHED), "VACUUM ANALYZE"):
        admin.execute(statement)


def measure(admin, vault) -> list:
    for query in QUERIES:
        vault.search(query)
    times = [1000 * seconds(lambda query=query: vault.search(query), 3) for query in QUERIES]
    (size,) = admin.execute("SELECT pg_database_size(current_database())").fetchone()
    p95 = quantiles(times, n=20, method="inclusive")[-1]
    return [f"{vault.status().chunks:,}", round(size / 1e6), round(median(times)), round(p95)]


def scale(admin_url: str, linux: Path) -> None:
    with psycopg.connect(admin_url, autocommit=True) as admin, scratch_vault() as vault:
        admin.execute("SET search_path = ice, public")
        for folder in FOLDERS:
            if vault.status().chunks < 100_000:
                vault.ingest(linux / folder, embed="none", ignore=False)
        (vault.path / "local/sources.json").unlink()  # As another machine, it reads the text from the database.
        vault.remember("Claim the encoder."), vault.search("encoder")
        load(admin, [])
        rows = [measure(admin, vault)]
        copies = [
            f"INSERT INTO {t} SELECT {c}, {SCOPE} FROM {t}, generate_series(1, 9) AS n" for t, c in COPIES.items()
        ]
        load(admin, [*copies, "UPDATE sizes SET size = size * 10 WHERE name ~ '^(files|chunks)_words'"])
        rows.append(measure(admin, vault))
    print_table(["Chunks", "MB", "Median ms", "p95 ms"], rows)


def main() -> None:
    if len(sys.argv) < 3 or sys.argv[1] not in ("run", "scale"):
        sys.exit(__doc__)
    settings = ("shared_buffers=4GB", "maintenance_work_mem=2GB", "work_mem=64MB", "max_wal_size=8GB")
    with running_server(*settings) as url:
        os.environ["ICE_DATABASE_URL"] = set_up_for_application(f"{url}/postgres", "ice", print)
        if sys.argv[1] == "run":
            subprocess.run([sys.executable, *sys.argv[2:]], check=True)
        else:
            scale(f"{url}/postgres", Path(sys.argv[2]))


if __name__ == "__main__":
    main()
