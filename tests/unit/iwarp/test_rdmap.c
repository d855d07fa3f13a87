#include <criterion/criterion.h>

#include <iwarp/rdmap.h>

static const uint8_t write_header[] = {0xc1, 0x40, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12};
static const uint8_t read_request[46] = {0x41, 0x41, [9] = 1, [13] = 7, [45] = 0x99};

Test(ddp, a_tagged_header_is_big_endian)
{
    struct ddp_header header;
    uint8_t encoded[DDP_UNTAGGED_BYTES];

    cr_assert_eq(ddp_decode(write_header, &header), TERM_NONE);
    cr_assert(header.tagged && header.last && header.stag == 0x01020304 && header.to == 0x05060708090a0b0c);
    ddp_encode(encoded, &header);
    cr_assert_arr_eq(encoded, write_header, sizeof(write_header));
}

Test(ddp, each_model_has_its_own_version_error)
{
    struct ddp_header header;

    cr_assert_eq(ddp_decode((uint8_t[18]){0x82}, &header), TERM_DDP_TAGGED_VERSION);
    cr_assert_eq(ddp_decode((uint8_t[18]){0x00}, &header), TERM_DDP_UNTAGGED_VERSION);
}

Test(ddp, a_range_is_checked_to_the_byte_and_cannot_overflow)
{
    cr_assert_eq(ddp_check_range(100, 10, 100, 10), TERM_NONE);
    cr_assert_eq(ddp_check_range(100, 10, 99, 1), TERM_DDP_BOUNDS);
    cr_assert_eq(ddp_check_range(100, 10, 101, 10), TERM_DDP_BOUNDS);
    cr_assert_eq(ddp_check_range(100, 10, UINT64_MAX - 1, 102), TERM_DDP_TO_WRAP);
}

Test(ddp, an_msn_counts_messages_and_wraps)
{
    struct ddp_queue queue = {.msn = UINT32_MAX};

    ddp_advance(&queue, false, 100);
    cr_assert_eq(ddp_check_order(&queue, &(struct ddp_header){.msn = UINT32_MAX, .mo = 100}), TERM_NONE);
    cr_assert_eq(ddp_check_order(&queue, &(struct ddp_header){.msn = UINT32_MAX, .mo = 99}), TERM_DDP_MO);
    ddp_advance(&queue, true, 1);
    cr_assert_eq(ddp_check_order(&queue, &(struct ddp_header){.msn = 0}), TERM_NONE);
    cr_assert_eq(ddp_check_order(&queue, &(struct ddp_header){.msn = 1}), TERM_DDP_MSN);
}

Test(rdmap, an_opcode_must_come_in_its_own_form)
{
    struct ddp_header read = rdmap_header(RDMAP_READ_REQUEST);
    struct ddp_header private = rdmap_header(RDMAP_SEND_IMMEDIATE);

    cr_assert_eq(rdmap_check(&read, 28, false), TERM_NONE);
    cr_assert_eq(rdmap_check(&read, 29, false), TERM_DDP_TOO_LONG);
    cr_assert_eq(rdmap_check(&read, 27, false), TERM_RDMAP_MALFORMED);
    read.qn = 0;
    cr_assert_eq(rdmap_check(&read, 28, false), TERM_RDMAP_OPCODE);
    read.qn = 4;
    cr_assert_eq(rdmap_check(&read, 28, false), TERM_DDP_INVALID_QN);
    cr_assert_eq(rdmap_check(&(struct ddp_header){.ulp_control = 0x83}, 0, false), TERM_RDMAP_VERSION);
    cr_assert_eq(rdmap_check(&(struct ddp_header){.ulp_control = 0x4f}, 0, true), TERM_RDMAP_OPCODE);
    cr_assert_eq(rdmap_check(&private, 0, false), TERM_RDMAP_OPCODE);
    cr_assert_eq(rdmap_check(&private, 0, true), TERM_NONE);
}

Test(rdmap, an_add_mask_cuts_the_carry)
{
    cr_assert_eq(rdmap_atomic_apply(&(struct rdmap_atomic){.data = 1}, UINT32_MAX), UINT64_C(1) << 32);
    cr_assert_eq(rdmap_atomic_apply(&(struct rdmap_atomic){.data = 0x0101, .data_mask = 0x80}, 0x01ff),
                 0x0200);
}

Test(rdmap, a_swap_compares_and_changes_only_masked_bits)
{
    struct rdmap_atomic swap = {RDMAP_ATOMIC_COMPARE_SWAP, 0xaaaa, 0xff00, 0x0034, 0x00ff};

    cr_assert_eq(rdmap_atomic_apply(&swap, 0x1234), 0xaa34);
    cr_assert_eq(rdmap_atomic_apply(&swap, 0x1235), 0x1235);
}

Test(rdmap, a_terminate_carries_the_headers_that_its_code_calls_for)
{
    const struct rdmap_culprit write = {1014, {write_header, sizeof(write_header)}};
    const struct rdmap_culprit read = {46, {read_request, sizeof(read_request)}};
    struct wire_terminate out;

    cr_assert_eq(rdmap_terminate_encode(&out, TERM_MPA_CRC, &write), 4);
    cr_assert_arr_eq(&out, "\x20\x02\x00\x00", 4);
    cr_assert_eq(rdmap_terminate_encode(&out, TERM_DDP_BOUNDS, &write), 20);
    cr_assert_arr_eq(&out, "\x11\x01\xc0\x00\x03\xf6\xc1\x40", 8);
    cr_assert_eq(rdmap_terminate_encode(&out, TERM_DDP_NO_BUFFER, &read), 24);
    cr_assert_eq(rdmap_terminate_encode(&out, TERM_RDMAP_RIGHTS, &read), 52);
    cr_assert_arr_eq(&out, "\x01\x02\xe0\x00\x00\x2e", 6);
    cr_assert_arr_eq(out.headers, read_request, sizeof(read_request));

    struct rdmap_terminate decoded = rdmap_terminate_decode(&out, 52);
    cr_assert(decoded.code == TERM_RDMAP_RIGHTS && decoded.has_header && decoded.header.msn == 7);
    for (uint32_t length = 0; length < 24; length++)
        cr_assert_not(rdmap_terminate_decode(&out, length).has_header);
}
