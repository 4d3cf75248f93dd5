#include "loans/layout.hpp"

#include "loans/staging.hpp"

#include <algorithm>
#include <cstring>
#include <tuple>

namespace loans
{
namespace
{

/* The largest itemsize of a framework that counts offsets in elements. */
constexpr uintptr_t STORAGE_UNIT = 16;

/* An array that has bytes. It shares a block with all that overlap it from `claim` to `high`. */
struct Member {
    uint32_t place, array;
    uintptr_t claim, low, high;
};

/* A block, by its addresses in the owner and its run of members. */
struct Group {
    uint32_t place;
    uintptr_t low, high;
    size_t first, end;
};

std::vector<Member> sorted_members(Token &token, const std::vector<Source> &sources)
{
    std::vector<Member> members;
    members.reserve(sources.size());
    for (uint32_t i = 0; i < sources.size(); i++) {
        Token::Array &array = token.arrays[i];
        array.block = NO_BLOCK;
        array.offset = 0;
        Extent extent = extent_of(token, array);
        if (extent.low == extent.high)
            continue;
        if (!sources[i].address)
            throw Error(IPCCACHE_ERR_INVALID, "a tensor has elements but no memory");
        uintptr_t low = sources[i].address + static_cast<uintptr_t>(extent.low);
        uintptr_t high = sources[i].address + static_cast<uintptr_t>(extent.high);
        uintptr_t claim = sources[i].storage ? std::min(sources[i].storage, low) : low;
        members.push_back({token.types[array.type].place, i, claim, low, high});
    }
    std::sort(members.begin(), members.end(), [](const Member &a, const Member &b) {
        return std::tie(a.place, a.claim) < std::tie(b.place, b.claim);
    });
    return members;
}

std::vector<Group> groups_of(const std::vector<Member> &members)
{
    std::vector<Group> groups;
    for (size_t i = 0; i < members.size(); i++) {
        const Member &member = members[i];
        if (groups.empty() || groups.back().place != member.place ||
            groups.back().high <= member.claim)
            groups.push_back({member.place, member.low, member.high, i, i});
        Group &group = groups.back();
        uintptr_t low = member.low - (member.low - members[group.first].claim) % STORAGE_UNIT;
        group.low = std::min(group.low, low);
        group.high = std::max(group.high, member.high);
        group.end = i + 1;
    }
    return groups;
}

void add_span(Token &token, uint32_t place, uintptr_t low, uintptr_t high)
{
    Token::Span &span = token.spans.emplace_back();
    span.place = place;
    span.size = high - low;
    check(ipc_handle_export(&span.memory, reinterpret_cast<void *>(low), span.size));
}

/* For a block of the span that is to be added next. */
void add_block(Token &token, uint64_t offset, const Group &group)
{
    token.blocks.push_back(
        {static_cast<uint32_t>(token.spans.size()), offset, group.high - group.low});
}

/* An array as runs of bytes, with gaps too large to copy between them, as in a table's column. */
struct Runs {
    size_t size;
    std::vector<Token::Axis> axes; /* along which the runs repeat; the strides are positive */
};

Runs runs_of(const Token &token, const Member &member)
{
    constexpr size_t SMALL_GAP = 4096;
    if (member.high - member.low <= SMALL_GAP)
        return {member.high - member.low, {}};
    const Token::Array &array = token.arrays[member.array];
    std::vector<Token::Axis> axes;
    for (size_t i = array.first_axis; i < array.first_axis + array.rank; i++)
        if (token.axes[i].length > 1)
            axes.push_back({token.axes[i].length, std::abs(token.axes[i].stride)});
    std::sort(axes.begin(), axes.end(), [](auto a, auto b) { return a.stride < b.stride; });
    size_t size = token.types[array.type].itemsize;
    auto axis = axes.begin();
    for (; axis != axes.end() && static_cast<size_t>(axis->stride) <= size + SMALL_GAP; ++axis)
        size += static_cast<size_t>((axis->length - 1) * axis->stride);
    axes.erase(axes.begin(), axis);
    return {size, std::move(axes)};
}

void copy_runs(char *to, const char *from, const Runs &runs, size_t axes)
{
    if (axes == 0) {
        std::memcpy(to, from, runs.size);
        return;
    }
    const auto &[length, stride] = runs.axes[axes - 1];
    for (int64_t i = 0; i < length; i++)
        copy_runs(to + i * stride, from + i * stride, runs, axes - 1);
}

/* Skips what lies between the members, and copies what dense ones have in common once. */
void copy_group(char *copy, const Token &token, const Group &group, std::vector<Member> &members)
{
    auto first = members.begin() + static_cast<ptrdiff_t>(group.first);
    auto end = members.begin() + static_cast<ptrdiff_t>(group.end);
    std::sort(first, end, [](const Member &a, const Member &b) { return a.low < b.low; });
    uintptr_t done = 0;
    for (auto member = first; member != end; ++member) {
        Runs runs = runs_of(token, *member);
        uintptr_t from = member->low;
        if (runs.axes.empty()) {
            from = std::max(done, from);
            done = std::max(done, member->high);
            runs.size = done - from;
        }
        copy_runs(copy + (from - group.low), reinterpret_cast<char *>(from), runs,
                  runs.axes.size());
    }
}

/* All host blocks go into one span, each aligned as it is in the owner. */
std::shared_ptr<char> stage_host(Token &token, const std::vector<Group> &groups,
                                 std::vector<Member> &members)
{
    uint64_t size = 0;
    for (size_t i = 0; i < groups.size() && groups[i].place == HOST_PLACE; i++) {
        size += (groups[i].low - size) % STAGING_ALIGNMENT;
        add_block(token, size, groups[i]);
        size += token.blocks.back().size;
    }
    if (size == 0)
        return nullptr;
    std::shared_ptr<char> copy = staging_allocate(size);
    for (size_t i = 0; i < token.blocks.size(); i++)
        copy_group(copy.get() + token.blocks[i].offset, token, groups[i], members);
    auto address = reinterpret_cast<uintptr_t>(copy.get());
    add_span(token, HOST_PLACE, address, address + size);
    return copy;
}

struct Allocation {
    uintptr_t low, high;
    bool chunks;
};

Allocation allocation_of(const Group &group, const std::string &advice)
{
    ipccache_memory_info_t info;
    check(ipccache_query(&info, sizeof(info), reinterpret_cast<void *>(group.low),
                         group.high - group.low));
    /* A pool's owner must revoke before each free, which no framework does. */
    const char *cause = info.kind == IPCCACHE_KIND_POOL
                            ? "memory from cudaMallocAsync or hipMallocAsync cannot be lent"
                        : info.kind == IPCCACHE_KIND_PLAIN
                            ? "the library sees no GPU memory there; `ipccache info` says why"
                            : info.remedy;
    if (cause)
        throw Error(IPCCACHE_ERR_UNSUPPORTED, cause + (advice.empty() ? "" : ". " + advice));
    auto base = reinterpret_cast<uintptr_t>(info.base);
    return {base, base + info.size, info.kind == IPCCACHE_KIND_VMM};
}

/* One span serves all the blocks of an allocation, and of VMM chunks that lie end to end: a miss
 * costs much less for each chunk of a long run. */
void export_devices(Token &token, const std::vector<Group> &groups,
                    const std::vector<Member> &members, const std::vector<Source> &sources)
{
    const Group *first = nullptr, *last = nullptr;
    Allocation covered = {};
    for (size_t i = token.blocks.size(); i < groups.size(); i++) {
        const Group &group = groups[i];
        bool joins = first && group.place == first->place;
        if (!joins || group.high > covered.high) {
            Allocation next = allocation_of(group, *sources[members[group.first].array].advice);
            joins = joins && covered.chunks && next.chunks && next.low <= covered.high;
            covered = next;
        }
        if (first && !joins)
            add_span(token, first->place, first->low, last->high);
        first = joins ? first : &group;
        last = &group;
        add_block(token, group.low - first->low, group);
    }
    if (first)
        add_span(token, first->place, first->low, last->high);
}

} // namespace

std::shared_ptr<char> lay_out(Token &token, const std::vector<Source> &sources)
{
    std::vector<Member> members = sorted_members(token, sources);
    std::vector<Group> groups = groups_of(members);
    for (uint32_t block = 0; block < groups.size(); block++) {
        for (size_t i = groups[block].first; i < groups[block].end; i++) {
            Token::Array &array = token.arrays[members[i].array];
            array.block = block;
            array.offset = sources[members[i].array].address - groups[block].low;
        }
    }
    std::shared_ptr<char> copy = stage_host(token, groups, members);
    export_devices(token, groups, members, sources);
    return copy;
}

} // namespace loans
