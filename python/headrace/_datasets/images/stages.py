"""All image stages, and `transform`, which adds those that stand for torchvision's."""

from headrace._datasets.images.colours import ColourStages
from headrace._datasets.images.geometry import GeometryStages
from headrace._datasets.images.occlusion import OcclusionStages
from headrace._datasets.images.policies import PolicyStages


class ImageStages(GeometryStages, ColourStages, PolicyStages, OcclusionStages):
    pass
