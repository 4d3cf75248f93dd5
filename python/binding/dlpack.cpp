#include "binding/dlpack.hpp"

#include <tuple>

namespace binding
{
namespace
{

/* DLManagedTensor */
struct Managed {
    static constexpr const char *NAME = "dltensor";
    nb::dlpack::dltensor tensor;
    void *context = nullptr;
    void (*deleter)(Managed *) = nullptr;
};

/* DLManagedTensorVersioned */
struct Versioned {
    static constexpr const char *NAME = "dltensor_versioned";
    uint32_t major = 1, minor = 1;
    void *context = nullptr;
    void (*deleter)(Versioned *) = nullptr;
    uint64_t flags = 0;
    nb::dlpack::dltensor tensor;
};

constexpr uint64_t FLAG_READ_ONLY = 1;

template <class Header>
nb::capsule capsule_make(const Header &header, std::vector<int64_t> axes, loans::Keep memory)
{
    struct Whole {
        Header header;
        std::vector<int64_t> axes;
        loans::Keep memory;
    };
    auto whole = std::make_unique<Whole>(Whole{header, std::move(axes), std::move(memory)});
    whole->header.tensor.shape = whole->axes.data();
    whole->header.tensor.strides = whole->axes.data() + whole->axes.size() / 2;
    whole->header.context = whole.get();
    whole->header.deleter = [](Header *self) { delete static_cast<Whole *>(self->context); };
    /* A consumer renames the capsule, and calls the deleter itself. */
    PyObject *capsule = PyCapsule_New(&whole->header, Header::NAME, [](PyObject *self) {
        if (PyCapsule_IsValid(self, Header::NAME)) {
            auto *unused = static_cast<Header *>(PyCapsule_GetPointer(self, Header::NAME));
            unused->deleter(unused);
        }
    });
    if (!capsule)
        throw nb::python_error();
    std::ignore = whole.release();
    return nb::steal<nb::capsule>(capsule);
}

/* Leaves the capsule unused, so that it keeps the memory for as long as it lives. */
nb::tuple read_capsule(nb::handle capsule)
{
    const nb::dlpack::dltensor *tensor = nullptr;
    bool read_only = false;
    if (PyCapsule_IsValid(capsule.ptr(), Managed::NAME)) {
        tensor =
            &static_cast<Managed *>(PyCapsule_GetPointer(capsule.ptr(), Managed::NAME))->tensor;
    } else if (PyCapsule_IsValid(capsule.ptr(), Versioned::NAME)) {
        auto *header =
            static_cast<Versioned *>(PyCapsule_GetPointer(capsule.ptr(), Versioned::NAME));
        tensor = header->major == 1 ? &header->tensor : nullptr;
        read_only = header->flags & FLAG_READ_ONLY;
    }
    if (!tensor)
        throw loans::Error(IPCCACHE_ERR_UNSUPPORTED, "__dlpack__ gave no capsule of DLPack 0 or 1");
    return nb::make_tuple(
        reinterpret_cast<uintptr_t>(tensor->data) + tensor->byte_offset,
        tuple_of({tensor->shape, tensor->shape + tensor->ndim}),
        tensor->strides ? nb::object(tuple_of({tensor->strides, tensor->strides + tensor->ndim}))
                        : nb::none(),
        nb::make_tuple(tensor->dtype.code, tensor->dtype.bits, tensor->dtype.lanes), read_only);
}

} // namespace

nb::capsule dlpack_capsule(nb::dlpack::dltensor tensor, std::vector<int64_t> axes,
                           loans::Keep memory, bool versioned, bool read_only)
{
    tensor.ndim = static_cast<int32_t>(axes.size() / 2);
    if (!versioned)
        return capsule_make(Managed{tensor}, std::move(axes), std::move(memory));
    Versioned header;
    header.flags = read_only ? FLAG_READ_ONLY : 0;
    header.tensor = tensor;
    return capsule_make(header, std::move(axes), std::move(memory));
}

void bind_dlpack(nb::module_ &module)
{
    module.def("read_capsule", read_capsule);
}

} // namespace binding
