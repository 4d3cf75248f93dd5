/* C++11 owners for an acquired ref, an open handle, a region and a fence: move-only, and they throw
 * nothing.
 *
 * A call that fails leaves its object as it was. As in C, work on the pointer must have finished
 * before it is released or closed, also by a destructor or an assignment.
 *
 * SPDX-License-Identifier: MIT */
#ifndef IPCCACHE_HPP
#define IPCCACHE_HPP

#include <ipccache.h>

namespace ipccache
{

/* A descriptor's range, held from ipc_handle_acquire to ipc_handle_release. */
class ref
{
  public:
    ref() noexcept = default;
    /* Takes over a ref from the C API. */
    explicit ref(const ipccache_ref_t &held) noexcept : held_(held)
    {
    }
    ref(const ref &) = delete;
    ref &operator=(const ref &) = delete;
    ref(ref &&other) noexcept : held_(other.detach())
    {
    }
    ref &operator=(ref &&other) noexcept
    {
        const ipccache_ref_t next = other.detach();
        release();
        held_ = next;
        return *this;
    }
    ~ref()
    {
        release();
    }

    /* On success, what was held before is released. */
    ipccache_status_t acquire(const ipccache_desc_t &desc,
                              int device = IPCCACHE_CURRENT_DEVICE) noexcept
    {
        return take(ipc_handle_acquire, desc, device);
    }
    ipccache_status_t try_acquire(const ipccache_desc_t &desc,
                                  int device = IPCCACHE_CURRENT_DEVICE) noexcept
    {
        return take(ipc_handle_try_acquire, desc, device);
    }
    /* Gives up a try_acquire that gave IPCCACHE_ERR_AGAIN. */
    static ipccache_status_t cancel_acquire(const ipccache_desc_t &desc,
                                            int device = IPCCACHE_CURRENT_DEVICE) noexcept
    {
        return ipc_handle_cancel_acquire(&desc, device);
    }
    /* Both succeed on an empty ref. */
    ipccache_status_t release() noexcept
    {
        return *this ? ipc_handle_release(&held_) : IPCCACHE_SUCCESS;
    }
    ipccache_status_t release_async(void *stream) noexcept
    {
        return *this ? ipc_handle_release_async(&held_, stream) : IPCCACHE_SUCCESS;
    }
    /* Hands the ref to the caller, who must release it. */
    ipccache_ref_t detach() noexcept
    {
        const ipccache_ref_t held = held_;
        held_ = ipccache_ref_t();
        return held;
    }

    template <typename T = void> T *get() const noexcept
    {
        return static_cast<T *>(held_.ptr);
    }
    size_t size() const noexcept
    {
        return held_.size;
    }
    explicit operator bool() const noexcept
    {
        return held_.ptr != nullptr;
    }

  private:
    ipccache_status_t take(decltype(ipc_handle_acquire) &call, const ipccache_desc_t &desc,
                           int device) noexcept
    {
        ipccache_ref_t next;
        const ipccache_status_t status = call(&next, &desc, device);
        if (status == IPCCACHE_SUCCESS)
            *this = ref(next);
        return status;
    }

    ipccache_ref_t held_ = ipccache_ref_t();
};

/* A native handle's allocation, held from ipc_handle_open to ipc_handle_close. */
class open_handle
{
  public:
    open_handle() noexcept = default;
    /* Takes over a pointer from ipc_handle_open. */
    explicit open_handle(void *ptr) noexcept : ptr_(ptr)
    {
    }
    open_handle(const open_handle &) = delete;
    open_handle &operator=(const open_handle &) = delete;
    open_handle(open_handle &&other) noexcept : ptr_(other.detach())
    {
    }
    open_handle &operator=(open_handle &&other) noexcept
    {
        void *const next = other.detach();
        close();
        ptr_ = next;
        return *this;
    }
    ~open_handle()
    {
        close();
    }

    /* handle is the vendor's 64 bytes. On success, what was open before is closed. */
    ipccache_status_t open(const void *handle) noexcept
    {
        void *next;
        const ipccache_status_t status = ipc_handle_open(&next, handle);
        if (status == IPCCACHE_SUCCESS)
            *this = open_handle(next);
        return status;
    }
    /* Succeeds if nothing is open. */
    ipccache_status_t close() noexcept
    {
        const ipccache_status_t status = ptr_ ? ipc_handle_close(ptr_) : IPCCACHE_SUCCESS;
        if (status == IPCCACHE_SUCCESS)
            ptr_ = nullptr;
        return status;
    }
    /* Hands the pointer to the caller, who must close it. */
    void *detach() noexcept
    {
        void *const ptr = ptr_;
        ptr_ = nullptr;
        return ptr;
    }

