test('port', executable('test-port',
        'test_bell.c', 'test_capture.c', 'test_frames.c', 'test_rss.c', 'test_spec.c',
        include_directories: [port_private_include, dataplane_private_include],
        dependencies: [dataplane, criterion, dependency('libpcap')]),
    suite: 'unit', timeout: 300)
