/* A new interface, with the kernel at the far end of the wire. */
#include "driver.h"

#include <signal.h>
#include <unistd.h>

#include <linux/capability.h>

#include <port/netdev.h>

#define TAP_DESCRIPTORS 8 /* it reads one frame at a time, whatever it has */

static bool tap_plan(struct port *port, const struct port_params *params, struct port_plan *plan,
                     struct port_error *error)
{
    const char *name = port->spec.target;

    port->mtu = params->mtu ? params->mtu : RTE_ETHER_MTU;
    if (port->mtu > RTE_ETHER_MTU)
        return port_fail(error,
                         "an MTU of %u is too large for the tap port, which takes %d; lower --mtu, or use "
                         "packet on a veth pair",
                         port->mtu, RTE_ETHER_MTU);
    if (if_nametoindex(name) != 0)
        return port_fail(error, "%s exists, and the tap port makes its own interface; choose another name",
                         name);
    if (!has_capability(CAP_NET_ADMIN) || access("/dev/net/tun", R_OK | W_OK) != 0)
        return port_fail(error, "making a tap needs CAP_NET_ADMIN and /dev/net/tun; run as root");
    /* Given a free real-time signal, the driver has one sent for every frame, and waits to see it. */
    for (int number = SIGRTMIN + 1; number < SIGRTMAX; number++)
        (void)signal(number, SIG_IGN);
    (void)snprintf(plan->device, sizeof(plan->device), "net_tap0,iface=%s", name);
    plan->room_bytes = RTE_MBUF_DEFAULT_DATAROOM;
    plan->descriptors = TAP_DESCRIPTORS;
    plan->frames_per_queue = TAP_DESCRIPTORS;
    plan->rx_interrupts = true;
    return true;
}

const struct port_driver tap_driver = {
    .plan = tap_plan,
    .remedy = "check that DPDK's tap driver (librte-net-tap) is installed",
    .service = interface_service,
};
