test('memory',
    executable('test_memory', 'rig.c', 'test_fork.c', 'test_kinds.c', 'test_moving.c', 'test_unmapping.c',
        include_directories: get_variable('weft_header_include', []), dependencies: harness_verbs),
    kwargs: e2e_test)
