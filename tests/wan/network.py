"""Senders and receivers in namespaces of their own, on either side of a router that impairs the path."""

from dataclasses import dataclass

from suite.lab import INTERFACE, Daemon, Lab, Place

SENDERS, RECEIVERS = "10.1", "10.2"
QUEUE_MIN_BYTES = 250_000


@dataclass(frozen=True)
class Path:
    name: str
    title: str
    rtt_us: int = 0
    mbit_per_s: int = 0  # toward the receivers, behind a queue of one bandwidth-delay product; needs a delay
    lost_per_mille: int = 0  # each way
    late_per_mille: int = 0
    late_by_us: int = 0


@dataclass(frozen=True)
class Host:
    place: Place
    address: str
    daemon: Daemon | None = None


class Network:
    def __init__(self, lab: Lab, path: Path) -> None:
        self.lab = lab
        self.router = self.namespace()
        self.host_count = 0
        settings = "echo 1 >ip_forward && echo 0 | tee conf/all/rp_filter conf/default/rp_filter"
        self.configure(f"sh -c 'cd /proc/sys/net/ipv4 && {settings}'")
        if path.lost_per_mille:
            self.add_loss(path.lost_per_mille)
        if path.rtt_us:
            self.add_delay(
                "forth", RECEIVERS, 1, f"{path.rtt_us // 2} {path.late_per_mille} {path.late_by_us}"
            )
            self.add_delay("back", SENDERS, 2, f"{path.rtt_us // 2} 0 0")
        if path.mbit_per_s:
            queue_bytes = max(path.mbit_per_s * path.rtt_us // 8, QUEUE_MIN_BYTES)
            self.configure(
                f"tc qdisc add dev forth root tbf rate {path.mbit_per_s}mbit burst 32k limit {queue_bytes}"
            )

    def namespace(self) -> Place:
        return self.lab.host(self.lab.cores.server).on(*self.lab.anywhere.cores)

    def configure(self, *commands: str) -> None:
        for command in commands:
            self.lab.run(self.router, command)

    def add_loss(self, per_mille: int) -> None:
        """A hash of the packet's number picks it, so that every stack meets the same pattern of losses."""
        rules = "".join(
            f'iifname "host*" ip daddr {side}.0.0/16 meta mark set numgen inc mod {1 << 30} '
            f"jhash meta mark mod 1000 seed {seed} < {per_mille} drop;"
            for seed, side in enumerate((SENDERS, RECEIVERS), 1)
        )
        self.configure(
            f"nft 'table ip wan {{ chain loss {{ type filter hook forward priority 0; {rules} }}; }}'"
        )

    def add_delay(self, name: str, toward: str, table: int, settings: str) -> None:
        line = self.lab.start(self.router, f"{self.lab.build}/tests/wan/delay-line {name} {settings}")
        line.wait_for_text("ready")
        self.configure(
            f"ip link set {name} txqueuelen 10000 up",
            f"ip route add default dev {name} table {table}",
            f"ip rule add priority 1 iif {name} lookup main",
            f"ip rule add priority 2 to {toward}.0.0/16 lookup {table}",
        )

    def attach(self, side: str) -> tuple[Place, str]:
        """Returns the new host's place and subnet. Without offloads, every frame is one that a wire could carry."""
        self.host_count += 1
        place, port, subnet = self.namespace(), f"host{self.host_count}", f"{side}.{self.host_count}"
        self.configure(
            f"ip link add {port} type veth peer name {INTERFACE} netns {place.namespace_pid}",
            f"ip address add {subnet}.1/24 dev {port}",
        )
        for where, interface in ((self.router, port), (place, INTERFACE)):
            self.lab.run(where, f"ethtool -K {interface} tx off tso off gso off gro off")
            self.lab.run(where, f"ip link set {interface} up")
        return place, subnet

    def kernel_host(self, side: str) -> Host:
        place, subnet = self.attach(side)
        self.lab.run(place, f"ip address add {subnet}.2/24 dev {INTERFACE}")
        self.lab.run(place, f"ip route add default via {subnet}.1")
        return Host(place, f"{subnet}.2")

    def weft_host(self, side: str, flags: str) -> Host:
        place, subnet = self.attach(side)
        daemon = self.lab.daemon(
            place, f"--port packet:{INTERFACE} --addr {subnet}.2/24 --gateway {subnet}.1 {flags}"
        )
        return Host(daemon.place, f"{subnet}.2", daemon)
