/* C++11 owners for an acquired ref, an open handle and a region: move-only, and they throw nothing.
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

/* A range of this process's memory, from ipccache_register to ipccache_deregister. Let it go, or
 * revoke the range, before the memory is freed. Since 1.1. */
class region
{
  public:
    region() noexcept = default;
    /* Takes over a region from the C API. */
    explicit region(ipccache_region_t *held) noexcept : region_(held)
    {
    }
    region(const region &) = delete;
    region &operator=(const region &) = delete;
    region(region &&other) noexcept : region_(other.detach())
    {
    }
    region &operator=(region &&other) noexcept
    {
        replace(other.detach());
        return *this;
    }
    ~region()
    {
        deregister();
    }

    /* On success, what was registered before is deregistered. */
    ipccache_status_t register_range(const void *ptr, size_t size) noexcept
    {
        ipccache_region_t *next = nullptr;
        const ipccache_status_t status = ipccache_register(&next, ptr, size);
        if (status == IPCCACHE_SUCCESS)
            replace(next);
        return status;
    }
    /* Any range inside the region. */
    ipccache_status_t export_range(ipccache_desc_t &desc, const void *ptr,
                                   size_t size) const noexcept
    {
        return ipc_handle_export_region(&desc, region_, ptr, size);
    }
    /* Succeeds on an empty region. */
    ipccache_status_t deregister() noexcept
    {
        const ipccache_status_t status = region_ ? ipccache_deregister(region_) : IPCCACHE_SUCCESS;
        if (status == IPCCACHE_SUCCESS)
            region_ = nullptr;
        return status;
    }
    /* Hands the region to the caller, who must deregister it. */
    ipccache_region_t *detach() noexcept
    {
        ipccache_region_t *const held = region_;
        region_ = nullptr;
        return held;
    }

    ipccache_region_t *get() const noexcept
    {
        return region_;
    }
    explicit operator bool() const noexcept
    {
        return region_ != nullptr;
    }

  private:
    void replace(ipccache_region_t *next) noexcept
    {
        deregister();
        region_ = next;
    }

    ipccache_region_t *region_ = nullptr;
};

} // namespace ipccache

#endif
