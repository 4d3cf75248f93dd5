/* What all of the loans' code uses. None of this folder knows Python. */
#ifndef LOANS_COMMON_HPP
#define LOANS_COMMON_HPP

#include <atomic>
#include <chrono>
#include <ipccache.h>
#include <memory>
#include <pthread.h>
#include <stdexcept>
#include <string>
#include <utility>

namespace loans
{

class Error : public std::runtime_error
{
  public:
    Error(ipccache_status_t status, const std::string &text) : runtime_error(text), status_(status)
    {
    }
    ipccache_status_t status() const
    {
        return status_;
    }

  private:
    ipccache_status_t status_;
};

inline void check(ipccache_status_t status)
{
    if (status != IPCCACHE_SUCCESS)
        throw Error(status, ipccache_last_error());
}

using Clock = std::chrono::steady_clock;

/* Keeps some of the caller's objects alive. It may be dropped in any thread, under any lock. */
using Keep = std::shared_ptr<void>;

/* A stream of a device, by this process's ordinal. */
struct Stream {
    int device;
    void *handle;
};

inline bool operator==(const Stream &a, const Stream &b)
{
    return a.device == b.device && a.handle == b.handle;
}

/* The process's one T, made at first use and never destroyed. A forked child gets a new one, since
 * the parent's may be locked, and has fences and refs that are not valid there. */
template <class T> T &per_process()
{
    static std::atomic<T *> instance;
    T *known = instance.load(std::memory_order_acquire);
    if (known)
        return *known;
    static std::atomic_flag registered = ATOMIC_FLAG_INIT;
    if (!registered.test_and_set())
        pthread_atfork(nullptr, nullptr, [] { instance = nullptr; });
    auto made = std::make_unique<T>();
    return instance.compare_exchange_strong(known, made.get()) ? *made.release() : *known;
}

/* Tells an object that was made in this process from one that a fork has copied. */
class Origin
{
  public:
    bool inherited() const
    {
        return process_ != &per_process<Process>();
    }

  private:
    struct Process {
    };
    const Process *process_ = &per_process<Process>();
};

/* As make_shared, but a forked child leaves its copy alone. */
template <class T, class... Args> std::shared_ptr<T> make_unforked(Args &&...args)
{
    return {new T(std::forward<Args>(args)...), [origin = Origin()](T *object) {
                if (!origin.inherited())
                    delete object;
            }};
}

} // namespace loans

#endif
