/* libfabric, Open MPI on top of it, and Gloo. */
#include "hosts.h"

#define FI_PINGPONG_PORT 47592

/* libfabric ignores loopback. */
static const char *outer_address(struct daemon_pair hosts)
{
    skip_unless_root();
    return hosts.server == hosts.client ? HOST_ADDRESS : hosts.server->address;
}

static void fi_pingpong(struct daemon_pair hosts, const char *endpoint, int size)
{
    const char *command = text("fi_pingpong %s -c -I 10 -S %d", endpoint, size);

    converse(hosts, (struct conversation){.server = command,
                                          .client = text("%s %s", command, outer_address(hosts)),
                                          .tcp_port = FI_PINGPONG_PORT,
                                          .least_bytes = 2 * 10 * size});
}

TestOnBoth(libfabric, pingpong)
{
    skip_unless_installed("fi_pingpong");
    for (int size = 64; size <= 1 << 20; size *= 128) {
        fi_pingpong(hosts, "-p verbs -e msg", size);
        fi_pingpong(hosts, "-p verbs -e rdm", size);
    }
}

/* Stands in for ssh. Open MPI tells hosts apart by name. */
static const char *second_host_flags(struct daemon_pair hosts)
{
    const char *agent = scratch_path("agent");

    write_text(agent, text("#!/bin/sh\nshift\nWEFT_SOCKET=%s exec nsenter --net=%s unshare --uts sh -c "
                           "\"hostname second; $*\"\n",
                           hosts.client->socket, hosts.client->options.netns->path));
    shell(NULL, "chmod +x %s", agent);
    return text("--allow-run-as-root --mca plm_rsh_agent %s -H %s:2,%s:2 %s run --", agent,
                hosts.server->address, hosts.client->address, build_path("app/weft/weft"));
}

TestOnBoth(open_mpi, four_ranks)
{
    struct launch launch = {.daemon = hosts.server, .weft_run = true, .limit_s = 280};
    int64_t before = placed_bytes(hosts);

    skip_unless_root();
    skip_unless_installed("mpicc");
    run_ok(PLAIN, "mpicc -O2 -o ranks %s", source_path("tests/interop/ecosystem/mpi_ranks.c"));
    struct process *mpirun =
        run_ok(launch, "mpirun --oversubscribe --bind-to none -np 4 %s %s",
               hosts.server == hosts.client ? "" : second_host_flags(hosts), scratch_path("ranks"));
    must(process_printed(mpirun, "4 ranks agree"), "%s", process_report(mpirun));
    /* Each rank receives 85 MiB of messages, and 32 MiB each by put and get: none may take another way. */
    expect_placed(hosts, before, 4 * (INT64_C(149) << 20));
}

TestOnBoth(gloo, allreduce)
{
    struct process *ranks[4];
    int64_t before = placed_bytes(hosts);

    skip_unless_installed("g++");
    if (run(PLAIN, "test -d /usr/include/gloo")->status != 0)
        cr_skip_test("libgloo-dev is not installed");
    run_ok(PLAIN, "g++ -o allreduce %s -lgloo -pthread",
           source_path("tests/interop/ecosystem/gloo_allreduce.cc"));
    for (int rank = 0; rank < 4; rank++)
        ranks[rank] = spawn(ON(rank % 2 ? hosts.client : hosts.server), "./allreduce %d 4 .", rank);
    for (int rank = 0; rank < 4; rank++)
        process_wait(ranks[rank]);
    for (int rank = 0; rank < 4; rank++)
        cr_expect_eq(ranks[rank]->status, 0, "%s", process_report(ranks[rank]));
    expect_placed(hosts, before, 4 * (INT64_C(4) << 20));
}
