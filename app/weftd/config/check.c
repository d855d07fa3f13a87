/* Rules that span several keys. */
#include "key.h"

static bool check_gateway(const struct tcp_config *tcp, const struct ip_addr *gateway,
                          struct config_error *error)
{
    char text[IP_ADDR_TEXT_BYTES];
    bool on_link = ip_addr_is_any(gateway) || ip_addr_is_link_local(gateway);

    for (uint32_t i = 0; i < tcp->address_count; i++)
        on_link |= ip_prefix_contains(&tcp->addresses[i], gateway);
    return on_link || config_fail(error, "ip.gateways: %s is in no subnet of ip.addresses",
                                  ip_addr_format(gateway, text));
}

bool config_check(const struct config *config, struct config_error *error)
{
    const struct tcp_config *tcp = &config->rnic.tcp;

    for (uint32_t i = 0; i < tcp->address_count; i++) {
        if (!ip_addr_is_v4(&tcp->addresses[i].addr) && tcp->mtu != 0 && tcp->mtu < IPV6_MTU_MIN)
            return config_fail(error, "port.mtu: found %u, but IPv6 needs at least %u", tcp->mtu,
                               IPV6_MTU_MIN);
    }
    return check_gateway(tcp, &tcp->gateway_v4, error) && check_gateway(tcp, &tcp->gateway_v6, error);
}
