"""The S3 proxy, in a process of its own: TileDB holds the GIL while it waits for an answer."""

from multiprocessing.managers import BaseManager, NamespaceProxy

from proxy import Proxy


class Handle(NamespaceProxy):
    _exposed_ = ("__getattribute__", "__setattr__", "stop")

    def stop(self):
        self._callmethod("stop")


def _started(port):
    return Proxy(port).__enter__()


class Proxies(BaseManager):
    pass


Proxies.register("to", _started, Handle)
