/* What the parts of the module ipccache._native share. */
#ifndef BINDING_HPP
#define BINDING_HPP

#include "loans/hold.hpp"

#include <algorithm>
#include <nanobind/nanobind.h>
#include <unistd.h>
#include <vector>

namespace nb = nanobind;

namespace binding
{

void bind_dlpack(nb::module_ &module);
void bind_owner(nb::module_ &module);
void bind_holder(nb::module_ &module);

/* Dropping the result needs no GIL: the object is let go by the next drop_garbage(). */
loans::Keep keep(nb::handle object);
inline nb::handle kept(const loans::Keep &object)
{
    return static_cast<PyObject *>(object.get());
}
void drop_garbage();
bool has_garbage();

/* For work that may take the GIL. Python ends a daemon thread that does so during its shutdown by
 * unwinding the stack, which nanobind answers with an abort. Such a thread sleeps here instead. */
template <class Work> void sleep_if_ended(Work work)
{
    try {
        work();
    } catch (const std::exception &) {
        throw;
    } catch (...) {
        for (;;)
            pause();
    }
}

class WithoutGil
{
  public:
    WithoutGil() = default;
    WithoutGil(const WithoutGil &) = delete;
    WithoutGil &operator=(const WithoutGil &) = delete;
    ~WithoutGil()
    {
        sleep_if_ended([this] { PyEval_RestoreThread(state_); });
    }

  private:
    PyThreadState *state_ = PyEval_SaveThread();
};

template <class Work> auto without_gil(Work work)
{
    WithoutGil released;
    return work();
}

/* Seconds from now; a negative number means never. */
inline loans::Clock::time_point deadline_after(double seconds)
{
    constexpr double CENTURY = 3e9;
    if (seconds < 0 || seconds > CENTURY)
        return loans::Clock::time_point::max();
    return loans::Clock::now() + std::chrono::duration_cast<loans::Clock::duration>(
                                     std::chrono::duration<double>(seconds));
}

/* Calls wait(deadline) without the GIL until it gives true, and lets Ctrl-C in between. */
template <class Wait> bool wait_interruptibly(double seconds, Wait wait)
{
    for (auto deadline = deadline_after(seconds);;) {
        auto turn = std::min(deadline, loans::Clock::now() + std::chrono::milliseconds(50));
        bool done = without_gil([&] { return wait(turn); });
        drop_garbage();
        if (done || turn == deadline)
            return done;
        if (PyErr_CheckSignals() != 0)
            throw nb::python_error();
    }
}

inline nb::tuple tuple_of(const std::vector<int64_t> &numbers)
{
    nb::list list;
    for (int64_t number : numbers)
        list.append(number);
    return nb::tuple(list);
}

/* A stream is given as its handle, or as that and the object that owns it. */
inline loans::KeptStream stream_cast(nb::handle stream)
{
    bool bare = !nb::isinstance<nb::tuple>(stream);
    auto handle = bare ? nb::cast<uintptr_t>(stream) : nb::cast<uintptr_t>(stream[0]);
    return {reinterpret_cast<void *>(handle), bare ? nullptr : keep(stream)};
}

/* `stream` if there is one; else what the framework's function gives; else the default stream. */
inline loans::KeptStream stream_choose(nb::handle stream, nb::handle stream_of, int device)
{
    if (!stream.is_none())
        return stream_cast(stream);
    return stream_of.is_none() ? loans::KeptStream{} : stream_cast(stream_of(device));
}

inline loans::Error several_gpus()
{
    return {IPCCACHE_ERR_INVALID,
            "the arrays are on several GPUs, and a stream is of one; leave stream=None"};
}

} // namespace binding

#endif
