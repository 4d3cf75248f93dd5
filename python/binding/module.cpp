/* The module ipccache._native: errors, the reaper's turn, and the calls that need no loan. */
#include "binding/binding.hpp"
#include "loans/owner.hpp"
#include "loans/reaper.hpp"
#include "loans/returns.hpp"
#include "loans/staging.hpp"

#include <thread>

namespace binding
{
namespace
{

struct Garbage {
    std::mutex mutex;
    std::vector<PyObject *> objects;
    std::atomic<bool> any{false};
};

void raise_error(const std::exception_ptr &thrown, void *error_class)
{
    try {
        std::rethrow_exception(thrown);
    } catch (const loans::Error &error) {
        nb::object text = nb::steal(PyUnicode_DecodeFSDefault(error.what()));
        nb::handle type = static_cast<PyObject *>(error_class);
        PyErr_SetObject(type.ptr(), type(text, static_cast<int>(error.status())).ptr());
    }
}

bool sweep()
{
    bool loans_left = loans::owner_sweep(), returns_left = loans::returns_sweep();
    return loans::staging_sweep() || loans_left || returns_left;
}

/* Sweeps until there is something to do that needs the GIL. Gives the notices of dead owners. */
nb::list reap()
{
    std::vector<loans::Notice> notices = without_gil([] {
        for (bool busy = true;;) {
            loans::reaper_pause(busy);
            busy = sweep();
            std::vector<loans::Notice> found = loans::notices_take();
            if (!found.empty() || has_garbage())
                return found;
        }
    });
    nb::list list;
    for (const auto &[callback, complete] : notices)
        list.append(nb::make_tuple(callback ? kept(callback) : nb::none(), complete));
    drop_garbage();
    return list;
}

void settle(double seconds)
{
    without_gil([deadline = deadline_after(seconds)] {
        while ((loans::returns_sweep() || loans::marks_pending()) && loans::Clock::now() < deadline)
            std::this_thread::sleep_for(std::chrono::microseconds(200));
    });
}

void reclaim(int timeout_ms)
{
    without_gil([] { return loans::loans_outstanding(); });
    drop_garbage();
    without_gil([&] { loans::check(ipccache_reclaim(timeout_ms)); });
}

void trim()
{
    without_gil([] {
        (void)loans::returns_sweep();
        loans::check(ipccache_trim());
    });
}

nb::dict stats()
{
    ipccache_stats_t all;
    loans::check(ipccache_stats(&all, sizeof(all)));
    nb::dict dict;
    dict["hits"] = all.hits;
    dict["misses"] = all.misses;
    dict["mappings"] = all.mappings;
    dict["mappings_in_use"] = all.mappings_in_use;
    dict["mapped_bytes"] = all.mapped_bytes;
    dict["idle_bytes"] = all.idle_bytes;
    dict["pinned_bytes"] = all.pinned_bytes;
    dict["exports"] = all.exports;
    return dict;
}

} // namespace

loans::Keep keep(nb::handle object)
{
    return {object.inc_ref().ptr(), [](void *dropped) {
                auto &garbage = loans::per_process<Garbage>();
                std::lock_guard lock(garbage.mutex);
                garbage.objects.push_back(static_cast<PyObject *>(dropped));
                garbage.any = true;
                loans::reaper_wake();
            }};
}

bool has_garbage()
{
    return loans::per_process<Garbage>().any;
}

void drop_garbage()
{
    auto &garbage = loans::per_process<Garbage>();
    if (!garbage.any)
        return;
    std::unique_lock lock(garbage.mutex);
    std::vector<PyObject *> objects = std::exchange(garbage.objects, {});
    garbage.any = false;
    lock.unlock();
    sleep_if_ended([&] {
        for (PyObject *object : objects)
            Py_DECREF(object);
    });
}

} // namespace binding

NB_MODULE(_native, module) // NOLINT(performance-unnecessary-value-param): the macro's
{
    using namespace binding;
    /* A loan keeps its arrays for as long as it has to, which may be until the process ends. */
    nb::set_leak_warnings(false);
    nb::object error = nb::module_::import_("ipccache._error").attr("Error");
    nb::register_exception_translator(raise_error, error.release().ptr());
    module.def("version", ipccache_version);
    module.def("reap", reap);
    module.def("settle", settle);
    module.def("reclaim", reclaim);
    module.def("trim", trim);
    module.def("stats", stats);
    bind_dlpack(module);
    bind_owner(module);
    bind_holder(module);
}
