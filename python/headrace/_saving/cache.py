"""A dataset that is saved when it is first needed, and read from then on."""

import base64
import dataclasses
import json
import logging
import os

from headrace import _core
from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument
from headrace._base.paths import is_url, redact
from headrace._code.user_code import CachedCode, UserCode
from headrace._datasets import sources
from headrace._datasets.dataset import Dataset, Json
from headrace._datasets.mix import of_inputs
from headrace._datasets.saving import SHARD_BYTES
from headrace._datasets.settling import Settling
from headrace._formats import saved
from headrace._formats.arrow import arrow
from headrace._saving.key import Key, Stamps, datasets_in, digest
from headrace._saving.save import MARK, OtherPipeline, Saver, check_request, without_marks
from headrace._saving.watch import Watch
from headrace._storage.litter import CACHE_ENDING

# A stage that is in neither of these is taken to be random.
PICKING_STAGES = frozenset({"take", "skip", "shard", "split", "repeat", "batch"})
OTHER_FIXED_STAGES = frozenset(
    {"map", "filter", "flat_map", "skip_errors", "bucket", "pack", "parse_example", "restore"}
    | {"decode", "resize", "center_crop", "normalize", "tokenize", "batch_by_size", "drop"}
    | {"decode_mask", "pad_image", "to_channels_first", "decode_audio", "log_mel", "decode_video"}
)
_ARROW_CONSTANTS = 3
_MIX_IN_LANES = "cache: a mix() in lanes draws anew in each epoch; cache each of its datasets"

_log = logging.getLogger("headrace")


def cache(dataset: Dataset, folder: object) -> Dataset:
    path = check_request("cache", dataset, folder)
    for each in datasets_in(dataset):
        _check_fixed(each)
    # These cost nothing to do again, and a loader treats its last batch stage specially.
    stages = [*dataset._stages]
    while stages and (
        "repeat" in stages[-1] or "collate" not in stages[-1].get("batch", ["collate"])
    ):
        stages.pop()
    return dataclasses.replace(
        dataset,
        _source={"cached": {}},
        _constants=(None,) * _ARROW_CONSTANTS,
        _functions=(UserCode("cache", None),),
        _stages=(MARK,) * stages.count(MARK) + dataset._stages[len(stages) :],
        _inputs=(),
        _files=None,
        _settle=_Cached(without_marks(dataclasses.replace(dataset, _stages=(*stages,))), path),
    )


def _check_fixed(dataset: Dataset) -> None:
    if "by" in dataset._source.get("mix", ()):
        raise InvalidArgument(_MIX_IN_LANES)
    if dataset._source.get("mix", {}).get("changes_at"):
        raise InvalidArgument("cache: a mix()'s schedule could be lost; cache each of its datasets")
    stages = [next(iter(stage.get("image", stage).items())) for stage in dataset._stages]
    names = [name for name, settings in stages if _is_random(name, settings)]
    names += [function.kind for function in dataset._functions if function.kind == "random_map"]
    for name in names:
        raise InvalidArgument(
            f"cache: {name}() is random, and a cache would give the same draws in every epoch; put "
            f"cache() before {name}(), or use save() to keep one draw"
        )


def _is_random(name: str, settings: Json) -> bool:
    if name in ("decode_audio", "decode_video"):
        return "random_start" in settings
    if name in ("random_grayscale", "solarize"):
        return bool(0 < settings["probability"] < 1)
    return name not in PICKING_STAGES | OTHER_FIXED_STAGES


