"""Records the digests that the fixtures lack. It never changes one that is there.

Where the current plan version has none yet, and gives other batches than an earlier one, it gets
an entry of its own.
"""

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
            name = f"{case.id}:{variant}"
            if (key := digests.key_for(name, digests.PLANS[-1])) not in recorded:
                dataset = case.build(variant, Path(tempfile.mkdtemp(dir=root)))
                found = digests.digest(digests.two_epochs(dataset, workers=0))
                if found != digests.recorded_for(recorded, name):
                    recorded[key] = found
                    print("recorded", key)
        save(digests.CASES_FILE, dict(sorted(recorded.items())))

        folder = random_pipelines.write_files(Path(root, "first"))
        elsewhere = random_pipelines.write_files(Path(root, "second"))
        shutil.rmtree(elsewhere / "parquet")  # These files' bytes depend on pyarrow's version.
        recorded = digests.load(digests.RANDOM_FILE)
        for seed in random_pipelines.SEEDS:
            if (key := digests.key_for(str(seed), digests.PLANS[-1])) in recorded:
                continue
            outcome = random_pipelines.run(seed, folder, workers=0)
            earlier = digests.recorded_for(recorded, str(seed)) or {}
            if digests.without_state(outcome) != digests.without_state(earlier):
                recorded[key] = outcome
                # Keep only the states that a test can load in a folder of its own.
                if "error" in random_pipelines.run(seed, elsewhere, outcome.get("state")):
                    outcome.pop("state", None)
                elif "state" in outcome and outcome["state"]["folder"]:
                    outcome["state"]["folder"] = "/recorded/"
                print("recorded random pipeline", key)
        save(digests.RANDOM_FILE, recorded)


def save(path, recorded):
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in recorded.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
