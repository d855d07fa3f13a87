"""Measurements of Weft."""

import json
import os
import time
from dataclasses import dataclass
from pathlib import Path

from .lab import CLIENT_ADDRESS, INTERFACE, SERVER_ADDRESS, Daemon, Lab, Place, Unavailable
from .peers import MIB, find_numbers
from .results import Sample

PERFTEST_PORT = 18515
HELD_CONNECTIONS = 65536


@dataclass(frozen=True)
class Link:
    """Two hosts joined by a kind of port."""

    kind: str
    mtu: int

    def ends(self, lab: Lab) -> list[tuple[Place, str]]:
        """The server's and the client's place and port."""
        if self.kind == "memif":
            socket = lab.scratch / "memif.sock"
            return list(zip(lab.hosts(), (f"memif:server:{socket}", f"memif:client:{socket}")))
        if self.kind == "xdp" and Path("/proc/self/uid_map").read_text().split()[2] == "1":
            raise Unavailable("xdp needs root")
        return [
            (place, f"{self.kind}:{INTERFACE}") for place in lab.veth_hosts(self.mtu, "", addressed=False)
        ]


def results_in(output: str) -> list[Sample]:
    rows = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    return [{name: value for name, value in row.items() if not isinstance(value, str)} for row in rows]


def sample_from(output: str) -> Sample:
    """The results for several sizes are told apart as NAME@SIZE."""
    rows = results_in(output)
    if len(rows) == 1:
        return rows[0]
    return {f"{name}@{row['size_bytes']:.0f}": value for row in rows for name, value in row.items()}


def bench_command(lab: Lab, arguments: str) -> str:
    seconds = lab.seconds / (4 if "," in arguments else 1)
    return f"weft-bench {arguments} --json" + (
        "" if arguments.startswith("setup") else f" --seconds {seconds}"
    )


def loop_daemon(lab: Lab, flags: str = "") -> tuple[Daemon, Place]:
    """A polling daemon on one core, and the place for its programs on the other."""
    daemon = lab.pinned_daemon(lab.host(lab.cores.server), f"--port loop --mtu 9000 --idle poll {flags}")
    return daemon, daemon.place.on(lab.cores.client)


def on_loop(lab: Lab, arguments: str, flags: str = "") -> Sample:
    _, place = loop_daemon(lab, flags)
    return sample_from(lab.run(place, bench_command(lab, arguments)))


def serving_pair(lab: Lab, link: Link, flags: str) -> tuple[Daemon, Place]:
    """The daemon where `weft-bench serve` runs, and the place for its client."""
    server, client = (
        lab.pinned_daemon(place, f"--port {port} --mtu {link.mtu} --addr {address}/24 {flags}")
        for (place, port), address in zip(link.ends(lab), (SERVER_ADDRESS, CLIENT_ADDRESS))
    )
    client.process.wait_until(lambda: lab.status(client).get("link_up"))
    lab.start(server.place.on(lab.cores.server_program), "weft-bench serve").wait_for_text("serving")
    return server, client.place.on(lab.cores.client_program)


def between_daemons(lab: Lab, link: Link, arguments: str, flags: str = "") -> Sample:
    _, place = serving_pair(lab, link, f"--idle poll {flags}")
    # The queue is deep enough to last while a woken program waits for its turn on the daemon's core.
    depth = "" if "," in arguments else "--depth 64"
    return sample_from(
        lab.run(place, bench_command(lab, f"bandwidth {SERVER_ADDRESS} --events {depth} {arguments}"))
    )


def forwarding_rate(lab: Lab, link: Link) -> Sample:
    program = lab.build / "drivers/port/port-rate"
    (server, server_port), (client, client_port) = link.ends(lab)
    flags = f"--mtu {link.mtu} --seconds {lab.seconds}"
    receiver = lab.start(server, f"{program} receive --port {server_port} {flags}")
    lab.start(client, f"{program} send --port {client_port} {flags}")
    return sample_from(receiver.finish())


def perftest(lab: Lab, daemon: Daemon, place: Place, command: str, client_prefix: str = "") -> str:
    server = lab.start(place, f"{command} -F")
    if " -R" in command:
        server.wait_until(lambda: lab.status(daemon).get("listeners"))
    else:
        server.wait_for_tcp_listener(PERFTEST_PORT)
    return lab.run(place, f"{client_prefix} {command} -F 127.0.0.1")


