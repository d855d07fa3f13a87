dataplane_lib = static_library('dataplane',
    'capture.c', 'companion.c', 'companion_setup.c', 'core.c', 'handoff.c', 'open.c', 'service.c', 'turn.c',
    dependencies: [port, rnic, netlink, threads],
    c_args: strict_args,
)
dataplane = declare_dependency(
    include_directories: include_directories('.'), link_with: dataplane_lib, dependencies: [port, rnic])
