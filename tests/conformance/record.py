"""Records the digests that the fixtures lack. It never changes one that is there."""

import json
import logging
import shutil
import tempfile
import warnings
from pathlib import Path

from conformance import digests, random_pipelines
from conformance.case_types import with_variants
from conformance.cases import CASES


def main():
    warnings.simplefilter("ignore")
    logging.disable()  # Every skipped sample is logged.
    with tempfile.TemporaryDirectory() as root:
        recorded = digests.load(digests.CASES_FILE)
        for case, variant in with_variants(CASES):
            if (key := f"{case.id}:{variant}") not in recorded:
                dataset = case.build(variant, Path(tempfile.mkdtemp(dir=root)))
                recorded[key] = digests.digest(digests.two_epochs(dataset))
                print("recorded", key)
        save(digests.CASES_FILE, dict(sorted(recorded.items())))

        folder = random_pipelines.write_files(Path(root, "first"))
        elsewhere = random_pipelines.write_files(Path(root, "second"))
        shutil.rmtree(elsewhere / "parquet")  # These files' bytes depend on pyarrow's version.
        recorded = digests.load(digests.RANDOM_FILE)
        for seed in random_pipelines.SEEDS:
            if str(seed) not in recorded:
                recorded[str(seed)] = outcome = random_pipelines.run(seed, folder)
                # Keep only the states that a test can load in a folder of its own.
                if "error" in random_pipelines.run(seed, elsewhere, outcome.get("state")):
                    outcome.pop("state", None)
                elif "state" in outcome and outcome["state"]["folder"]:
                    outcome["state"]["folder"] = "/recorded/"
                print("recorded random pipeline", seed)
        save(digests.RANDOM_FILE, recorded)


def save(path, recorded):
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in recorded.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
