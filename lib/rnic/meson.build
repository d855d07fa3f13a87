rnic_include = include_directories('include')
rnic = declare_dependency(include_directories: rnic_include, dependencies: [abi, tcp, threads])
