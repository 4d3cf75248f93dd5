"""CuPy opens one handle 1,000 times. Knows nothing of libipccache; prints one JSON object."""

import json
import multiprocessing
import time
from multiprocessing.connection import Connection

import cupy

SIZE = 64 << 20
OPENS = 1000
BYTE = 0x5A

runtime = cupy.cuda.runtime


def own(link: Connection) -> None:
    ptr = runtime.malloc(SIZE)
    runtime.memset(ptr, BYTE, SIZE)
    runtime.deviceSynchronize()
    link.send(runtime.ipcGetMemHandle(ptr))
    link.recv()
    runtime.free(ptr)


def main() -> None:
    context = multiprocessing.get_context("fork")
    link, theirs = context.Pipe()
    owner = context.Process(target=own, args=(theirs,), daemon=True)
    owner.start()
    theirs.close()

    runtime.free(0)
    handle, right, seconds = link.recv(), True, 0.0
    for _ in range(OPENS):
        start = time.perf_counter()
        ptr = runtime.ipcOpenMemHandle(handle)
        seconds += time.perf_counter() - start
        memory = cupy.cuda.UnownedMemory(ptr, SIZE, None, 0)
        tail = cupy.ndarray(16, "uint8", cupy.cuda.MemoryPointer(memory, SIZE - 16))
        right &= tail.get().tolist() == [BYTE] * 16
        start = time.perf_counter()
        runtime.ipcCloseMemHandle(ptr)
        seconds += time.perf_counter() - start
    link.send(None)
    owner.join()
    print(json.dumps({"right": right, "pair_us": seconds / OPENS * 1e6, "opens": OPENS}))


if __name__ == "__main__":
    main()
