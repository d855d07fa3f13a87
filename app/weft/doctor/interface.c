/* What the ports that pass through the kernel need of it. */
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "finding.h"

static bool ask_kernel(const char *name, unsigned long question, struct ifreq *request)
{
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    (void)snprintf(request->ifr_name, sizeof(request->ifr_name), "%s", name);
    bool answered = ioctl(fd, question, request) == 0;
    close(fd);
    return answered;
}

static uint32_t ethtool_value(const char *name, uint32_t command)
{
    struct ethtool_value value = {.cmd = command};

    ask_kernel(name, SIOCETHTOOL, &(struct ifreq){.ifr_data = (void *)&value});
    return value.data;
}

static bool is_veth(const char *name)
{
    struct ethtool_drvinfo driver = {.cmd = ETHTOOL_GDRVINFO};

    ask_kernel(name, SIOCETHTOOL, &(struct ifreq){.ifr_data = (void *)&driver});
    return strcmp(driver.driver, "veth") == 0;
}

static void examine_offloads(const char *name, bool xdp)
{
    if (is_veth(name)) {
        finding(VERDICT_NOTE, "offloads",
                "%s is a veth; a kernel at its far end must send whole, checksummed frames", name);
        remedy("sudo ethtool -K PEER tx off tso off    # in the namespace of the far end, PEER");
    }
    /* XDP takes frames before GRO sees them. */
    if ((ethtool_value(name, ETHTOOL_GFLAGS) & ETH_FLAG_LRO) || (!xdp && ethtool_value(name, ETHTOOL_GGRO))) {
        finding(VERDICT_PROBLEM, "offloads", "%s merges received frames into ones longer than the MTU", name);
        remedy("sudo ethtool -K %s gro off lro off", name);
    } else {
        finding(VERDICT_OK, "offloads", "%s passes on frames as they arrive", name);
    }
}

void examine_interface(const char *name, bool xdp)
{
    struct ifreq request = {0};

    if (strlen(name) >= IFNAMSIZ || !ask_kernel(name, SIOCGIFFLAGS, &request)) {
        finding(VERDICT_PROBLEM, "interface", "there is no interface %s", name);
        remedy("ip -brief link");
        return;
    }
    if (request.ifr_flags & IFF_UP) {
        finding(VERDICT_OK, "interface", "%s is up", name);
    } else {
        finding(VERDICT_PROBLEM, "interface", "%s is down", name);
        remedy("sudo ip link set %s up", name);
    }
    examine_offloads(name, xdp);
}

void examine_tap(void)
{
    if (access("/dev/net/tun", F_OK) == 0) {
        finding(VERDICT_OK, "tap", "the kernel can be given an interface with Weft's addresses");
    } else {
        finding(VERDICT_PROBLEM, "tap", "there is no /dev/net/tun, so the kernel cannot share the port");
        remedy("sudo modprobe tun");
    }
}
