subdir('dataplane')
subdir('config')

jansson = dependency('jansson')
# libpsx changes the capabilities of every thread, and DPDK starts some before the port is open.
weftd = executable('weftd',
    'control.c', 'identity.c', 'listener.c', 'main.c', 'options.c', 'peers.c', 'privilege.c',
    'report.c', 'requests.c', 'watchdog.c',
    dependencies: [dataplane, weftd_config, jansson, dependency('libpsx'), dependency('libcap')],
    link_args: '-Wl,--warn-unresolved-symbols', # until the device links
    c_args: strict_args, install: true)