@dataclasses.dataclass(frozen=True)
class _Cached:
    """Settles the source of a dataset that `cache` began."""

    computed: Dataset
    folder: str

    def __call__(self, dataset: Dataset, settling: Settling) -> Dataset:
        computed = self.computed._settled(Settling(cache=settling.cache, workers=settling.workers))
        _check_versions(computed)
        for each in datasets_in(computed):
            if "mix" in each._source and not _is_indexed(dataclasses.replace(each, _stages=())):
                raise InvalidArgument(_MIX_IN_LANES)
        skips = _has_gaps(computed)
        functions = (
            CachedCode(**vars(f), may_be_skipped=skips)
            if f.may_draw or f.kind == "decode_video"
            else f
            for f in computed._functions
        )
        checked = dataclasses.replace(computed, _functions=(*functions,))
        stored = arrow(self._entry(Saver("cache", checked, settling.workers, 0, None)))

        numbering = _numbers(computed) if _is_indexed(computed) else sources.range(len(stored))
        renumbers = bool(numbering._inputs) or any("take" not in s for s in numbering._stages)
        both = of_inputs("cached", [(stored, {}), (numbering, {})], {"renumbers": renumbers})
        source = both._source | {
            "length": len(dataclasses.replace(numbering, _stages=())),
            "stages_before": computed._source.get("stages_before", 0) + len(computed._stages),
        }
        assert (len(stored._constants), len(stored._functions)) == (_ARROW_CONSTANTS, 1)
        return dataclasses.replace(
            dataset,
            _source=source,
            _constants=stored._constants + dataset._constants[_ARROW_CONSTANTS:],
            _functions=stored._functions + dataset._functions[1:],
            _inputs=both._inputs,
            _settle=None,
            _watch=Watch(computed),
            _original=_only_picking(computed) if _is_indexed(computed) else None,
        )

    def _entry(self, saver: Saver) -> str:
        """The finished subfolder for the pipeline as it is now."""
        name = saver.key.digest
        files: Stamps = {}
        while True:
            if not os.path.exists(path := os.path.join(self.folder, name + CACHE_ENDING)):
                self._explain(saver.key, files)
            try:
                saver.save_to(path, check.byte_count("shard_bytes", SHARD_BYTES))
            except OtherPipeline as error:
                name = digest([name, files := error.changed_files])
            else:
                return path

    def _explain(self, key: Key, changed: Stamps) -> None:
        """Earlier entries are never deleted, since another job may be reading them."""
        names = os.listdir(self.folder) if os.path.isdir(self.folder) else []
        folders = (os.path.join(self.folder, name) for name in names if name.endswith(CACHE_ENDING))
        others = [
            each["key"] for each in map(saved.read_manifest, folders) if each and each["rows"]
        ]
        if others:
            differences = sorted(map(key.differences, others), key=len)
            _log.warning(
                "headrace: computing a new cache in %s, as the closest one there differs in %s; "
                "the %d other subfolders stay until you delete them",
                self.folder,
                ", and ".join(differences[0]) or ", ".join(sorted(changed)[:3]),
                len(others),
            )


def _check_versions(dataset: Dataset) -> None:
    for each in datasets_in(dataset):
        for version in each._source.get("versions", ()):
            if is_url(url := os.fsdecode(base64.b64decode(version["path"]))) and not version["tag"]:
                raise InvalidArgument(
                    f"cache: the server of {redact(url)} tells no version or time of change, so a "
                    "cache could be stale; use save()"
                )


def _is_indexed(dataset: Dataset) -> bool:
    """And has a sample at every index."""
    has_lanes = _core.count_lanes(json.dumps({"pipeline": dataset._pipeline})) > 0
    return not has_lanes and not _has_gaps(dataset)


def _has_gaps(dataset: Dataset) -> bool:
    return any("skip_errors" in stage for each in datasets_in(dataset) for stage in each._stages)


def _numbers(dataset: Dataset) -> Dataset:
    """A pipeline of mere numbers, whose samples have the keys of those of an indexed dataset."""
    if "cached" in dataset._source:
        start = dataset._inputs[1]
    elif mix := dataset._source.get("mix"):
        pairs = zip(dataset._inputs, mix["inputs"], strict=True)
        start = of_inputs("mix", [(_numbers(each), own) for each, own in pairs], mix)
    elif dataset._inputs:
        start = of_inputs("concatenate", [(_numbers(each), {}) for each in dataset._inputs], {})
    else:
        start = sources.range(dataset._source["length"])
    picking = (_bare(stage) for stage in dataset._stages if stage.keys() & PICKING_STAGES)
    return dataclasses.replace(start, _stages=(*start._stages, *picking))


def _only_picking(dataset: Dataset) -> Dataset:
    """Without the stages that just change values. A batch stage may need those before it."""
    if any("batch" in stage for stage in dataset._stages):
        return dataset
    picking = tuple(stage for stage in dataset._stages if stage.keys() & PICKING_STAGES)
    kind, settings = next(iter(dataset._source.items()))
    if kind in ("mix", "concatenate"):
        pairs = zip(dataset._inputs, settings["inputs"], strict=True)
        dataset = of_inputs(kind, [(_only_picking(each), own) for each, own in pairs], settings)
    return dataclasses.replace(dataset, _stages=picking)


def _bare(stage: Json) -> Json:
    if "batch" not in stage:
        return stage
    remainder = "DROP" if stage["batch"]["remainder"] == "DROP" else "KEEP"
    return {"batch": {"size": stage["batch"]["size"], "remainder": remainder}}
