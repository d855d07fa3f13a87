#include <criterion/criterion.h>

#include <iwarp/mpa_start.h>

static struct mpa_start enhanced(uint16_t ird, uint16_t ord, uint8_t rtr)
{
    return (struct mpa_start){
        .revision = 2, .enhanced = true, .peer_to_peer = rtr, .rtr = rtr, .ird = ird, .ord = ord};
}

static uint32_t length_of(const char *frame, enum mpa_frame_kind kind)
{
    return mpa_start_length((const struct wire_mpa_start *)frame, kind);
}

Test(mpa_start, an_enhanced_request_has_rfc_6581s_layout)
{
    const char expected[] = "MPA ID Req Frame\xd0\x02\x00\x06\xc0\x10\x40\x01hi";
    struct mpa_start request = enhanced(16, 1, MPA_RTR_SEND | MPA_RTR_READ);
    uint8_t frame[MPA_START_BYTES_MAX];

    request.markers = request.crc = true;
    request.private_data = (struct span){(const uint8_t *)"hi", 2};
    cr_assert_eq(mpa_start_encode(frame, MPA_REQUEST, &request), 26);
    cr_assert_arr_eq(frame, expected, 26);
    cr_assert_eq(length_of(expected, MPA_REQUEST), 26);

    struct mpa_start decoded = mpa_start_decode(frame);
    cr_assert(decoded.markers && decoded.crc && decoded.peer_to_peer && !decoded.reject);
    cr_assert(decoded.ird == 16 && decoded.ord == 1 && decoded.rtr == request.rtr);
    cr_assert(decoded.private_data.length == 2 && decoded.private_data.data == frame + 24);
}

Test(mpa_start, a_wrong_key_revision_or_length_is_refused)
{
    cr_assert_eq(length_of("MPA ID Rep Frame\x00\x01\x00\x00", MPA_REQUEST), 0);
    cr_assert_eq(length_of("MPA ID Req Frame\x00\x00\x00\x00", MPA_REQUEST), 0);
    cr_assert_eq(length_of("MPA ID Req Frame\x00\x03\x00\x00", MPA_REQUEST), 0);
    cr_assert_eq(length_of("MPA ID Req Frame\x00\x01\x02\x01", MPA_REQUEST), 0);
    cr_assert_eq(length_of("MPA ID Req Frame\x10\x02\x00\x03", MPA_REQUEST), 0);
    cr_assert_eq(length_of("MPA ID Req Frame\x1f\x01\x02\x00", MPA_REQUEST), 532);
}

Test(mpa_start, the_responder_lowers_its_ord_and_echoes_crc)
{
    struct mpa_start request = enhanced(4, 16, MPA_RTR_ANY);
    struct mpa_start reply = {.ird = 8, .ord = 32, .markers = true};
    struct mpa_terms initiator;

    request.crc = true;
    struct mpa_terms responder = mpa_answer(&request, &reply);
    cr_assert(reply.crc && reply.enhanced && reply.peer_to_peer && reply.rtr == MPA_RTR_WRITE);
    cr_assert(responder.ord == 4 && responder.ird == 8 && responder.markers_in && !responder.markers_out);
    cr_assert_eq(mpa_agree(&request, &reply, 4, &initiator), TERM_NONE);
    cr_assert(initiator.ord == 8 && initiator.ird == 4 && initiator.markers_out &&
              initiator.rtr == MPA_RTR_WRITE);
}

Test(mpa_start, a_read_rtr_gets_an_ird_of_one)
{
    struct mpa_start request = enhanced(0, 1, MPA_RTR_READ);
    struct mpa_start reply = {0};

    cr_assert_eq(mpa_answer(&request, &reply).rtr, MPA_RTR_READ);
    cr_assert_eq(reply.ird, 1);
}

Test(mpa_start, unnegotiated_depths_are_answered_in_kind)
{
    struct mpa_start request = enhanced(MPA_DEPTH_UNNEGOTIATED, MPA_DEPTH_UNNEGOTIATED, MPA_RTR_NONE);
    struct mpa_start reply = {.ird = 8, .ord = 9};
    struct mpa_terms terms = mpa_answer(&request, &reply);

    cr_assert(reply.ird == MPA_DEPTH_UNNEGOTIATED && reply.ord == MPA_DEPTH_UNNEGOTIATED);
    cr_assert(terms.ird == 8 && terms.ord == 9);
}

Test(mpa_start, the_initiator_refuses_a_reply_that_it_cannot_honour)
{
    struct mpa_start request = enhanced(4, 4, MPA_RTR_WRITE);
    struct mpa_start greedy = enhanced(4, 5, MPA_RTR_WRITE);
    struct mpa_start other_rtr = enhanced(4, 4, MPA_RTR_SEND);
    struct mpa_terms terms;

    cr_assert_eq(mpa_agree(&request, &greedy, 4, &terms), TERM_MPA_IRD);
    cr_assert_eq(mpa_agree(&request, &greedy, 5, &terms), TERM_NONE);
    cr_assert_eq(terms.ird, 5);
    cr_assert_eq(mpa_agree(&request, &other_rtr, 4, &terms), TERM_MPA_RTR);
    cr_assert_eq(mpa_agree(&(struct mpa_start){.revision = 1}, &request, 4, &terms), TERM_MPA_BAD_START);
    cr_assert_eq(mpa_agree(&request, &(struct mpa_start){.revision = 1}, 4, &terms), TERM_NONE);
    cr_assert(terms.ord == 4 && terms.rtr == MPA_RTR_NONE);
}
