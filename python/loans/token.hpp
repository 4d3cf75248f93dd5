/* A loan as bytes. docs/formats.md has the layout, which is a released format. */
#ifndef LOANS_TOKEN_HPP
#define LOANS_TOKEN_HPP

#include "loans/common.hpp"

#include <string_view>
#include <vector>

namespace loans
{

constexpr size_t TOKEN_MAX_SIZE = size_t{256} << 20;
constexpr uint32_t MAX_HOLDERS = 4096, MAX_RANK = 64, MAX_PLACES = 65;
/* A place is where memory lies: the host, or one of the owner's GPUs, numbered from 1. */
constexpr uint32_t HOST_PLACE = 0;
constexpr uint32_t NO_BLOCK = UINT32_MAX;

struct Token {
    /* The owner's work on a place is done when this fence has this value. */
    struct Ready {
        uint32_t place;
        uint64_t value;
        ipccache_desc_t fence;
    };
    /* One export. */
    struct Span {
        uint32_t place;
        uint64_t size;
        ipccache_desc_t memory;
    };
    /* The memory of arrays that share a storage or overlap. */
    struct Block {
        uint32_t span;
        uint64_t offset, size;
    };
    /* The label tells the holder the framework and the dtype. */
    struct Type {
        uint32_t place, itemsize;
        std::string label;
    };
    struct Array {
        uint32_t type, block; /* NO_BLOCK if it has no bytes */
        uint64_t offset;      /* of element 0, in the block */
        uint32_t rank;
        size_t first_axis; /* in `axes`; not stored */
    };
    struct Axis {
        int64_t length, stride; /* the stride is in bytes */
    };

    ipccache_desc_t table;
    uint64_t serial;
    uint32_t places;
    std::vector<uint32_t> slots;
    std::vector<Ready> ready;
    std::vector<Span> spans;
    std::vector<Block> blocks;
    std::vector<Type> types;
    std::vector<Array> arrays;
    std::vector<Axis> axes;
    std::string structure; /* the containers round the arrays */
};

/* An array's bytes, counted from element 0: the lowest, and the one after the highest. */
struct Extent {
    int64_t low, high;
};
/* Both are 0 for an array with no bytes. Throws if a length is negative or a sum overflows. */
Extent extent_of(const Token &token, const Token::Array &array);

std::string token_encode(const Token &token);
/* Every index of the result is in range, and every array lies in its block and span. */
Token token_decode(std::string_view bytes);
/* Writes the size and the checksum into bytes that are at least a header long. */
void token_seal(std::string &bytes);

} // namespace loans

#endif
