"""The example in docs/sessions.md."""

import shlex

from support import ROOT, addresses, at_addresses, blocks, run_script


def test_a_stock_client_trains_on_our_servers(cluster, tmp_path):
    tasks = addresses(task=3)["task"]

    def example(language):
        (text,) = blocks(ROOT / "docs" / "sessions.md", language)
        return at_addresses(text, tasks)

    for line in example("sh").splitlines():
        cluster.run(*shlex.split(line)[1:], cwd=tmp_path)
    assert run_script(tmp_path, example("python tensorflow"), cwd=tmp_path) == "[ 3. -2.]\n"
    assert (tmp_path / "run" / "model.ckpt-300.index").exists()
