/* One short run of each family of stock programs. tests/interop/ecosystem has all their variants. */
#include "hosts.h"

TestOnBoth(programs, perftest)
{
    perftest(hosts, "ib_write_bw", "", 65536, 50);
    perftest(hosts, "ib_send_bw", "--use-srq", 4096, 600);
    perftest(hosts, "ib_read_lat", "-e", 64, 50);
    perftest(hosts, "ib_atomic_bw", "-R", 8, 50);
}

TestOnBoth(programs, pingpongs)
{
    static const char *const commands[] = {"ibv_rc_pingpong", "ibv_rc_pingpong -e", "ibv_rc_pingpong -N -t",
                                           "ibv_srq_pingpong"};

    skip_unless_installed("ibv_rc_pingpong");
    for (size_t i = 0; i < sizeof(commands) / sizeof(*commands); i++) {
        uint16_t port = unused_port();
        const char *command = text("%s -g 0 -c -s 8192 -n 64 -p %u", commands[i], port);
        struct process *client =
            converse(hosts, (struct conversation){.server = command,
                                                  .client = text("%s %s", command, hosts.server->address),
                                                  .tcp_port = port,
                                                  .least_bytes = 64 * 8192});

        must(process_printed(client, "64 iters in") && !process_printed(client, "invalid data"));
    }
}

TestOnBoth(programs, rdma_cm_variants)
{
    const char *address = hosts.server->address;

    skip_unless_installed("rping");
    struct process *own_qp =
        converse(hosts, (struct conversation){.server = "rping -s -q -C 5 -S 1000 -V",
                                              .client = text("rping -c -q -C 5 -S 1000 -V -v -a %s", address),
                                              .least_bytes = 2 * 5 * 1000});
    must(process_printed(own_qp, "rdma-ping-4"));
    struct process *migrating =
        converse(hosts, (struct conversation){.server = "ucmatose -m -c 4",
                                              .client = text("ucmatose -m -c 4 -s %s", address),
                                              .least_bytes = 2 * 4 * 10 * 100});
    must(process_printed(migrating, "return status 0"));
}

TestOnBoth(programs, rstream)
{
    const char *command = "rstream -S 4096 -C 10 -I 2 -T v";

    skip_unless_installed("rstream");
    struct process *client =
        converse(hosts, (struct conversation){.server = command,
                                              .client = text("%s -s %s", command, hosts.server->address),
                                              .least_bytes = 2 * 20 * 4096});
    must(process_printed(client, "custom"), "%s", process_report(client));
}
