"""The tests with `transformers`, which needs an earlier `tokenizers` than the others have."""

import os
import subprocess
import sys
from pathlib import Path

from support import ROOT

PACKAGES = Path(sys.prefix, "transformers")  # `make test-frameworks` installs them.


def test_with_transformers_and_its_release_of_tokenizers():
    files = ["frameworks/transformers_cases.py", "test_tokenize.py", "test_tokenizer_sources.py"]
    files += ["frameworks/whisper_cases.py"]
    command = [sys.executable, "-m", "pytest", "-q", *(f"tests/{name}" for name in files)]
    variables = os.environ | {"PYTHONPATH": str(PACKAGES), "USE_TORCH": "0"}
    result = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