    template <typename T = void> T *get() const noexcept
    {
        return static_cast<T *>(ptr_);
    }
    explicit operator bool() const noexcept
    {
        return ptr_ != nullptr;
    }

  private:
    void *ptr_ = nullptr;
};

namespace detail
{

/* What a region and a fence have in common: one pointer of the C API, and the call that ends it. */
template <typename T, ipccache_status_t (&end)(T *)> class owner
{
  public:
    owner() noexcept = default;
    /* Takes over one from the C API. */
    explicit owner(T *held) noexcept : held_(held)
    {
    }
    owner(const owner &) = delete;
    owner &operator=(const owner &) = delete;
    owner(owner &&other) noexcept : held_(other.detach())
    {
    }
    owner &operator=(owner &&other) noexcept
    {
        take(IPCCACHE_SUCCESS, other.detach());
        return *this;
    }
    ~owner()
    {
        let_go();
    }

    /* Hands it to the caller, who must deregister or close it. */
    T *detach() noexcept
    {
        T *const held = held_;
        held_ = nullptr;
        return held;
    }
    T *get() const noexcept
    {
        return held_;
    }
    explicit operator bool() const noexcept
    {
        return held_ != nullptr;
    }

  protected:
    /* After a success, `next` replaces what was held. */
    ipccache_status_t take(ipccache_status_t status, T *const &next) noexcept
    {
        if (status == IPCCACHE_SUCCESS) {
            let_go();
            held_ = next;
        }
        return status;
    }
    ipccache_status_t let_go() noexcept
    {
        const ipccache_status_t status = held_ ? end(held_) : IPCCACHE_SUCCESS;
        if (status == IPCCACHE_SUCCESS)
            held_ = nullptr;
        return status;
    }

  private:
    T *held_ = nullptr;
};

} // namespace detail

/* A range of this process's memory, registered from ipccache_register to ipccache_deregister. Let
 * it go, or revoke the range, before the memory is freed. */
class region : public detail::owner<ipccache_region_t, ipccache_deregister>
{
  public:
    using owner::owner;

    /* On success, what was registered before is deregistered. */
    ipccache_status_t register_range(const void *ptr, size_t size) noexcept
    {
        ipccache_region_t *next = nullptr;
        return take(ipccache_register(&next, ptr, size), next);
    }
    /* Any range inside the region. */
    ipccache_status_t export_range(ipccache_desc_t &desc, const void *ptr,
                                   size_t size) const noexcept
    {
        return ipc_handle_export_region(&desc, get(), ptr, size);
    }
    /* Succeeds on an empty region. */
    ipccache_status_t deregister() noexcept
    {
        return let_go();
    }
};

/* A fence, from ipccache_fence_create or ipccache_fence_open to ipccache_fence_close. */
class fence : public detail::owner<ipccache_fence_t, ipccache_fence_close>
{
  public:
    using owner::owner;

    /* On success, each of these three closes what was open before. */
    ipccache_status_t create(ipccache_desc_t &desc) noexcept
    {
        ipccache_fence_t *next = nullptr;
        return take(ipccache_fence_create(&next, &desc), next);
    }
    ipccache_status_t open(const ipccache_desc_t &desc) noexcept
    {
        ipccache_fence_t *next = nullptr;
        return take(ipccache_fence_open(&next, &desc), next);
    }
    ipccache_status_t try_open(const ipccache_desc_t &desc) noexcept
    {
        ipccache_fence_t *next = nullptr;
        return take(ipccache_fence_try_open(&next, &desc), next);
    }
    /* Succeeds on an empty fence. */
    ipccache_status_t close() noexcept
    {
        return let_go();
    }

    ipccache_status_t signal(uint64_t value, void *stream = IPCCACHE_SYNC,
                             int device = IPCCACHE_CURRENT_DEVICE) noexcept
    {
        return ipccache_fence_signal(get(), value, device, stream);
    }
    ipccache_status_t wait(uint64_t value, int timeout_ms = -1) const noexcept
    {
        return ipccache_fence_wait(get(), value, timeout_ms);
    }
    ipccache_status_t wait_async(uint64_t value, void *stream,
                                 int device = IPCCACHE_CURRENT_DEVICE) const noexcept
    {
        return ipccache_fence_wait_async(get(), value, device, stream);
    }
    ipccache_status_t query(uint64_t *value, int *broken = nullptr) const noexcept
    {
        return ipccache_fence_query(get(), value, broken);
    }
};

} // namespace ipccache

#endif
