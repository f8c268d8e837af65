"""The methods of a `Dataset` that add audio stages."""

from headrace._datasets.methods import StageMethods


class AudioStages(StageMethods):
    pass
