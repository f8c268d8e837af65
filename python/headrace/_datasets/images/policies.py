"""The stages that warp images, and those that draw their operations from a policy."""


from headrace._datasets.images.annotations import AnnotatedStages


class PolicyStages(AnnotatedStages):
    pass
