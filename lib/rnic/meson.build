rnic_include = include_directories('include')
rnic_lib = static_library('rnic',
    'device.c', 'core.c', 'client.c', 'quota.c', 'table.c', 'channel.c', 'stats.c',
    'memory/region.c', 'memory/window.c', 'memory/access.c', 'memory/indirect.c', 'memory/porter.c',
    'memory/mapping.c',
    'queue/cq.c', 'queue/receive_queue.c', 'queue/qp.c', 'queue/qp_modify.c', 'queue/work.c',
    'queue/scheduler.c',
    'stream/stream.c', 'stream/startup.c', 'stream/transmit.c', 'stream/receive.c', 'stream/deliver.c',
    'stream/outbox.c', 'stream/place.c', 'stream/ahead.c', 'stream/terminate.c',
    'connect/cm.c', 'connect/cm_connect.c', 'connect/port_space.c', 'connect/pairing.c',
    include_directories: rnic_include, dependencies: [abi, tcp, iwarp, threads, dependency('libsodium')], c_args: strict_args)
rnic = declare_dependency(include_directories: rnic_include, link_with: rnic_lib,
    dependencies: [abi, tcp, threads])
