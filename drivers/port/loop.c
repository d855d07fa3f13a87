/* DPDK's ring driver: what a core sends on its queue comes back on the same queue. */
#include "driver.h"

#define LOOP_MTU 9000

static bool loop_plan(struct port *port, const struct port_params *params, struct port_plan *plan,
                      struct port_error *error)
{
    (void)error;
    port->mtu = params->mtu ? params->mtu : LOOP_MTU;
    port->queue_count = (uint16_t)params->core_count;
    (void)snprintf(plan->device, sizeof(plan->device), "net_ring0");
    return true;
}

/* Only the sleeper itself could send it anything. */
static bool loop_arm(struct port *port, uint16_t queue, bool armed)
{
    (void)port, (void)queue, (void)armed;
    return true;
}

const struct port_driver loop_driver = {
    .plan = loop_plan,
    .remedy = "install DPDK's ring driver (librte-net-ring)",
    .arm = loop_arm,
};
