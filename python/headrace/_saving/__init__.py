"""`Dataset.save` and `Dataset.cache`. They run loaders, so they are handed down to `Dataset`.

Their modules are imported on first use, which keeps `import headrace` quick.
"""

from typing import Any

from headrace._datasets import saving


def _save(*arguments: Any) -> Any:
    from headrace._saving.save import save

    return save(*arguments)


def _cache(*arguments: Any) -> Any:
    from headrace._saving.cache import cache

    return cache(*arguments)


saving.provided.save, saving.provided.cache = _save, _cache
