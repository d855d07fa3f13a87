port_include = include_directories('include')
port_lib = static_library('port', 'spec.c',
    include_directories: port_include, dependencies: [base, dpdk], c_args: strict_args)
port = declare_dependency(include_directories: port_include, link_with: port_lib, dependencies: [base, dpdk])
