test('config', executable('test-config', 'test_config.c', dependencies: [weftd_config, criterion],
        c_args: '-DSOURCE_DIR="@0@"'.format(meson.project_source_root())),
    suite: 'unit')
test('dataplane', executable('test-dataplane', 'test_capture.c', 'test_queues.c',
        include_directories: dataplane_private_include, dependencies: [dataplane, criterion, pcap]),
    suite: 'unit')
