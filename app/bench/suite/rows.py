"""What is measured, and the goals. CRC is on, and every byte crosses TCP and MPA."""

from functools import cache, partial

from . import peers, weft
from .peers import MIB
from .results import Figure, Measurement, Row
from .weft import Link

SWEEP_SIZES = [64 << shift for shift in range(0, 15, 2)]
SWEEP = f"--size {','.join(map(str, SWEEP_SIZES))}"
MARKERS = "--set mpa.markers=on"
GBIT = "gbit_per_s"

LOOP_CORES = "one daemon core serves both ends; programs on another"
PAIR_CORES = "a daemon core at each end; programs sleep on events"
PEER_CORES = "one core at each end"

MEMIF_9000 = Link("memif", 9000)
MEMIF_1500 = Link("memif", 1500)
PACKET = Link("packet", 9000)
XDP = Link("xdp", 3000)  # a frame must fit a page


def port_name(link: Link) -> str:
    return f"{link.kind}, MTU {link.mtu}"


def veth_name(mtu: int, offloads: bool) -> str:
    return f"veth, MTU {mtu}, {'64 KiB offloads' if offloads else 'no offloads'}"


@cache
def loop(label: str, arguments: str, flags: str = "") -> Measurement:
    return Measurement(
        label, "loop, MTU 9000", LOOP_CORES, partial(weft.on_loop, arguments=arguments, flags=flags)
    )


@cache
def pair(label: str, link: Link, arguments: str = "", flags: str = "") -> Measurement:
    take = partial(weft.between_daemons, link=link, arguments=arguments, flags=flags)
    return Measurement(label, port_name(link), PAIR_CORES, take)


def writes(link: Link) -> Figure:
    return pair("Weft Writes", link)[GBIT]


@cache
def forwarding(link: Link) -> Figure:
    return Measurement(
        "limit: the port alone", port_name(link), PEER_CORES, partial(weft.forwarding_rate, link=link)
    )[GBIT]


@cache
def kernel_tcp(mtu: int, offloads: bool) -> Figure:
    take = partial(peers.iperf3, mtu=mtu, offloads=offloads)
    return Measurement("kernel TCP, iperf3", veth_name(mtu, offloads), PEER_CORES, take)[GBIT]


def kernel_latency(busy: bool) -> Measurement:
    label = f"kernel TCP, sockperf {'polling' if busy else 'blocking'}"
    return Measurement(label, "veth", PEER_CORES, partial(peers.sockperf, busy=busy))


def libfabric(size: int, offloads: bool) -> Measurement:
    take = partial(peers.libfabric, size=size, offloads=offloads)
    return Measurement("libfabric tcp, fi_pingpong", veth_name(9000, offloads), PEER_CORES, take)


def ucx(test: str, size: int, offloads: bool) -> Measurement:
    take = partial(peers.ucx, test=test, size=size, offloads=offloads)
    return Measurement(f"UCX tcp, {test}", veth_name(9000, offloads), PEER_CORES, take)


def stock_writes(size: int, flags: str) -> Measurement:
    take = partial(weft.stock_write_bw, size=size, flags=flags)
    return Measurement(f"Weft, ib_write_bw {flags}".strip(), "loop, MTU 9000", LOOP_CORES, take)


def crowded(program: str, core_count: int) -> Measurement:
    cores = f"adaptive daemon and both programs share {'two cores' if core_count == 2 else 'one core'}"
    return Measurement(
        f"Weft, {program}", "loop", cores, partial(weft.crowded, program=program, core_count=core_count)
    )


def latency_rows() -> list[Row]:
    ping = loop("Weft Sends", "latency")
    polling, blocking = kernel_latency(busy=True), kernel_latency(busy=False)
    bulk = loop("Weft Sends beside a stream", "latency --bulk")
    send_lat, write_lat, one_core = (
        crowded("ib_send_lat", 2),
        crowded("ib_write_lat", 2),
        crowded("ib_send_lat", 1),
    )
    return [
        Row(
            "latency-p50",
            "8-byte Send, one way, median",
            ping["p50_us"],
            (polling["p50_us"],),
            at_most=1 / 4,
            beside=(libfabric(8, True)["mean_us"], ucx("tag_lat", 8, True)["p50_us"]),
        ),
        Row(
            "latency-p99",
            "8-byte Send, one way, 99th percentile",
            ping["p99_us"],
            (polling["p99_us"],),
            at_most=1 / 3,
            beside=(ping["p999_us"], polling["p999_us"]),
        ),
        Row(
            "beside-idle",
            "latency beside 10,000 idle connections",
            loop("Weft Sends, 10,000 idle", "latency --idle-connections 10000")["p50_us"],
            (ping["p50_us"],),
            at_most=1.1,
        ),
        Row(
            "beside-bulk",
            "8-byte p99 against a bulk stream's time for 1 MiB",
            bulk["p99_us"],
            (bulk["bulk_message_us"],),
            at_most=0.1,
        ),
        Row(
            "crowded-send",
            "stock ib_send_lat on a crowded host",
            send_lat["p50_us"],
            (blocking["p50_us"],),
            at_most=1,
            beside=(send_lat["p99_us"], blocking["p99_us"]),
        ),
        Row(
            "crowded-write",
            "stock ib_write_lat, which never yields, on a crowded host",
            write_lat["p50_us"],
            (blocking["p50_us"],),
            beside=(write_lat["p99_us"],),
        ),
        Row(
            "crowded-one-core",
            "stock ib_send_lat with one core for all",
            one_core["p50_us"],
            beside=(one_core["p99_us"],),
        ),
    ]


