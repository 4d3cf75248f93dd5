/* ipccache._native: lending. _native.pyi describes each name. */
#include "loans/owner.hpp"
#include "binding/binding.hpp"

#include <nanobind/stl/string.h>

namespace binding
{
namespace
{

using loans::Token;

struct Writer {
    std::string label;
    uint32_t itemsize;
    int64_t stride_unit;
    int device;
    nb::object stream_of;
    std::string advice;
};

struct Loan {
    std::shared_ptr<loans::Loan> loan;
};

/* Gathers the descriptions of a loan's arrays. */
class OfferBuilder
{
  public:
    explicit OfferBuilder(nb::handle stream) : stream_(stream)
    {
    }

    void add(nb::handle description)
    {
        auto fields = nb::borrow<nb::tuple>(description);
        const auto &writer = nb::cast<const Writer &>(fields[0]);
        kept_.append(fields[1]);
        offer_.sources.push_back(
            {nb::cast<uintptr_t>(fields[2]), nb::cast<uintptr_t>(fields[3]), &writer.advice});
        auto shape = nb::borrow<nb::tuple>(fields[4]), strides = nb::borrow<nb::tuple>(fields[5]);
        Token &token = offer_.token;
        if (shape.size() > loans::MAX_RANK)
            throw loans::Error(IPCCACHE_ERR_UNSUPPORTED, "an array may have at most 64 axes");
        token.arrays.push_back({type_of(writer, fields[0]), 0, 0,
                                static_cast<uint32_t>(shape.size()), token.axes.size()});
        for (size_t i = 0; i < shape.size(); i++) {
            Token::Axis axis = {nb::cast<int64_t>(shape[i]), 0};
            if (__builtin_mul_overflow(nb::cast<int64_t>(strides[i]), writer.stride_unit,
                                       &axis.stride))
                throw loans::Error(IPCCACHE_ERR_INVALID, "an array's stride overflows");
            token.axes.push_back(axis);
        }
    }

    loans::Offer finish()
    {
        if (!stream_.is_none() && devices_.size() > 1)
            throw several_gpus();
        offer_.token.places = static_cast<uint32_t>(devices_.size() + 1);
        offer_.arrays = keep(kept_);
        return std::move(offer_);
    }

  private:
    template <class T> static uint32_t index_in(std::vector<T> &items, const T &item)
    {
        auto found = std::find(items.begin(), items.end(), item);
        if (found == items.end())
            found = items.insert(found, item);
        return static_cast<uint32_t>(found - items.begin());
    }

    uint32_t type_of(const Writer &writer, nb::handle object)
    {
        uint32_t type = index_in(writers_, &writer);
        if (type < offer_.token.types.size())
            return type;
        kept_.append(object);
        uint32_t place = loans::HOST_PLACE;
        if (writer.device >= 0) {
            place = index_in(devices_, writer.device) + 1;
            void *handle = stream_choose(stream_, writer.stream_of, writer.device).handle;
            index_in(offer_.streams, {place, {writer.device, handle}});
        }
        offer_.token.types.push_back({place, writer.itemsize, writer.label});
        return type;
    }

    nb::handle stream_;
    loans::Offer offer_ = {};
    nb::list kept_;
    std::vector<const Writer *> writers_;
    std::vector<int> devices_;
};

Loan lend(const nb::iterable &descriptions, const nb::bytes &structure, nb::handle stream,
          uint32_t holders, double expires)
{
    OfferBuilder builder(stream);
    for (nb::handle description : descriptions)
        builder.add(description);
    loans::Offer offer = builder.finish();
    offer.token.structure.assign(structure.c_str(), structure.size());
    offer.holders = holders;
    offer.expiry = deadline_after(expires);
    Loan loan = without_gil([&] { return Loan{loans::loan_offer(std::move(offer))}; });
    drop_garbage();
    return loan;
}

nb::list outstanding()
{
    nb::list list;
    for (auto &loan : without_gil(loans::loans_outstanding))
        list.append(Loan{std::move(loan)});
    drop_garbage();
    return list;
}

nb::tuple loan_tally(const Loan &self)
{
    loans::Tally tally = without_gil([&] { return loans::loan_poll(*self.loan); });
    drop_garbage();
    return nb::make_tuple(tally.unopened, tally.holding, tally.finished, tally.died);
}

} // namespace

void bind_owner(nb::module_ &module)
{
    module.attr("MAX_HOLDERS") = loans::MAX_HOLDERS;
    nb::class_<Writer>(module, "Writer")
        .def(nb::init<std::string, uint32_t, int64_t, int, nb::object, std::string>(),
             nb::arg("label"), nb::arg("itemsize"), nb::arg("stride_unit"), nb::arg("device"),
             nb::arg("stream_of").none(), nb::arg("advice"));
    nb::class_<Loan>(module, "Loan")
        .def("token",
             [](const Loan &self) {
                 return nb::bytes(self.loan->token.data(), self.loan->token.size());
             })
        .def("tally", loan_tally)
        .def("wait",
             [](const Loan &self, double seconds) {
                 return wait_interruptibly(seconds, [&](auto deadline) {
                     return loans::loan_wait(*self.loan, deadline);
                 });
             })
        .def("cancel", [](const Loan &self) {
            without_gil([&] { loans::loan_cancel(*self.loan); });
            drop_garbage();
        });
    module.def("lend", lend, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg());
    module.def("outstanding", outstanding);
}

} // namespace binding
