"""The workloads on Headrace."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import headrace as hr
import servers
import workloads


def in_process(workload: str, folder: Path, service: str | None = None) -> Iterator[Any]:
    if workload != "images":
        rows = hr.from_arrays(workloads.ready_row(workload)[None]).repeat()
        with hr.Loader(rows, service=service) as loader:
            yield from loader
        return
    images = hr.image_folder(folder).shuffle().repeat().decode_image("image")
    images = images.random_resized_crop("image", workloads.CROP).random_flip("image")
    with hr.Loader(images.batch(workloads.BATCH_SIZE), service=service) as loader:
        for batch in loader:
            yield batch["image"]


def through_service(workload: str, folder: Path) -> Iterator[Any]:
    with servers.pool(1) as (address, _):
        yield from in_process(workload, folder, address)


def over_grpc(workload: str, folder: Path) -> Iterator[Any]:
    os.environ["HEADRACE_TRANSPORT"] = "grpc"
    return through_service(workload, folder)


if __name__ == "__main__":
    workloads.main({"headrace": in_process, "service": through_service, "grpc": over_grpc})
