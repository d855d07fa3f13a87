isal = dependency('libisal')
crc_include = include_directories('include')
crc_lib = static_library('crc', 'crc.c',
    include_directories: crc_include, dependencies: [base, isal], c_args: strict_args)
crc = declare_dependency(include_directories: crc_include, link_with: crc_lib, dependencies: base)
