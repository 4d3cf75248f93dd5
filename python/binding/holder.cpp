/* ipccache._native: opening a token. _native.pyi describes each name. */
#include "binding/dlpack.hpp"
#include "loans/hold.hpp"

namespace binding
{
namespace
{

using loans::Token;

struct Reader {
    uint32_t itemsize;
    bool on_device;
    nb::object build, stream_of;
};

struct Hold {
    std::shared_ptr<loans::Hold> hold;
};

/* One array of a hold; or with no array, a run of its bytes. */
struct View {
    std::shared_ptr<loans::Hold> hold;
    const Token::Array *array;
    uint32_t place;
    char *address;
    int64_t byte_count;
    bool alone;
};

template <class Field> std::vector<int64_t> view_axes(const View &view, Field field)
{
    if (!view.array)
        return {Token::Axis{view.byte_count, 1}.*field};
    std::vector<int64_t> numbers;
    numbers.reserve(2 * size_t{view.array->rank});
    for (size_t i = 0; i < view.array->rank; i++)
        numbers.push_back(view.hold->token().axes[view.array->first_axis + i].*field);
    return numbers;
}

View view_bytes(const View &view, bool whole_block)
{
    const Token &token = view.hold->token();
    View bytes = {view.hold, nullptr, view.place, view.address, view.byte_count, true};
    if (!view.array || view.array->block == loans::NO_BLOCK)
        return bytes;
    if (whole_block) {
        bytes.address = view.hold->block_address(view.array->block);
        bytes.byte_count = static_cast<int64_t>(token.blocks[view.array->block].size);
    } else {
        loans::Extent extent = loans::extent_of(token, *view.array);
        bytes.address += extent.low;
        bytes.byte_count = extent.high - extent.low;
    }
    return bytes;
}

/* A consumer that counts strides in elements cannot take every view that NumPy can make. */
nb::capsule view_capsule(const View &view, int32_t device_type, const nb::tuple &dtype,
                         bool versioned, bool read_only, bool backwards)
{
    nb::dlpack::dltensor tensor;
    tensor.data = view.address;
    tensor.device = {device_type, view.hold->device(view.place)};
    tensor.dtype = {nb::cast<uint8_t>(dtype[0]), nb::cast<uint8_t>(dtype[1]),
                    nb::cast<uint16_t>(dtype[2])};
    int64_t itemsize = view.array ? view.hold->token().types[view.array->type].itemsize : 1;
    if (itemsize == 0 || tensor.dtype.bits * tensor.dtype.lanes != 8 * itemsize)
        throw loans::Error(IPCCACHE_ERR_UNSUPPORTED, "DLPack has no such dtype");
    std::vector<int64_t> axes = view_axes(view, &Token::Axis::length);
    size_t rank = axes.size();
    for (int64_t stride : view_axes(view, &Token::Axis::stride)) {
        /* The stride of an axis with one element means nothing. */
        if ((stride < 0 || stride % itemsize != 0) && axes[axes.size() - rank] <= 1)
            stride = itemsize;
        if (stride % itemsize != 0 || (stride < 0 && !backwards))
            throw loans::Error(IPCCACHE_ERR_UNSUPPORTED,
                               "this framework cannot take a stride of " + std::to_string(stride) +
                                   " bytes; have the owner share a contiguous copy");
        axes.push_back(stride / itemsize);
    }
    return dlpack_capsule(tensor, std::move(axes), view.hold, versioned, read_only);
}

/* A place, and the function that gives a framework's current stream on it. */
using Follower = std::pair<uint32_t, loans::Keep>;

/* The stream that is current when an array is dropped may not be the one that opened it. */
void follow_current_streams(loans::Hold &hold, const std::vector<Follower> &followers)
{
    if (!nb::is_alive())
        return;
    sleep_if_ended([&] {
        /* Not nb::gil_scoped_acquire, which is noexcept. */
        PyGILState_STATE gil = PyGILState_Ensure();
        {
            nb::error_scope pending_error;
            for (const auto &[place, stream_of] : followers) {
                try {
                    hold.follow(place, stream_cast(kept(stream_of)(hold.device(place))));
                } catch (nb::python_error &error) {
                    error.discard_as_unraisable(kept(stream_of));
                }
            }
        }
        PyGILState_Release(gil);
    });
}

std::vector<const Reader *> readers_for(const Token &token, const nb::dict &by_label, nb::list &all)
{
    std::vector<const Reader *> readers;
    for (const auto &type : token.types) {
        nb::bytes label(type.label.data(), type.label.size());
        nb::object found = nb::steal(PyObject_GetItem(by_label.ptr(), label.ptr()));
        if (!found.is_valid())
            throw nb::python_error();
        all.append(found);
        const Reader *reader = readers.emplace_back(nb::cast<const Reader *>(found));
        if (reader->itemsize != type.itemsize ||
            reader->on_device != (type.place != loans::HOST_PLACE))
            throw loans::Error(IPCCACHE_ERR_INVALID,
                               "the token is damaged: a type is not as named");
    }
    return readers;
}

void order_streams(loans::Hold &hold, const std::vector<const Reader *> &readers, nb::handle stream)
{
    std::vector<std::pair<uint32_t, loans::KeptStream>> streams;
    std::vector<Follower> followers;
    for (size_t i = 0; i < readers.size(); i++) {
        uint32_t place = hold.token().types[i].place;
        nb::handle stream_of = readers[i]->stream_of;
        auto same = [&](const Follower &known) {
            return known.first == place && kept(known.second).is(stream_of);
        };
        if (place == loans::HOST_PLACE || std::any_of(followers.begin(), followers.end(), same))
            continue;
        if (!stream.is_none() && !streams.empty() &&
            hold.device(place) != hold.device(streams[0].first))
            throw several_gpus();
        streams.emplace_back(place, stream_choose(stream, stream_of, hold.device(place)));
        if (stream.is_none() && !stream_of.is_none())
            followers.emplace_back(place, keep(stream_of));
    }
    if (streams.empty())
        return;
    without_gil([&] {
        for (const auto &[place, each] : streams)
            hold.order(place, each);
    });
    if (!followers.empty())
        hold.before_return([followers = std::move(followers)](loans::Hold &returning) {
            follow_current_streams(returning, followers);
        });
}

nb::list build_arrays(const std::shared_ptr<loans::Hold> &hold,
                      const std::vector<const Reader *> &readers, const nb::dict &scratch)
{
    const Token &token = hold->token();
    std::vector<uint32_t> members(token.blocks.size());
    for (const auto &array : token.arrays)
        if (array.block != loans::NO_BLOCK)
            members[array.block]++;
    nb::list arrays;
    for (const auto &array : token.arrays) {
        View view = {hold, &array, token.types[array.type].place, nullptr, 0, true};
        if (array.block != loans::NO_BLOCK) {
            view.address = hold->block_address(array.block) + array.offset;
            view.alone = members[array.block] == 1;
        }
        arrays.append(readers[array.type]->build(std::move(view), scratch));
    }
    return arrays;
}

nb::tuple take(const nb::bytes &bytes, const nb::dict &by_label, int device, nb::handle stream,
               nb::handle on_owner_exit, bool slot_optional)
{
    Token token = loans::token_decode({bytes.c_str(), bytes.size()});
    nb::list reader_objects;
    std::vector<const Reader *> readers = readers_for(token, by_label, reader_objects);
    nb::bytes structure(token.structure.data(), token.structure.size());
    auto hold = without_gil(
        [&] { return loans::make_unforked<loans::Hold>(std::move(token), device, slot_optional); });
    try {
        order_streams(*hold, readers, stream);
        nb::dict scratch;
        nb::list arrays = build_arrays(hold, readers, scratch);
        if (!on_owner_exit.is_none())
            hold->on_owner_exit(keep(on_owner_exit));
        drop_garbage();
        return nb::make_tuple(Hold{hold}, arrays, structure, scratch);
    } catch (const std::exception &) {
        hold->undo();
        throw;
    }
}

void bind_view(nb::module_ &module)
{
    nb::class_<View>(module, "View")
        .def_ro("alone", &View::alone)
        .def_prop_ro("address",
                     [](const View &self) { return reinterpret_cast<uintptr_t>(self.address); })
        .def_prop_ro("device", [](const View &self) { return self.hold->device(self.place); })
        .def_prop_ro(
            "block",
            [](const View &self) { return self.array ? self.array->block : loans::NO_BLOCK; })
        .def_prop_ro(
            "shape",
            [](const View &self) { return tuple_of(view_axes(self, &Token::Axis::length)); })
        .def_prop_ro(
            "strides",
            [](const View &self) { return tuple_of(view_axes(self, &Token::Axis::stride)); })
        .def("bytes", view_bytes)
        .def("capsule", view_capsule)
        .def("order", [](const View &self, nb::handle stream) {
            loans::KeptStream given = stream_cast(stream);
            without_gil([&] { self.hold->order(self.place, given); });
        });
}

} // namespace

void bind_holder(nb::module_ &module)
{
    nb::class_<Reader>(module, "Reader")
        .def(nb::init<uint32_t, bool, nb::object, nb::object>(), nb::arg("itemsize"),
             nb::arg("on_device"), nb::arg("build"), nb::arg("stream_of").none());
    nb::class_<Hold>(module, "Hold")
        .def("wait",
             [](const Hold &self, double seconds) {
                 return wait_interruptibly(
                     seconds, [&](auto deadline) { return self.hold->wait(deadline); });
             })
        .def("close", [](const Hold &self) { without_gil([&] { self.hold->close(); }); })
        .def("undo", [](const Hold &self) { self.hold->undo(); });
    bind_view(module);
    module.def("take", take, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(),
               nb::arg());
}

} // namespace binding
