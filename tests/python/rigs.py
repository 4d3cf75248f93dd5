"""Where a test's PyTorch tensors lie: on the host, in the CUDA double's memory, or on a GPU."""

import ctypes
import types
import weakref

import driver
import torch

from ipccache import _frameworks, _native
from ipccache._frameworks import torch as adapter


class Host:
    name = "host"
    device = torch.device("cpu")

    def start(self):
        torch.set_num_threads(1)

    def enter_thread(self):
        pass

    def put(self, tensor):
        """A contiguous copy that has a storage of its own."""
        return tensor.to(self.device, copy=True)

    def environment(self):
        """For a program that is to use this memory."""
        return {"CUDA_VISIBLE_DEVICES": "-1"}


class Gpu(Host):
    name = "gpu"
    device = torch.device("cuda:0")

    def start(self):
        driver.start("libcuda.so.1")

    def environment(self):
        return {}


class Double(Host):
    """PyTorch cannot run on the double, but the CPU can touch the double's memory. So CPU tensors
    that lie there stand in for CUDA ones, and are shared as device memory, with fences."""

    name = "double"

    def __init__(self, folder):
        self.folder = folder
        self.allocations = set()

    def start(self):
        super().start()
        driver.start(self.folder / "libcuda.so.1")
        adapter._native = types.SimpleNamespace(Writer=self.writer, Reader=self.reader)
        for kind in (torch.Tensor, torch.nn.Parameter):
            _frameworks.describers[kind] = self.describe

    def enter_thread(self):
        driver.use(0)

    def environment(self):
        return {"ON_DOUBLE": str(self.folder)}

    def put(self, tensor):
        if not tensor.numel():
            return tensor.clone()
        address = driver.allocate(tensor.nbytes)
        memory = (ctypes.c_char * tensor.nbytes).from_address(address)
        self.allocations.add(address)
        weakref.finalize(memory, self.free, address)
        return torch.frombuffer(memory, dtype=tensor.dtype).view(tensor.shape).copy_(tensor)

    def free(self, address):
        self.allocations.remove(address)
        driver.free(address)

    def describe(self, tensor, stream):
        """A program that knows nothing of the double has its tensors moved there."""
        description = adapter.describe(tensor, stream)
        if description[3] in self.allocations or not tensor.numel():
            return description
        return adapter.describe(self.put(tensor.detach()), stream)

    @staticmethod
    def writer(label, itemsize, unit, device, stream_of, advice):
        return _native.Writer(label, itemsize, unit, 0, lambda device: 0, advice)

    @staticmethod
    def reader(itemsize, on_device, build, stream_of):
        def build_after_stream(view, scratch):
            driver.call("cuStreamSynchronize", None)
            return build(view, scratch)

        return _native.Reader(itemsize, True, build_after_stream, lambda device: 0)
