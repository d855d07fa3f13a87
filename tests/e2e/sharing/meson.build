test_sharing = executable('test-sharing',
    'bystander.c', 'raw.c', 'test_failure.c', 'test_footprint.c', 'test_limits.c', 'test_misbehaviour.c',
    'test_slow_memory.c',
    dependencies: [harness_verbs, abi])
test('sharing', test_sharing, kwargs: e2e_test + without_soak)
test('sharing_soak', test_sharing, kwargs: soak_test + only_soak)