def stock_write_bw(lab: Lab, size: int, flags: str) -> Sample:
    daemon, place = loop_daemon(lab)
    count = round(lab.seconds * (4000 if size == MIB else 4_000_000)) + 200
    output = perftest(lab, daemon, place, f"ib_write_bw {flags} -s {size} -n {count} --noPeak --report_gbits")
    gbit_per_s, millions_per_s = find_numbers(rf"^ *{size} +\d+ +[\d.]+ +([\d.]+)\s+([\d.]+)", output)
    status = lab.status(daemon)
    placed = status["placed_direct_bytes"] + status["placed_indirect_bytes"]
    return {
        "gbit_per_s": gbit_per_s,
        "messages_per_s": millions_per_s * 1e6,
        "direct_percent": 100 * status["placed_direct_bytes"] / placed,
    }


def system_calls(lab: Lab) -> Sample:
    """Set-up makes some, so this is the difference between a long run and a short one."""
    lab.require("strace")
    daemon, place = loop_daemon(lab)
    totals = []
    for extra in (0, 1_000_000):
        output = perftest(
            lab, daemon, place, f"ib_write_bw -s 8 -n {30_000 + extra} --noPeak", "strace -c -f -U calls"
        )
        totals.append(find_numbers(r"^ *(\d+) total$", output)[0])
    return {"calls_per_million": max(totals[1] - totals[0], 0)}


def crowded(lab: Lab, program: str, core_count: int) -> Sample:
    """Nothing is pinned, and the daemon has its default idle policy."""
    cores = lab.anywhere.cores[:core_count]
    daemon = lab.daemon(lab.host(cores[0]).on(*cores), "--port loop")
    count = round(lab.seconds * 10000) + 100
    output = perftest(lab, daemon, daemon.place, f"{program} -s 8 -n {count}")
    p50_us, mean_us, p99_us = find_numbers(
        r"^ *8 +\d+ +[\d.]+ +[\d.]+ +([\d.]+)\s+([\d.]+)\s+[\d.]+\s+([\d.]+)", output
    )
    return {"p50_us": p50_us, "mean_us": mean_us, "p99_us": p99_us}


def footprint(pid: int) -> tuple[float, int, int]:
    """Bytes that no other process maps, descriptors and mappings."""
    process = Path(f"/proc/{pid}")
    lines = [line.split() for line in (process / "smaps_rollup").read_text().splitlines()]
    private = sum(int(line[1]) * 1024 for line in lines if line[0].startswith("Private_"))
    return private, len(os.listdir(process / "fd")), (process / "maps").read_text().count("\n")


def held_connections(lab: Lab) -> Sample:
    server, place = serving_pair(lab, Link("memif", 1500), "")
    # Traffic first, so that the frame pool's pages are not put down to the connections.
    lab.run(place, f"weft-bench bandwidth {SERVER_ADDRESS} --events --seconds 0.2")
    before = footprint(server.process.pid)
    lab.start(
        place, f"weft-bench hold {SERVER_ADDRESS} --connections {HELD_CONNECTIONS} --seconds 600 --json"
    ).wait_for_text("}")
    time.sleep(1)
    private, descriptors, mappings = (now - then for now, then in zip(footprint(server.process.pid), before))
    return {
        "connections": lab.status(server)["connections"],
        "bytes_each": private / HELD_CONNECTIONS,
        "fds_and_mappings_each": max(descriptors + mappings, 0) / HELD_CONNECTIONS,
    }


def cpu_seconds(pid: int) -> float:
    """Reads the clock that clock_getcpuclockid() would name, which Python does not offer."""
    return time.clock_gettime(~pid << 3 | 2)


def idle_cost(lab: Lab) -> Sample:
    daemon = lab.daemon(lab.host(lab.cores.server).on(*lab.anywhere.cores), "--port loop --idle adaptive")
    lab.start(daemon.place, "weft-bench hold --connections 16 --seconds 600 --json").wait_for_text("}")
    before = cpu_seconds(daemon.process.pid)
    time.sleep(lab.seconds)
    return {"core_percent": 100 * (cpu_seconds(daemon.process.pid) - before) / lab.seconds}
