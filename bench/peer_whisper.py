"""Whisper's features by soundfile and the extractor of transformers, on PyTorch's DataLoader."""

import functools
import sys
from pathlib import Path
from typing import Any

import soundfile
import torch
from torchvision.datasets import DatasetFolder

import peer_torch
import workloads


def read(path: str) -> Any:
    return soundfile.read(path, dtype="float32")[0]


def load(workload: str, folder: Path, batches: bool = False) -> workloads.Arrays:
    sys.path.insert(0, f"{sys.prefix}/transformers")  # See requirements/transformers.txt.
    from transformers import WhisperFeatureExtractor

    extractor = functools.partial(WhisperFeatureExtractor(), sampling_rate=workloads.SAMPLE_RATE)

    def extract_one(sound: Any) -> Any:
        return extractor(sound)["input_features"][0]

    def extract_batch(samples: list[tuple[Any, int]]) -> tuple[Any, Any]:
        sounds, labels = zip(*samples, strict=True)
        return extractor(sounds, return_tensors="pt")["input_features"], torch.tensor(labels)

    dataset = DatasetFolder(folder, read, (".flac",), None if batches else extract_one)
    collate = extract_batch if batches else None
    for features, _ in peer_torch.endless(dataset, workload, collate_fn=collate):
        yield features.numpy()


if __name__ == "__main__":
    torch.set_num_threads(1)
    workloads.main(
        {
            "DataLoader": load,
            "DataLoader, extracting batches": functools.partial(load, batches=True),
        }
    )
