"""Stock TensorFlow servers, forked from one process so that only the first waits for the import."""

import multiprocessing

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["tensorflow"])


def _serve(spec, job, task, parent):
    import tensorflow as tf

    server = tf.distribute.Server(spec, job, task)
    parent.send(server.target)
    parent.poll(None)  # Until the parent is gone.


class StockServer:
    def __init__(self, spec, job, task):
        self.address = spec[job][task]
        self._child, parent = _FORKS.Pipe()
        self.process = _FORKS.Process(target=_serve, args=(spec, job, task, parent), daemon=True)
        with parent:
            self.process.start()
        self._child.recv()

    def kill(self):
        self.process.kill()
        self.process.join()
        self._child.close()
