"""Tables as blocks of columns: Parquet, Arrow, CSV and arrays, each beside its best peer.

The peers are the tests' own pyarrow, datasets and PyTorch, so they run in this process.
"""

import functools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import headrace as hr
import usage

_TABLE_ROWS = 2**19
_GROUP_ROWS = 2**16
_TABLE_BATCH = 4096
_DOCUMENTS = 50_000
_TOKENS = 512
_DOCUMENT_BATCH = 32

Epoch = Callable[[], Iterable[object]]


def report(folder: Path, rounds: int, seconds: float) -> None:
    print("\n| Workload | Rows a CPU second | Peer | Its rows a CPU second | Ratio |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        for title, dataset, rows, peers in _workloads(Path(scratch)):
            with hr.Loader(dataset) as loader:
                epochs = {"ours": loader.__iter__, **peers}
                found = [
                    {n: _rate(e, rows, seconds) for n, e in epochs.items()} for _ in range(rounds)
                ]
            rates = {name: statistics.median(each[name] for each in found) for name in epochs}
            ours, best = rates["ours"], max(peers, key=rates.__getitem__)
            peer = rates[best]
            print(f"| {title} | {ours:,.0f} | {best} | {peer:,.0f} | {ours / peer:.2f}x |")
        _report_growth(Path(scratch))


def _rate(epoch: Epoch, rows: int, seconds: float) -> float:
    """Over whole epochs, after a first batch. It counts the CPU time of all processes."""
    next(iter(epoch()))
    start, cpu, epochs = time.monotonic(), usage.family_cpu_seconds(), 0
    while not epochs or time.monotonic() < start + seconds:
        for _ in epoch():
            pass
        epochs += 1
    return epochs * rows / (usage.family_cpu_seconds() - cpu)


def _table(rows: int) -> Any:
    """As in a click log: 14 floats and 26 categories."""
    rng = np.random.default_rng(0)
    floats = {f"d{i}": rng.random(rows, "float32") for i in range(14)}
    return pa.table(floats | {f"c{i}": rng.integers(0, 1000, rows) for i in range(26)})


def _write_parquet(path: Path, rows: int) -> Path:
    group = _table(_GROUP_ROWS)
    with pq.ParquetWriter(path, group.schema) as writer:
        for _ in range(rows // _GROUP_ROWS):
            writer.write_table(group)
    return path


def _save_documents(folder: Path, count: int) -> Path:
    import datasets

    datasets.disable_progress_bars()
    tokens = np.random.default_rng(0).integers(0, 50_000, count * _TOKENS, np.int32)
    ids = pa.ListArray.from_arrays(np.arange(count + 1) * _TOKENS, tokens)
    datasets.Dataset(pa.table({"input_ids": ids, "label": np.arange(count)})).save_to_disk(folder)
    return folder


def _workloads(folder: Path) -> Iterator[tuple[str, hr.Dataset, int, Mapping[str, Epoch]]]:
    path = _write_parquet(folder / "table.parquet", _TABLE_ROWS)
    rows = hr.parquet(path)
    in_order = {"pyarrow's `iter_batches`": functools.partial(_iter_batches, path)}
    yield "Parquet, in order", rows.batch(_TABLE_BATCH), _TABLE_ROWS, in_order
    taking = {"pyarrow's `take` on each row group": functools.partial(_take_in_groups, path)}
    yield "Parquet, shuffled", rows.shuffle().batch(_TABLE_BATCH), _TABLE_ROWS, taking

    saved = _save_documents(folder / "saved", _DOCUMENTS)
    shuffled = hr.arrow(saved).shuffle().batch(_DOCUMENT_BATCH)
    yield "Hugging Face Arrow, shuffled", shuffled, _DOCUMENTS, _data_loaders(saved)

    table = _table(_TABLE_ROWS // 4)
    arrays = {name: table[name].to_numpy() for name in table.column_names}
    batches = hr.from_arrays(arrays).shuffle().batch(_TABLE_BATCH)
    indexing = {"NumPy's `take`": functools.partial(_take_from_arrays, arrays)}
    yield "`from_arrays`, shuffled", batches, len(table), indexing

    pyarrow.csv.write_csv(table, text := folder / "table.csv")
    types = {name: array.dtype.type for name, array in arrays.items()}
    parsing = {"pyarrow's `open_csv`": functools.partial(_open_csv, text, table.schema)}
    yield "CSV, in order", hr.csv(text, types=types).batch(_TABLE_BATCH), len(table), parsing


def _arrays(batch: Any) -> list[Any]:
    return [column.to_numpy() for column in batch.columns]


def _iter_batches(path: Path) -> Iterator[object]:
    return map(_arrays, pq.ParquetFile(path).iter_batches(_TABLE_BATCH, use_threads=False))


def _take_in_groups(path: Path) -> Iterator[object]:
    file, rng = pq.ParquetFile(path), np.random.default_rng()
    for number in rng.permutation(file.num_row_groups):
        group = file.read_row_group(number, use_threads=False)
        yield from map(_arrays, group.take(rng.permutation(len(group))).to_batches(_TABLE_BATCH))


def _take_from_arrays(arrays: dict[str, Any]) -> Iterator[object]:
    order = np.random.default_rng().permutation(len(arrays["d0"]))
    for picked in order.reshape(-1, _TABLE_BATCH):
        yield {name: array.take(picked) for name, array in arrays.items()}


def _open_csv(path: Path, schema: Any) -> Iterator[object]:
    reading = pyarrow.csv.ReadOptions(use_threads=False)
    converting = pyarrow.csv.ConvertOptions(column_types=schema)
    return map(_arrays, pyarrow.csv.open_csv(path, reading, convert_options=converting))


def _data_loaders(saved: Path) -> dict[str, Epoch]:
    """Without workers, which only add CPU time. A batch sampler fetches a whole batch at once."""
    import datasets
    from torch.utils import data

    rows = datasets.load_from_disk(saved).with_format("torch")
    sampler = data.BatchSampler(data.RandomSampler(rows), _DOCUMENT_BATCH, drop_last=False)
    plain = data.DataLoader(rows, _DOCUMENT_BATCH, shuffle=True)
    batched = data.DataLoader(rows.with_format("numpy"), None, sampler=sampler)
    return {
        "`datasets` under DataLoader": plain.__iter__,
        "`datasets` under DataLoader, with a batch sampler": batched.__iter__,
    }


def _report_growth(folder: Path) -> None:
    """A first epoch, with the making of the source. Mapped files are not counted as memory."""
    print("\n| Shuffled | Rows | CPU seconds of a first epoch | Most MB of memory |")
    print("|---|---|---|---|")
    for factor in 1, 10:
        path = _write_parquet(folder / f"{factor}.parquet", factor * _TABLE_ROWS * 2)
        _report_epoch("Parquet", functools.partial(hr.parquet, path), _TABLE_BATCH)
        path.unlink()
    for factor in 1, 10:
        saved = _save_documents(folder / f"saved{factor}", factor * _DOCUMENTS)
        _report_epoch("Arrow", functools.partial(hr.arrow, saved), _DOCUMENT_BATCH)


def _report_epoch(title: str, source: Callable[[], hr.Dataset], size: int) -> None:
    pa.default_memory_pool().release_unused()
    cpu, before, most = usage.family_cpu_seconds(), usage.family_megabytes("Pss_Anon"), 0.0
    rows = source()
    with hr.Loader(rows.shuffle().batch(size)) as loader:
        spacing = len(loader) // 4
        for step, _ in enumerate(loader):
            if step % spacing == spacing // 2:
                most = max(most, usage.family_megabytes("Pss_Anon") - before)
        spent = usage.family_cpu_seconds() - cpu
    print(f"| {title} | {len(rows):,} | {spent:.2f} | {most:.0f} |")
