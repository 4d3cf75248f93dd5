/* The Python package's token parser. What it accepts must be safe to follow, and must come out of
 * the encoder as it went in. */
#include "loans/token.hpp"

#include <cstdio>
#include <cstdlib>

namespace
{

using loans::Token;

constexpr size_t HEADER_SIZE = 24, MINOR_VERSION_AT = 6;

void require(bool holds, const char *what)
{
    if (!holds) {
        (void)fprintf(stderr, "FAILED: %s\n", what);
        abort();
    }
}

std::string valid_token()
{
    ipccache_desc_t desc = {{'I', 'P', 'C', 'd', 1, 0, 96, 0}};
    Token token = {};
    token.table = desc;
    token.places = 2;
    token.slots = {0, 1};
    token.ready = {{1, 5, desc}};
    token.spans = {{0, 64, desc}, {1, 4096, desc}};
    token.blocks = {{0, 0, 64}, {1, 96, 4000}};
    token.types = {{0, 8, "a"}, {1, 2, "b"}};
    token.arrays = {
        {0, 0, 56, 1, 0}, {1, 1, 0, 2, 0}, {1, loans::NO_BLOCK, 0, 1, 0}, {1, 1, 2, 0, 0}};
    token.axes = {{8, -8}, {20, 200}, {100, 2}, {0, 2}};
    token.structure = "[]";
    return loans::token_encode(token);
}

/* With arithmetic of its own, which cannot overflow where the parser's has not. */
void check_array(const Token &token, const Token::Array &array)
{
    __extension__ using Wide = __int128;
    const Token::Type &type = token.types.at(array.type);
    require(type.place < token.places, "a type is on a device");
    bool empty = type.itemsize == 0;
    for (size_t i = 0; i < array.rank; i++)
        empty |= token.axes.at(array.first_axis + i).length == 0;
    require(empty == (array.block == loans::NO_BLOCK), "only an empty array has no block");
    if (empty)
        return;
    Wide low = array.offset, high = low + type.itemsize;
    for (size_t i = 0; i < array.rank; i++) {
        const Token::Axis &axis = token.axes[array.first_axis + i];
        require(axis.length > 0, "no length is negative");
        (axis.stride < 0 ? low : high) += Wide{axis.length - 1} * axis.stride;
    }
    const Token::Block &block = token.blocks.at(array.block);
    const Token::Span &span = token.spans.at(block.span);
    require(span.place == type.place, "an array is on its type's device");
    require(low >= 0 && high <= block.size && Wide{block.offset} + block.size <= span.size,
            "an array lies in its export");
}

bool parse(const std::string &bytes)
{
    Token token;
    try {
        token = loans::token_decode(bytes);
    } catch (const loans::Error &error) {
        require(error.status() == IPCCACHE_ERR_INVALID || error.status() == IPCCACHE_ERR_VERSION,
                "a refusal blames the token");
        return false;
    }
    for (const auto &array : token.arrays)
        check_array(token, array);
    if (!bytes[MINOR_VERSION_AT] && !bytes[MINOR_VERSION_AT + 1])
        require(loans::token_encode(token) == bytes, "it encodes to the same bytes");
    return true;
}

} // namespace

/* The input as it is; then as changes to a valid token, with the checksum put right. */
extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const std::string valid = valid_token();
    static const bool accepted = parse(valid);
    require(accepted, "the unchanged token is accepted");
    parse({reinterpret_cast<const char *>(data), size});

    std::string bytes = valid;
    for (; size >= 4; data += 4, size -= 4) {
        size_t at = (data[0] | size_t{data[1]} << 8) % bytes.size();
        if (data[2] == 1)
            bytes.insert(at, 1, static_cast<char>(data[3]));
        else if (data[2] == 2 && bytes.size() > HEADER_SIZE)
            bytes.erase(at, 1);
        else
            bytes[at] = static_cast<char>(data[3]);
    }
    loans::token_seal(bytes);
    parse(bytes);
    return 0;
}
