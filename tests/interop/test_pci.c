/* weftd inside the guest drives an emulated NIC with DPDK's own driver, and pings a Weft outside. */
#include "guest.h"

#define PINGS 20

static void ping_through(const char *nic, const char *kernel_driver, const char *dpdk_driver)
{
    bridge_create();
    struct host weft = weft_start("tap", "");
    const char *rping = text("rping -V -v -a " WEFT_ADDRESS " -C %d -S 20000", PINGS);
    struct process *server = host_serve(weft, 0, text("%s -s", rping));
    struct process *guest = guest_spawn(
        nic, text("'" INTEROP_DIR "/guest/weft-on-pci' %s " GUEST_ADDRESS "/24 %s -c", kernel_driver, rping));

    rping_check(guest, PINGS);
    rping_check(server, PINGS);
    must(process_printed(guest, dpdk_driver) && !process_printed(guest, "hugepages in use: 0"), "%s",
         process_report(guest));
    must(daemon_stat(weft.weftd, "tcp.bad_checksums") == 0);
    weft_stop(weft);
}

Test(pci, e1000e_behind_an_iommu)
{
    ping_through("e1000e", "vfio-pci", "net_e1000_em");
}

Test(pci, virtio)
{
    ping_through("virtio-net-pci", "uio_pci_generic", "net_virtio");
}