def bandwidth_rows() -> list[Row]:
    touch = Measurement("limit: copies and CRCs", "none", "one core", peers.touch_limit)
    on_loop = loop("Weft Writes", "bandwidth")[GBIT]
    on_memif = writes(MEMIF_9000)
    stock = stock_writes(MIB, "-R")
    rivals = (libfabric(MIB, True)[GBIT], ucx("tag_bw", MIB, True)[GBIT], ucx("ucp_put_bw", MIB, True)[GBIT])
    rows = [
        Row(
            "memif-9000",
            "1 MiB Writes between two daemons",
            on_memif,
            (kernel_tcp(9000, False),),
            at_least=2,
            beside=(kernel_tcp(9000, True), forwarding(MEMIF_9000), touch["one_end_gbit_per_s"]),
        ),
        Row(
            "memif-peers",
            "the same, against libfabric and UCX with offloads",
            on_memif,
            rivals,
            at_least=1.25,
            beside=(libfabric(MIB, False)[GBIT], ucx("tag_bw", MIB, False)[GBIT]),
        ),
        Row(
            "memif-1500",
            "1 MiB Writes at MTU 1500",
            writes(MEMIF_1500),
            (kernel_tcp(1500, False),),
            at_least=3.5,
            beside=(forwarding(MEMIF_1500),),
        ),
        Row(
            "loop",
            "1 MiB Writes against two copies and two CRC passes",
            on_loop,
            (touch["both_ends_gbit_per_s"],),
            at_least=0.7,
        ),
        Row(
            "stock-bandwidth",
            "1 MiB Writes by stock ib_write_bw",
            stock[GBIT],
            (kernel_tcp(9000, False),),
            at_least=1,
        ),
        Row("stock-direct", "its bytes that are placed directly", stock["direct_percent"], at_least=99),
    ]
    for link in (PACKET, XDP):
        rows.append(Row(link.kind, "1 MiB Writes over veth", writes(link), (forwarding(link),), at_least=0.8))
    for name, label, arguments, flags, bound in (
        ("read", "Reads", "--op read", "", 0.85),
        ("send", "Sends", "--op send", "", 0.85),
        ("markers", "Writes with markers", "", MARKERS, 0.8),
    ):
        title = f"1 MiB {label} against plain Writes"
        over_memif = pair(f"Weft {label}", MEMIF_9000, arguments, flags)[GBIT]
        over_loop = loop(f"Weft {label}", f"bandwidth {arguments}", flags)[GBIT]
        rows.append(Row(f"{name}-memif", title, over_memif, (on_memif,), at_least=bound))
        rows.append(Row(f"{name}-loop", title, over_loop, (on_loop,), at_least=bound))
    for name, sweep in (
        ("loop", loop("Weft Writes by size", f"bandwidth {SWEEP}")),
        ("memif", pair("Weft Writes by size", MEMIF_9000, SWEEP)),
    ):
        first, *rest = (sweep[f"{GBIT}@{size}"] for size in SWEEP_SIZES)
        rows.append(Row(f"sizes-{name}", "Writes by message size", first, beside=tuple(rest)))
    return rows


def scale_rows() -> list[Row]:
    def spread(count: int) -> Figure:
        return loop(f"Weft, {count:,} connections", f"bandwidth --size 4K --connections {count}")[
            "messages_per_s"
        ]

    def setup(count: int) -> Figure:
        return loop(f"Weft, {count:,} in a row", f"setup --connections {count}")["seconds"]

    held = Measurement(
        "Weft, the server's daemon", port_name(MEMIF_1500), PAIR_CORES, weft.held_connections, once=True
    )
    calls = Measurement("Weft, ib_write_bw in strace", "loop", LOOP_CORES, weft.system_calls, once=True)
    idle = Measurement("Weft, 16 idle connections", "loop", "adaptive daemon, not pinned", weft.idle_cost)
    return [
        Row(
            "message-rate",
            "8-byte Writes by stock ib_write_bw",
            stock_writes(8, "")["messages_per_s"],
            (ucx("ucp_put_bw", 8, True)["messages_per_s"],),
            at_least=40,
        ),
        # The bound allows for set-up, whose count varies by a few from run to run.
        Row(
            "system-calls",
            "system calls to post and poll a million more Writes",
            calls["calls_per_million"],
            at_most=20,
        ),
        Row("spread", "4 KiB Writes over many connections", spread(10000), (spread(16),), at_least=0.7),
        Row(
            "held-count",
            "connections held by one daemon",
            held["connections"],
            at_least=weft.HELD_CONNECTIONS,
        ),
        Row("held-memory", "its private memory for each", held["bytes_each"], at_most=4096),
        Row(
            "held-descriptors",
            "its descriptors and mappings for each",
            held["fds_and_mappings_each"],
            at_most=0.001,
        ),
        Row(
            "setup",
            "time to set up and close connections",
            setup(10000),
            (setup(1000),),
            at_most=12,
            beside=(setup(10000).measurement["connections_per_s"],),
        ),
        Row("idle", "an idle daemon's share of a core", idle["core_percent"], at_most=1),
    ]


def all_rows() -> list[Row]:
    return latency_rows() + bandwidth_rows() + scale_rows()
