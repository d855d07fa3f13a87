test('config', executable('test-config', 'test_config.c', dependencies: [weftd_config, criterion],
        c_args: '-DSOURCE_DIR="@0@"'.format(meson.project_source_root())),
    suite: 'unit')
