"""The stages that cover parts of an image: with a fill, or with another image of its batch."""


from headrace._datasets.images.base import ImageMethods


class OcclusionStages(ImageMethods):
    pass
