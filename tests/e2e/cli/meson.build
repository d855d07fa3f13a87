cli_test = e2e_test + {'depends': e2e_depends + [weft_copy]}
test('cli', executable('test_cli', 'test_commands.c', 'test_install.c', 'test_run.c', 'test_weftd.c',
    dependencies: harness), kwargs: cli_test)
test('control socket', executable('test_control', 'test_control.c', dependencies: [harness, abi]), kwargs: cli_test)
test('access', executable('test_access', 'test_access.c', dependencies: harness_verbs), kwargs: cli_test)
