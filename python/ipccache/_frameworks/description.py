"""What describe() gives."""

from ipccache import _native

# The writer; what keeps the memory alive; the addresses of element 0 and of the storage, or 0 in a
# framework that has none; the shape; and the strides, in the writer's unit.
Description = tuple[_native.Writer, object, int, int, tuple[int, ...], tuple[int, ...]]
