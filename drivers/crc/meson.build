crc_include = include_directories('include')
crc = declare_dependency(include_directories: crc_include, dependencies: base)
