/* The Python package's released formats, byte for byte. As in formats.c, never edit these bytes.
 * tests/python/test_tokens.py has the texts inside a token. */
#include "loans/table.hpp"
#include "loans/token.hpp"

extern "C" {
#include "hex.h"
}

namespace
{

using loans::LoanTable;
using loans::Phase;

const char *const token_1_1 =
    "49504374 0100 0000 1a02000000000000 209b30986eb8d921 60000000 49504364 0100 6000 "
    "0101010101010101 "
    "00000000000000000000000000000000000000000000000000000000000000000000000000000000 "
    "00000000000000000000000000000000000000000000000000000000000000000000000000000000 "
    "0900000000000000 02000000 02000000 05000000 06000000 01000000 01000000 4d00000000000000 "
    "60000000 49504364 0100 6000 0202020202020202 "
    "00000000000000000000000000000000000000000000000000000000000000000000000000000000 "
    "00000000000000000000000000000000000000000000000000000000000000000000000000000000 01000000 "
    "01000000 0010000000000000 60000000 49504364 0100 6000 0303030303030303 "
    "00000000000000000000000000000000000000000000000000000000000000000000000000000000 "
    "00000000000000000000000000000000000000000000000000000000000000000000000000000000 01000000 "
    "00000000 0002000000000000 1800000000000000 01000000 01000000 04000000 04000000 74797065 "
    "02000000 00000000 00000000 0c00000000000000 02000000 00000000 ffffffff 0000000000000000 "
    "01000000 03000000 0200000000000000 f4ffffffffffffff 0300000000000000 0400000000000000 "
    "0000000000000000 0400000000000000 0e000000 5b226c697374222c5b302c315d5d";

/* A token looks only at a descriptor's length. */
ipccache_desc_t descriptor(int fill)
{
    ipccache_desc_t desc = {};
    memset(desc.bytes + from_hex("49504364 0100 6000", desc.bytes), fill, 8);
    return desc;
}

void test_a_token_is_written_and_read_as_released(void ** /*state*/)
{
    loans::Token token;
    token.table = descriptor(1);
    token.serial = 9;
    token.places = 2;
    token.slots = {5, 6};
    token.ready = {{1, 77, descriptor(2)}};
    token.spans = {{1, 4096, descriptor(3)}};
    token.blocks = {{0, 512, 24}};
    token.types = {{1, 4, "type"}};
    token.arrays = {{0, 0, 12, 2, 0}, {0, loans::NO_BLOCK, 0, 1, 2}};
    token.axes = {{2, -12}, {3, 4}, {0, 4}};
    token.structure = R"(["list",[0,1]])";
    std::string written = loans::token_encode(token);
    expect_bytes(written.data(), written.size(), token_1_1);

    char golden[1024];
    written = loans::token_encode(loans::token_decode({golden, from_hex(token_1_1, golden)}));
    expect_bytes(written.data(), written.size(), token_1_1);
}

void test_the_loan_table_is_as_released(void ** /*state*/)
{
    static LoanTable table;
    table.fences_used = 2;
    table.last_cancelled = 3;
    table.fences[1].state = LoanTable::Fence::LISTED;
    table.fences[1].descriptor[0] = 'I';
    table.slots[1].state = loans::slot_state(0xabc, Phase::RETURNING, 0x102);
    table.slots[1].value = 7;
    const char *bytes = reinterpret_cast<const char *>(&table);
    expect_bytes(bytes, 16, "0200000000000000 0300000000000000");
    expect_bytes(bytes + 0x200, 9, "0200000000000000 49");
    expect_bytes(bytes + 0x200110, 16, "0201c3ab00000000 0700000000000000");
    assert_int_equal(sizeof(table), 0x600100);

    assert_int_equal(loans::serial_of(0xabc30102), 0xabc);
    assert_true(loans::phase_of(0xabc30102) == Phase::RETURNING);
    assert_int_equal(loans::fence_of(0xabc30102), 0x102);
    const Phase phases[] = {Phase::UNUSED,    Phase::OFFERED,  Phase::HELD,
                            Phase::RETURNING, Phase::RETURNED, Phase::CANCELLED};
    expect_bytes(phases, sizeof(phases), "000102030405");
    assert_int_equal(LoanTable::Fence::FREE, 0);
    assert_int_equal(LoanTable::Fence::FILLING, 1);
}

} // namespace

int main()
{
    const CMUnitTest tests[] = {
        cmocka_unit_test(test_a_token_is_written_and_read_as_released),
        cmocka_unit_test(test_the_loan_table_is_as_released),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
