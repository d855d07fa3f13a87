netlink = dependency('libnl-route-3.0', include_type: 'system')

port_include = include_directories('include')
port_lib = static_library('port',
    'bell.c', 'eal.c', 'ethdev.c', 'frames.c', 'interface.c', 'loop.c', 'memif.c', 'netdev.c', 'nic.c',
    'packet.c', 'park.c', 'port.c', 'sockets.c', 'spec.c', 'tap.c', 'xdp.c',
    include_directories: port_include,
    dependencies: [base, dpdk, threads, netlink, dependency('libbpf'), dependency('libcap')],
    c_args: strict_args,
)
port = declare_dependency(include_directories: port_include, link_with: port_lib, dependencies: [base, dpdk])

port_rate = executable('port-rate', 'rate/port_rate.c', dependencies: port, c_args: strict_args)
