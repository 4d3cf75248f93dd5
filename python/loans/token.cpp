#include "loans/token.hpp"

#include <algorithm>
#include <cstring>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace loans
{
namespace
{

constexpr char MAGIC[4] = {'I', 'P', 'C', 't'};
constexpr uint16_t MAJOR = 1, MINOR = 0;

struct Header {
    char magic[4];
    uint16_t major, minor;
    uint64_t size, checksum;
};

uint64_t checksum_of(std::string_view bytes)
{
    uint64_t start = 0;
    std::memcpy(&start, bytes.data(), sizeof(start));
    bytes.remove_prefix(sizeof(Header));
    return XXH3_64bits_withSeed(bytes.data(), bytes.size(), start);
}

void require(bool holds, const char *otherwise)
{
    if (!holds)
        throw Error(IPCCACHE_ERR_INVALID, std::string("the token is damaged: ") + otherwise);
}

class Writer
{
  public:
    explicit Writer(std::string &bytes) : bytes_(bytes)
    {
    }
    template <class... Numbers> void numbers(const Numbers &...each)
    {
        (bytes_.append(reinterpret_cast<const char *>(&each), sizeof(each)), ...);
    }
    void text(std::string_view text)
    {
        numbers(static_cast<uint32_t>(text.size()));
        bytes_.append(text);
    }
    void descriptor(const ipccache_desc_t &desc)
    {
        text({reinterpret_cast<const char *>(desc.bytes), ipccache_desc_size(&desc)});
    }
    template <class T, class Each> void list(const std::vector<T> &items, Each each)
    {
        numbers(static_cast<uint32_t>(items.size()));
        std::for_each(items.begin(), items.end(), each);
    }

  private:
    std::string &bytes_;
};

class Reader
{
  public:
    explicit Reader(std::string_view bytes) : rest_(bytes)
    {
    }
    template <class... Numbers> void numbers(Numbers &...each)
    {
        (std::memcpy(&each, take(sizeof(each)).data(), sizeof(each)), ...);
    }
    void text(std::string &text)
    {
        text = take(count());
    }
    void descriptor(ipccache_desc_t &desc)
    {
        std::string_view bytes = take(count());
        require(bytes.size() <= sizeof(desc), "a descriptor is too long");
        desc = {};
        std::memcpy(desc.bytes, bytes.data(), bytes.size());
        require(!bytes.empty() && ipccache_desc_size(&desc) == bytes.size(),
                "it has something else in place of a descriptor");
    }
    /* The list grows as it is read, so that a wrong count cannot take much memory. */
    template <class T, class Each> void list(std::vector<T> &items, Each each)
    {
        for (uint32_t left = count(); left > 0; left--)
            each(items.emplace_back());
    }
    bool at_end() const
    {
        return rest_.empty();
    }

  private:
    uint32_t count()
    {
        uint32_t count = 0;
        numbers(count);
        return count;
    }
    std::string_view take(size_t size)
    {
        require(size <= rest_.size(), "a field runs past its end");
        std::string_view taken = rest_.substr(0, size);
        rest_.remove_prefix(size);
        return taken;
    }

    std::string_view rest_;
};

/* The layout, for a Writer or a Reader. */
template <class Io, class T> void transfer(Io &io, T &token)
{
    io.descriptor(token.table);
    io.numbers(token.serial, token.places);
    io.list(token.slots, [&](auto &slot) { io.numbers(slot); });
    io.list(token.ready, [&](auto &ready) {
        io.numbers(ready.place, ready.value);
        io.descriptor(ready.fence);
    });
    io.list(token.spans, [&](auto &span) {
        io.numbers(span.place, span.size);
        io.descriptor(span.memory);
    });
    io.list(token.blocks, [&](auto &block) { io.numbers(block.span, block.offset, block.size); });
    io.list(token.types, [&](auto &type) {
        io.numbers(type.place, type.itemsize);
        io.text(type.label);
    });
    io.list(token.arrays,
            [&](auto &array) { io.numbers(array.type, array.block, array.offset, array.rank); });
    io.list(token.axes, [&](auto &axis) { io.numbers(axis.length, axis.stride); });
    io.text(token.structure);
}

Header read_header(std::string_view bytes)
{
    auto refuse = [](const std::string &text) { return Error(IPCCACHE_ERR_INVALID, text); };
    auto has = [&] { return "it has " + std::to_string(bytes.size()) + " bytes"; };
    if (bytes.empty())
        throw refuse("the token is empty");
    if (std::memcmp(bytes.data(), MAGIC, std::min(bytes.size(), sizeof(MAGIC))) != 0)
        throw refuse("this is no token: it does not begin with IPCt, as bytes(loan) does");
    if (bytes.size() > TOKEN_MAX_SIZE)
        throw refuse("the token is oversized: " + has() + ", and none has more than 256 MiB");
    if (bytes.size() < sizeof(Header))
        throw refuse("the token is cut short: " + has());
    Header header;
    std::memcpy(&header, bytes.data(), sizeof(header));
    if (header.major != MAJOR)
        throw Error(IPCCACHE_ERR_VERSION, "the token is of format " + std::to_string(header.major) +
                                              ", and this release reads format 1");
    if (bytes.size() != header.size)
        throw refuse(std::string("the token is ") +
                     (bytes.size() < header.size ? "cut short: " : "oversized: ") + has() +
                     ", and says that it has " + std::to_string(header.size));
    require(header.checksum == checksum_of(bytes), "its checksum is wrong");
    return header;
}

void check_array(const Token &token, const Token::Array &array)
{
    Extent extent = extent_of(token, array);
    if (extent.low == extent.high) {
        require(array.block == NO_BLOCK, "an empty array has memory");
        return;
    }
    require(array.block < token.blocks.size(), "an array has no memory");
    const Token::Block &block = token.blocks[array.block];
    require(token.spans[block.span].place == token.types[array.type].place,
            "an array's memory is on another device");
    require(array.offset <= block.size && 0 - static_cast<uint64_t>(extent.low) <= array.offset &&
                static_cast<uint64_t>(extent.high) <= block.size - array.offset,
            "an array runs past its memory");
}

void check_references(Token &token)
{
    require(token.places > 0 && token.places <= MAX_PLACES, "it has too many devices");
    require(!token.slots.empty() && token.slots.size() <= MAX_HOLDERS,
            "it has no room for holders");
    for (const auto &ready : token.ready)
        require(ready.place != HOST_PLACE && ready.place < token.places &&
                    ready.value <= IPCCACHE_FENCE_MAX,
                "a fence is out of range");
    for (const auto &span : token.spans)
        require(span.place < token.places && span.size <= INT64_MAX, "an export is out of range");
    for (const auto &type : token.types)
        require(type.place < token.places, "a type is on no device");
    for (const auto &block : token.blocks)
        require(block.span < token.spans.size() && block.offset <= token.spans[block.span].size &&
                    block.size <= token.spans[block.span].size - block.offset,
                "a storage runs past its export");
    size_t axes = 0;
    for (auto &array : token.arrays) {
        require(array.type < token.types.size(), "an array has no type");
        require(array.rank <= MAX_RANK && array.rank <= token.axes.size() - axes,
                "an array has too many axes");
        array.first_axis = axes;
        axes += array.rank;
        check_array(token, array);
    }
}

} // namespace

Extent extent_of(const Token &token, const Token::Array &array)
{
    Extent extent = {0, token.types[array.type].itemsize};
    bool empty = extent.high == 0, overflow = false;
    int64_t elements = 1;
    for (size_t i = 0; i < array.rank; i++) {
        const auto &[length, stride] = token.axes[array.first_axis + i];
        if (length < 0)
            throw Error(IPCCACHE_ERR_INVALID, "an array has a negative length");
        empty |= length == 0;
        int64_t reach = 0;
        int64_t &end = stride < 0 ? extent.low : extent.high;
        overflow |= __builtin_mul_overflow(length - 1, stride, &reach) ||
                    __builtin_add_overflow(end, reach, &end) ||
                    __builtin_mul_overflow(elements, length, &elements);
    }
    if (overflow && !empty)
        throw Error(IPCCACHE_ERR_INVALID, "an array's size overflows");
    return empty ? Extent{0, 0} : extent;
}

void token_seal(std::string &bytes)
{
    Header header;
    std::memcpy(&header, bytes.data(), sizeof(header));
    header.size = bytes.size();
    header.checksum = checksum_of(bytes);
    std::memcpy(bytes.data(), &header, sizeof(header));
}

std::string token_encode(const Token &token)
{
    std::string bytes;
    bytes.reserve(1024 + token.arrays.size() * 80 + token.structure.size());
    Writer writer(bytes);
    writer.numbers(MAGIC, MAJOR, MINOR, uint64_t{0}, uint64_t{0});
    transfer(writer, token);
    if (bytes.size() > TOKEN_MAX_SIZE)
        throw Error(IPCCACHE_ERR_INVALID, "the token would have " + std::to_string(bytes.size()) +
                                              " bytes, and may have 256 MiB; share less at a time");
    token_seal(bytes);
    return bytes;
}

Token token_decode(std::string_view bytes)
{
    Header header = read_header(bytes);
    Reader reader(bytes.substr(sizeof(header)));
    Token token;
    transfer(reader, token);
    require(reader.at_end() || header.minor > MINOR, "it has bytes left over");
    check_references(token);
    return token;
}

} // namespace loans
