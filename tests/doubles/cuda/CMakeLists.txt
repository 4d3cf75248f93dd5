add_double(double_cuda cuda 1
  context.c ipc.c library.c memory.c pin.c pool.c shareable.c stream.c vmm.c work.c)
