"""The methods of a `Dataset` that add video stages."""

from headrace._datasets.methods import StageMethods


class VideoStages(StageMethods):
    pass
