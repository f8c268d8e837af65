"""The workloads on tf.data and tf.data service."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf

import workloads
from servers import running

service = tf.data.experimental.service


def load(path: Any, label: Any) -> tuple[Any, Any]:
    """The usual ImageNet recipe, which decodes only the crop."""
    data = tf.io.read_file(path)
    begin, size, _ = tf.image.sample_distorted_bounding_box(
        tf.image.extract_jpeg_shape(data),
        tf.zeros([1, 0, 4]),
        min_object_covered=0,
        aspect_ratio_range=(3 / 4, 4 / 3),
        area_range=(0.08, 1.0),
        max_attempts=10,
        use_image_if_no_bounding_boxes=True,
    )
    image = tf.io.decode_and_crop_jpeg(data, tf.concat([begin[:2], size[:2]], 0), channels=3)
    image = tf.cast(tf.image.resize(image, [workloads.CROP, workloads.CROP]), tf.uint8)
    return tf.image.random_flip_left_right(image), label


def dataset(workload: str, folder: Path) -> Any:
    if workload != "images":
        return tf.data.Dataset.from_tensors((workloads.ready_row(workload),)).repeat()
    paths = sorted(map(str, folder.glob("*/*.jpg")))
    files = tf.data.Dataset.from_tensor_slices((paths, list(range(len(paths)))))
    images = files.shuffle(len(paths)).repeat().map(load, num_parallel_calls=tf.data.AUTOTUNE)
    return images.batch(workloads.BATCH_SIZE).prefetch(tf.data.AUTOTUNE)


def arrays(elements: Any) -> Iterator[Any]:
    for element in elements.as_numpy_iterator():  # Unlike Tensor.numpy(), this does not copy.
        yield element[0]


def in_process(workload: str, folder: Path) -> Iterator[Any]:
    return arrays(dataset(workload, folder))


def through_service(workload: str, folder: Path) -> Iterator[Any]:
    with running(sys.executable, __file__, "serve") as (_, address):
        # Compression, which is on by default, only slows these workloads down.
        distribute = service.distribute("parallel_epochs", address, compression=None)
        yield from arrays(dataset(workload, folder).apply(distribute).prefetch(tf.data.AUTOTUNE))


def serve() -> None:
    dispatcher = service.DispatchServer()
    worker = service.WorkerServer(service.WorkerConfig(dispatcher.target.split("://")[1]))
    print("listening on", dispatcher.target, flush=True)
    worker.join()


if __name__ == "__main__":
    if sys.argv[1:] == ["serve"]:
        serve()
    else:
        workloads.main({"tf.data": in_process, "tf.data service": through_service})
