dataplane = declare_dependency(include_directories: include_directories('.'), dependencies: [port, rnic])
