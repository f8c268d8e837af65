import video_files
from conformance.case_types import Damage, Stage

# Lossless, so that the digest does not depend on the encoder's release.
VIDEOS = [
    {
        "video": video_files.encode(
            "matroska", "ffv1", 9 + n % 4, size=(16, 24), seed=n, pix_fmt="bgr0"
        )
    }
    for n in range(12)
]

STAGES = [
    Stage(
        "decode_video",
        lambda d: (
            d.decode_video("video", 3, stride=2, indices_into="indices")
            .random_resized_crop("video", 8)
            .random_flip("video")
        ),
        VIDEOS,
        Damage({"video": VIDEOS[0]["video"][:900]}, "decode_video failed on .*truncated"),
    )
]
