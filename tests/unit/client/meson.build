test('client', executable('test-client', 'test_arena.c', 'test_qp_index.c', 'test_qp_rules.c',
    objects: libweft.extract_objects('arena.c', 'verbs/qp_index.c', 'verbs/qp_rules.c'),
    include_directories: client_include, dependencies: [abi, criterion, threads]), suite: 'unit')
