/* Wireshark's dissectors read what `weft capture` records. */
#include "rig.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

/* The payloads are noise, so the protocols that run over RDMA must not be guessed at. */
#define TSHARK                                                                                               \
    "tshark -r capture.pcapng -o tcp.try_heuristic_first:TRUE -o tcp.check_checksum:TRUE -o "                \
    "ip.check_checksum:TRUE "                                                                                \
    "--disable-protocol rpcordma --disable-protocol smb_direct --disable-protocol iser "

TestSuite(tshark, .fini = rig_report);

static int64_t count(const char *haystack, const char *needle)
{
    int64_t found = 0;

    for (const char *at = haystack; (at = strstr(at, needle)) != NULL; at++)
        found++;
    return found;
}

/* Returns how many FPDUs crossed. */
static int64_t record_every_opcode(bool markers)
{
    struct startup request = USUAL_STARTUP;
    struct process *capture = spawn(BESIDE(rig.weftd), "weft capture -w capture.pcapng");

    eventually(run(PLAIN, "test -s capture.pcapng")->status == 0, "%s", process_report(capture));
    request.markers = markers;
    struct link link = link_from_peer(request, NULL);
    /*
     * With markers, Wireshark 4.0 loses a stream at a segment that holds two FPDUs. Writes of this size leave
     * no room for their Immediate Data; smaller ones show that it is decoded beside them when markers are
     * off.
     */
    exchange_every_opcode(&link, markers ? 1400 : 1000);
    weft_writes(&link, 5000);
    peer_reads(&link, 5000);
    peer_send(link.peer, read_request_message(link.peer, (struct read_request){.length = 1}));
    peer_expect_terminate(link.peer);
    peer_expect_fin(link.peer);

    int64_t fpdus = link.peer->fpdus;

    link_destroy(&link);
    eventually(rig_stat("device.streams") == 0);
    must(process_end(capture, SIGINT) == 0, "%s", process_report(capture));
    return fpdus;
}

static void decode_every_opcode(bool markers)
{
    skip_unless_installed("tshark");
    rig_start(markers ? "--set mpa.markers=on" : "");

    int64_t fpdus = record_every_opcode(markers);
    const char *decoded = run_ok(PLAIN, TSHARK "-V")->out;
    const char *opcodes =
        run_ok(PLAIN, TSHARK "-Y 'ip.src == " WEFT_ADDRESS "' -T fields -e iwarp_rdma.opcode")->out;

    must(count(decoded, "Request frame header") == 1 && count(decoded, "Reply frame header") == 1);
    must_eq(count(decoded, "(Good CRC32)"), fpdus);
    must_eq(count(decoded, "Bad CRC32"), 0);
    must_eq(count(decoded, "Malformed"), 0);
    must_eq(count(decoded, "Expert Info (Error"), 0);
    must_eq(count(decoded, "FPDU back pointer") > 0, markers);
    must(count(decoded, "Invalid STag") > 0);
    for (unsigned opcode = 0; opcode < OP_COUNT; opcode++)
        must(count(opcodes, text("0x%02x", opcode)) > 0, "opcode %u is not among %s", opcode, opcodes);
    rig_stop();
}

Test(tshark, decodes_every_opcode)
{
    decode_every_opcode(false);
}

Test(tshark, decodes_every_opcode_with_markers)
{
    decode_every_opcode(true);
}
