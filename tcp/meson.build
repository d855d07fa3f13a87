tcp_include = include_directories('include')
tcp = declare_dependency(include_directories: tcp_include, dependencies: [base, dpdk])
