test('crc', executable('test-crc', 'test_kernels.c',
    include_directories: crc_private_include, dependencies: [crc, criterion]), suite: 'unit', timeout: 120)
